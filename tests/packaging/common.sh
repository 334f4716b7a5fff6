# Sourced by each packaging check. Those run from the repository root, in a virtual environment.
# Their one argument, if given, is the directory to make their scratch directory in.
set -euo pipefail
shopt -s globstar

root=$PWD
parent=${1:-${TMPDIR:-/tmp}}
mkdir -p "$parent"
scratch=$(mktemp -d "$(realpath "$parent")/gg-packaging-XXXXXX")
trap 'rm -rf "$scratch"' EXIT

# Nothing may find gg in the checkout.
cd "$scratch"
unset PYTHONPATH LD_LIBRARY_PATH
export PIP_DISABLE_PIP_VERSION_CHECK=1

fail() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

# new_environment NAME PIP_ARGUMENT...
new_environment() {
    python -m venv "$1"
    "$1/bin/pip" install --quiet "${@:2}"
}

# extract_c_examples SOURCE_TREE: into examples/. Each C block of the manual is a whole program.
extract_c_examples() {
    mkdir examples
    awk '/^```$/ { file = "" }
         file { print > file }
         /^```c$/ {
             page = FILENAME; sub(/.*\//, "", page); sub(/\.md$/, "", page)
             file = "examples/" page "-" FNR ".c"
         }' "$1/README.md" "$1"/docs/**/*.md
    compgen -G 'examples/*.c' >/dev/null || fail "found no C example in the manual"
}

# check_installation ENVIRONMENT URL: gg came from there alone. Then it gets the extra `torch`.
check_installation() {
    "$1/bin/pip" check
    "$1/bin/gg" info
    "$1/bin/python" -m gg info >/dev/null
    "$1/bin/gg" bench
    ! "$1/bin/python" -c 'import gg.torch' 2>refusal || fail "torch came without its extra"
    grep -q 'pip install' refusal || fail "import gg.torch doesn't say what to install: $(<refusal)"

    "$1/bin/pip" install --quiet "gg-kernels[torch] @ $2" ${TORCH:+"$TORCH"}
    "$1/bin/pip" check
    "$1/bin/python" "$root/tests/packaging/use_extra.py"
}
