#!/usr/bin/env bash
# Builds the manylinux wheel, and uses it in a new environment.
source "$(dirname "$0")/common.sh"

largest_bytes=4000000

"$root/tools/build_wheel.sh" "$scratch/dist"
wheel=$(echo dist/*manylinux*.whl)

bytes=$(wc -c <"$wheel")
echo "$wheel has $bytes bytes"
((bytes < largest_bytes)) || fail "the wheel must have under $largest_bytes bytes"

new_environment user "$wheel"
package=$(user/bin/python -c 'import gg; print(gg.__path__[0])')
for file in py.typed base.pyi cpu.pyi include/gg/{base,cpu}.h lib/libgg_{base,cpu}.so lib/cmake/gg; do
    [[ -e $package/$file ]] || fail "the wheel lacks gg/$file"
done
# A second copy of a library would have a chosen instruction set of its own.
[[ $(find user -type f -name 'libgg_*' -size +1 | wc -l) == 2 ]] || fail "the wheel holds a library twice"
check_installation user "file://$scratch/$wheel"
