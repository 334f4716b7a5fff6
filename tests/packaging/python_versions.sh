#!/usr/bin/env bash
# Runs the tests on the oldest Python and NumPy that gg supports, and on the newest that there are.
# pytest's settings make every warning an error. A second argument, oldest or newest, picks one.
source "$(dirname "$0")/common.sh"

command -v micromamba >/dev/null || fail "micromamba is needed, to install the Pythons"

# test_on NAME PYTHON_SPECIFICATION PIP_REQUIREMENT...
test_on() {
    local python=$scratch/$1/bin/python
    micromamba create --yes --quiet --prefix "$scratch/$1" --override-channels \
        --channel conda-forge "$2" pip
    "$python" -m pip install --quiet --root-user-action=ignore --no-cache-dir \
        "${root}[test]" "${@:3}"
    "$python" -c 'import sys, numpy; print("Python", sys.version, "NumPy", numpy.__version__)'
    # CI runs the tests that need these on its own Python. The extra `test` says why the last two lack.
    local lacking='torch transformers tokenizers jinja2 huggingface_hub peft pyarrow zarr'
    (cd "$root" && GG_TEST_NO_SKIPS=1 GG_TEST_MAY_LACK=$lacking \
        "$python" -m pytest -q -p no:cacheprovider --sample 2)
}

case ${2:-both} in
    oldest | both) test_on oldest 'python=3.10' 'numpy==1.26.*' ;;&
    newest | both) test_on newest 'python>=3.14' 'numpy>=2' ;;&
    oldest | newest | both) ;;
    *) fail "the second argument is $2; expected oldest or newest" ;;
esac
