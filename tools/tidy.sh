#!/usr/bin/env bash
# Runs clang-tidy on the C and C++ sources. Needs an x86-64 CMake build for its generated header,
# and a python with pybind11 and NumPy.
#
#     tools/tidy.sh BUILD_DIR
set -euo pipefail
build=$(realpath "$1")
cd "$(dirname "$0")/.."

c="-std=c99 -Ibase/include"
interface="-xc++ -std=c++17 -Ibase/include -Icpu_backend/include -Icpu_backend/interface"
cpp="$interface -Icpu_backend/src -I$build/cpu_backend"
python_headers=$(python -c 'import numpy, pybind11, sysconfig
for path in numpy.get_include(), pybind11.get_include(), sysconfig.get_path("include"):
    print("-isystem", path, end=" ")')
declare -A isa_flags=(
    [scalar]=""
    [sse2]=""
    [avx2]="-mavx2 -mfma -mf16c"
    [avx512]="-mfma -mf16c -mavx512f -mavx512bw -mavx512vl -mavx512dq"
    [neon]="--target=aarch64-linux-gnu"
    [sve]="--target=aarch64-linux-gnu -march=armv8.2-a+sve"
)

for_isa() { echo "${isa_flags[$1]} -DGG_ISA=$1 -DGG_SIMD_HEADER='\"simd/$1.h\"'"; }

list_jobs() {
    local file isa
    for file in python/bindings/{*/,}*.cpp; do
        echo "$file -- $interface -Ipython/bindings $python_headers-DNDEBUG"
    done
    # The kernels are the same text for every instruction set, so they are read once.
    for file in cpu_backend/src/*/{*/,}*.cpp; do echo "$file -- $cpp $(for_isa avx2)"; done
    for isa in "${!isa_flags[@]}"; do
        echo "cpu_backend/src/math/blocks.h -- $cpp $(for_isa "$isa")"
    done
    for file in base/src/*.c; do echo "$file -- $c"; done
}

list_jobs | xargs -L1 -P "$(nproc)" clang-tidy --quiet 2>&1 | sed '/warnings\? generated/d'
