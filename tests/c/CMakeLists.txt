add_library(gg_test_options INTERFACE)
target_include_directories(gg_test_options INTERFACE .)
target_compile_definitions(gg_test_options INTERFACE _USE_MATH_DEFINES)
target_link_libraries(gg_test_options INTERFACE gg::cpu gg::base gg_runtime gg_options)

add_executable(
  gg_conformance
  conformance.cpp
  suites/activations.cpp
  suites/arithmetic.cpp
  suites/attention.cpp
  suites/base.cpp
  suites/casts.cpp
  suites/dispatch.cpp
  suites/experts.cpp
  suites/gated_delta.cpp
  suites/get_rows.cpp
  suites/linear.cpp
  suites/packed.cpp
  suites/norms.cpp
  suites/overflow.cpp
  suites/pairwise.cpp
  suites/partition.cpp
  suites/quantize.cpp
  suites/reductions.cpp
  suites/search.cpp
  suites/row_hashes.cpp
  suites/softmax.cpp
  support/array.cpp
  support/expected.cpp
  support/float_modes.cpp
  support/formats.cpp
  support/guarded_buffer.cpp
  support/inputs.cpp
  support/mapping.cpp
  support/matrix.cpp
  support/placements.cpp
  support/products.cpp
  support/report.cpp)
# CI builds this seven times, and most of that would go to parsing the standard headers.
set_target_properties(gg_conformance PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 11)
target_compile_options(gg_conformance PRIVATE -O1)

add_executable(gg_threads threads.cpp)
add_executable(gg_error_sweep error_sweep.cpp)
add_executable(gg_exhaustive exhaustive.cpp support/formats.cpp)

foreach(program gg_conformance gg_threads gg_error_sweep gg_exhaustive)
  target_link_libraries(${program} PRIVATE gg_test_options)
endforeach()

option(GG_TEST_EMULATORS "Also test under the emulators of tests/cross" OFF)
if(GG_TEST_EMULATORS OR CMAKE_CROSSCOMPILING)
  add_subdirectory(../cross cross)
endif()
if(CMAKE_CROSSCOMPILING)
  return()
endif()

# One test for each instruction set. Those that this CPU lacks are reported as skipped.
set(native_options "--isa scalar --lanes 1")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND native_options "--isa sse2 --lanes 4" "--isa avx2 --lanes 8" "--isa avx512 --lanes 16")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND native_options "--isa neon --lanes 4" "--isa sve")
endif()
foreach(options IN LISTS native_options)
  separate_arguments(options)
  list(GET options 1 isa)
  if(NOT isa STREQUAL "scalar")
    list(APPEND options -base) # once is enough
  endif()
  add_test(NAME native-${isa} COMMAND gg_conformance ${options})
  set_tests_properties(native-${isa} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

# Their hashes are compared with the others.
set(threaded_isa scalar)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(threaded_isa avx2)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(threaded_isa neon)
endif()
add_test(NAME native-pool COMMAND gg_conformance --isa ${threaded_isa} --quick --threads 64 -base)
add_test(NAME native-lent
  COMMAND gg_conformance --isa ${threaded_isa} --quick --threads 7 --lent -base)
set_tests_properties(native-pool native-lent PROPERTIES SKIP_RETURN_CODE 77)

# A bad GG_ISA costs a C caller one line on stderr, and a good one is obeyed.
add_test(NAME native-variable COMMAND gg_conformance --isa scalar --chosen dispatch)
set_tests_properties(native-variable PROPERTIES ENVIRONMENT GG_ISA=scalar)
add_test(NAME native-bad-variable COMMAND gg_conformance --isa scalar --chosen dispatch)
set_tests_properties(
  native-bad-variable PROPERTIES ENVIRONMENT GG_ISA=mmx PASS_REGULAR_EXPRESSION
                                 "^[^\n]*mmx[^\n]*scalar[^\n]*\nrunning ")

if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_test(NAME threads COMMAND gg_threads)
else()
  add_test(NAME threads COMMAND gg_threads --fork)
endif()
add_test(NAME error-sweep COMMAND gg_error_sweep)
# About a minute of CPU time, so only with `ctest -C exhaustive`.
add_test(NAME exhaustive COMMAND gg_exhaustive CONFIGURATIONS exhaustive)
