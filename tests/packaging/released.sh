#!/usr/bin/env bash
# Holds the installed gg to its releases. The last one's documented examples must run on it, in
# Python, in C and on the command line, and what any of them stored must open whole.
source "$(dirname "$0")/common.sh"

releases=(3c731d2 12eedfb)
last=${releases[-1]}
checks=$root/tests/packaging/released

if [[ $(git -C "$root" rev-parse --is-shallow-repository) == true ]]; then
    git -C "$root" fetch --quiet --unshallow
fi

# What a release stores doesn't depend on its speed, so each gets the quickest build.
for release in "${releases[@]}"; do
    mkdir -p "$release" "stored/$release"
    git -C "$root" archive "$release" | tar -x -C "$release"
    SKBUILD_CMAKE_BUILD_TYPE=Debug SKBUILD_CMAKE_DEFINE='GG_ONLY_ISAS=scalar;CMAKE_CXX_FLAGS_DEBUG=-O0' \
        python -m pip install --quiet --no-deps --target "installed/$release" "./$release"
    PYTHONPATH=installed/$release python "$checks/store.py" "stored/$release"
done

run_pytest() { python -m pytest -q -p no:cacheprovider "$@"; }

(cd "$root" && GG_STORED=$scratch/stored GG_RELEASE=$scratch/$last run_pytest "$checks"/check_*.py)
# The release's own way to run its manual's Python, and its example programs on small models.
(cd "$last" && run_pytest -m '' tests/test_docs.py && run_pytest tests/examples)

# C programs are promised at source level, so they get today's headers.
extract_c_examples "$last"
headers=$(python -c 'import gg; print(gg.get_include())')
libraries=$(python -c 'import gg; print(gg.get_cmake_dir())')/../..
for program in examples/*.c "$last"/tests/packaging/consumer/*.c; do
    "${CC:-cc}" -std=c99 -Werror -I"$headers" "$program" -o program \
        -L"$libraries" -Wl,-rpath,"$libraries" -lgg_cpu -lgg_base -lm
    ./program >/dev/null || fail "$program failed"
    echo "$program ran"
done

# Each function of the release's headers, whether or not an example calls it.
declared=$(grep -ohE '\bgg_[a-z0-9_]+\(' "$last"/{base,cpu_backend}/include/gg/*.h | tr -d '(' | sort -u)
exported=$(nm --dynamic --defined-only --format=just-symbols "$libraries"/libgg_{base,cpu}.so.* | sort -u)
gone=$(comm -23 <(echo "$declared") <(echo "$exported"))
[[ -z $gone ]] || fail "released functions are gone: $gone"
