#!/usr/bin/env bash
# Checks what a CMake build's objects and libraries export and need.
#
#     check_symbols.sh BUILD_DIR [NM]
set -euo pipefail

build=$1
nm=${2:-nm}
root=$(dirname "$0")/../..
status=0

expect() { # DESCRIPTION WANTED GOT
    if [[ $2 != "$3" ]]; then
        echo "FAILED $1 (< wanted, > found):"
        diff <(echo "$2") <(echo "$3") || true
        status=1
    fi
}

symbols() { "$nm" --demangle --format=just-symbols "$@" | sort -u; }

# The linker could pick any other external symbol, even a weak std::min, for baseline code to call.
# A constructor would run wide instructions before the CPU is known.
mapfile -t objects < <(find "$build" -path '*/gg_kernels_*.dir/*' -name '*.o' | sort)
((${#objects[@]} > 0)) || { echo "no kernel objects in $build" >&2; exit 1; }
for object in "${objects[@]}"; do
    [[ $object =~ gg_kernels_([a-z0-9_]+)\.dir.*/([a-z0-9_]+)\.cpp\.o$ ]]
    table=gg::${BASH_REMATCH[1]}::k$(sed -E 's/(^|_)(.)/\U\2/g' <<<"${BASH_REMATCH[2]}")Kernels
    expect "the exports of $object" "$table" "$(symbols --defined-only --extern-only "$object")"
    expect "the constructors of $object" "" "$(symbols "$object" | grep _GLOBAL__sub_I || true)"
done
echo "${#objects[@]} kernel objects checked"

base=$(find "$build" -name 'libgg_base.*' -type f)
expect "what base needs from the backend" "" \
    "$(symbols --undefined-only "$base" | grep -E 'gg_cpu|gg::|std::|pthread' || true)"
expect "base's mutable state" "" \
    "$(find "$build" -path '*/gg_base.dir/*' -name '*.o' -exec "$nm" --format=sysv {} + |
        grep -E 'OBJECT.*\|\.t?(data|bss)(\.rel|\.rel\.local)?$' || true)"

if [[ $base == *.so* ]]; then
    cpu=$(find "$build" -name 'libgg_cpu.so*' -type f)
    expect "the libraries that base loads" "" \
        "$(readelf --dynamic "$base" | grep NEEDED | grep -vE 'lib[cm]\.so' || true)"
    documented=$(grep -oE '\bgg_[a-z0-9_]+\(' "$root/docs/reference/c-reference.md" | tr -d '(' | sort -u)
    expect "base's exports, against docs/reference/c-reference.md" "$(grep -v ^gg_cpu_ <<<"$documented")" \
        "$(symbols --dynamic --defined-only "$base")"
    expect "the backend's exports, against docs/reference/c-reference.md" "$(grep ^gg_cpu_ <<<"$documented")" \
        "$(symbols --dynamic --defined-only "$cpu")"
    echo "both libraries' exports checked"
fi
exit $status
