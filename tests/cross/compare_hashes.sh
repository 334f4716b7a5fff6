#!/usr/bin/env bash
# Fails unless all runs of the conformance program printed one hash under NAME, and each
# instruction set that is listed, as isa/lanes, is among them.
#
#     cat LOG... | compare_hashes.sh NAME ISA/LANES...
set -euo pipefail

name=$1
shift
runs=$(grep -aoE "hash $name [0-9a-f]{16} [a-z0-9]+/[0-9]+" | sort -u || true)
echo "$runs"
for wanted in "$@"; do
    grep -q " $wanted$" <<<"$runs" || { echo "no hash of the $name from $wanted" >&2; exit 1; }
done
if (($(cut -d' ' -f3 <<<"$runs" | sort -u | wc -l) != 1)); then
    echo "the $name differ between instruction sets" >&2
    exit 1
fi
