# What both CI scripts use: the environment, installing tools, and CMake builds.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source .ci/steps.sh

readonly BUILD=$PWD/build
readonly SCRATCH=${TMPDIR:-/tmp}/gg-ci # for what must happen outside the checkout
declare -rx TORCH=torch==2.13.0
export PATH=$BUILD/tools/bin:$PATH
export DEBIAN_FRONTEND=noninteractive PIP_COMPILE=false PIP_PROGRESS_BAR=off
unset GG_ISA GG_DISABLE_FEATURES
unset PYTHONDONTWRITEBYTECODE # the tests start hundreds of interpreters

# Every build, pip's too, lies in build/NAME of its source tree and has the same flags. Paths
# relative to there are then alike in all of them, so ccache compiles each object once.
export CC=cc CXX=c++ CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache
export SKBUILD_BUILD_DIR='build/{wheel_tag}' SKBUILD_CMAKE_DEFINE=GG_WERROR=ON
export CCACHE_BASEDIR=/ CCACHE_NOHASHDIR=1 CCACHE_SLOPPINESS=system_headers,include_file_mtime,include_file_ctime
# pip unpacks pybind11 and NumPy in a folder with a new name each time.
export CCACHE_IGNOREOPTIONS="${TMPDIR:-/tmp}/pip-build-env-*"

apt_install() {
    apt-get update -qq
    apt-get install -qq --no-install-recommends "$@" >/dev/null
}

new_venv() { # NAME
    python3 -m venv --clear "$BUILD/$1"
}

use_venv() { # NAME
    source "$BUILD/$1/bin/activate"
}

install_tools() { # PACKAGE...
    new_venv tools
    "$BUILD/tools/bin/pip" install --quiet cmake ninja scikit-build-core pybind11 numpy "$@"
}

configure() { # NAME [CMAKE_OPTION...]
    cmake -S . -B "$BUILD/$1" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
        -DGG_TESTS=ON -DGG_WERROR=ON "${@:2}"
}

# Optimising the instrumented kernels would take longer than it saves.
configure_sanitized() { # NAME SANITIZERS [CMAKE_OPTION...]
    local flags="-fsanitize=$2 -fno-sanitize-recover=all -g1"
    configure "$1" -DCMAKE_C_FLAGS="$flags" -DCMAKE_CXX_FLAGS="$flags" \
        -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG=-O1 -DCMAKE_CXX_FLAGS_DEBUG=-O0 "${@:3}"
}

configure_cross() { # TOOLCHAIN [CMAKE_OPTION...]
    configure "$1" --toolchain "$PWD/tests/cross/toolchains/$1.cmake" "${@:2}"
}

compile() { # NAME [TARGET...]
    ninja -C "$BUILD/$1" --quiet -j "$(nproc)" "${@:2}"
}

# Verbose, so that the log says what ran and holds the hashes.
run_ctest() { # NAME REGEX [CTEST_OPTION...]
    ctest --test-dir "$BUILD/$1" --tests-regex "$2" --no-tests=error --verbose "${@:3}" |
        grep -E '^[0-9]+: |Test +#|% tests passed|No tests' | grep -vE ': (Test timeout|Working Dir)'
}

# By the kernel's word and not the library's.
cpu_has() {
    local flag
    for flag; do grep -qw "$flag" /proc/cpuinfo || return 1; done
}

# This CPU's best instruction set, as isa/lanes.
host_isa() {
    if cpu_has avx512f avx512bw avx512vl avx512dq; then
        echo avx512/16
    elif cpu_has avx2 fma f16c; then
        echo avx2/8
    else
        echo sse2/4
    fi
}

compare_hashes() { # LOG_DIR ISA/LANES...
    cat "$1"/*.log | tests/cross/compare_hashes.sh "${@:2}"
}

# Arm CPUs for qemu: NEON without and with the dot product, and SVE.
readonly ARM_CPUS=(cortex-a72 neoverse-n1 max,sve-default-vector-length=32,pauth-impdef=on)

build_aarch64() {
    configure_cross aarch64
    compile aarch64 gg_conformance
}

build_arm_python() { tests/cross/arm_python.sh "$BUILD/arm-python"; }

arm_python() { # CPU ARGUMENT...
    QEMU_CPU=$1 "$BUILD/arm-python/bin/python" "${@:2}"
}

readonly ARM_LACKS='torch transformers tokenizers jinja2 huggingface_hub dask distributed pandas pyarrow zarr'

arm_pytest() { # CPU PYTEST_ARGUMENT...
    local exceptions
    mapfile -t exceptions < <(grep -vE '^(#|$)' tests/cross/qemu_exceptions.txt)
    GG_TEST_NO_SKIPS=1 GG_TEST_MAY_LACK="$ARM_LACKS" arm_python "$1" -m pytest -q -p no:cacheprovider "${exceptions[@]}" "${@:2}"
}
