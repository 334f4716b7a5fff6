#!/usr/bin/env bash
# Builds and runs C programs, the manual's included, against a Python-free installation of gg and
# against the installed Python package.
source "$(dirname "$0")/common.sh"

consumer=$root/tests/packaging/consumer

extract_c_examples "$root"

# build_and_run DIRECTORY CMAKE_ARGUMENT
build_and_run() {
    cmake -S "$consumer" -B "$1" -G Ninja -DEXAMPLES="$scratch/examples" "$2"
    cmake --build "$1"
    ctest --test-dir "$1" --output-on-failure --no-tests=error
}

# Built beside CI's other builds and with their flags, so that ccache can share the objects.
library=$root/build/installed
cmake -S "$root" -B "$library" -G Ninja -DCMAKE_BUILD_TYPE=Release -DGG_WERROR=ON \
    -DCMAKE_DISABLE_FIND_PACKAGE_Python=ON -DCMAKE_DISABLE_FIND_PACKAGE_Python3=ON
cmake --build "$library"
cmake --install "$library" --prefix "$scratch/staged"
# An installation must need neither its build tree nor its first place.
rm -r "$library"
mv staged prefix
build_and_run with_prefix -DCMAKE_PREFIX_PATH="$scratch/prefix"

build_and_run with_package -Dgg_DIR="$(python -c 'import gg; print(gg.get_cmake_dir())')"
include=$(python -c 'import gg; print(gg.get_include())')
for libraries in prefix/lib "$include/../lib"; do
    "${CC:-cc}" -I "$include" "$consumer/uses_cpu.c" -o by_hand -L "$libraries" -lgg_cpu -lgg_base -lm
    readelf --dynamic by_hand | grep -qE 'libgg_cpu\.so\.[0-9]+' || fail "$libraries has no SOVERSION"
    LD_LIBRARY_PATH=$libraries ./by_hand
done
diff -r "$include" prefix/include
"${CXX:-c++}" -x c++ -fsyntax-only -Wall -Wextra -Werror -I "$include" "$consumer/uses_cpu.c"
