# The conformance program on emulated machines, and with optional features on and off. Each test
# fails if its emulator is missing, or if the library doesn't choose by itself the given instruction
# set, with the given lanes and FEATURES. A THOROUGH one tries as many cases as a native run.
function(gg_emulate name isa lanes)
  cmake_parse_arguments(PARSE_ARGV 3 ARG THOROUGH FEATURES "UNDER;WITH")
  if(DEFINED ARG_FEATURES)
    list(APPEND ARG_WITH --features ${ARG_FEATURES})
  endif()
  if(NOT ARG_THOROUGH)
    list(APPEND ARG_WITH --quick)
  endif()
  add_test(NAME ${name} COMMAND ${ARG_UNDER} $<TARGET_FILE:gg_conformance> --isa ${isa} --lanes
                                ${lanes} --chosen ${ARG_WITH})
endfunction()

# The suites whose kernels depend on optional features.
set(feature_suites dispatch packed experts search)

if(WIN32)
  set(wine ${CMAKE_CURRENT_SOURCE_DIR}/wine.sh)
  # wine runs on the real CPU, which must have AVX2.
  gg_emulate(wine avx2 8 UNDER env GG_ISA=avx2 ${wine})
  add_test(NAME wine-threads COMMAND ${wine} $<TARGET_FILE:gg_threads>)
  set_tests_properties(wine wine-threads PROPERTIES RESOURCE_LOCK wine_prefix)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  gg_emulate(qemu-sse2 sse2 4 UNDER qemu-x86_64 -cpu qemu64 WITH -base)
  # A host test needs a CPU with the instructions. Its twin in Bochs doesn't.
  set(bochs ${CMAKE_CURRENT_SOURCE_DIR}/bochs.sh)
  set(depth_host THOROUGH)
  foreach(machine host bochs)
    gg_emulate(${machine}-avx512 avx512 16 FEATURES avx512_vnni,avx512_bf16
               UNDER ${${machine}} WITH -base)
    gg_emulate(${machine}-avx512-plain avx512 16 FEATURES none WITH ${feature_suites}
               UNDER env GG_DISABLE_FEATURES=avx512_vnni,avx512_bf16 ${${machine}}
               ${depth_${machine}})
    gg_emulate(${machine}-avx2-vnni avx2 8 FEATURES avx_vnni WITH ${feature_suites}
               UNDER env GG_ISA=avx2 ${${machine}} ${depth_${machine}})
    gg_emulate(${machine}-avx2-plain avx2 8 FEATURES none WITH ${feature_suites}
               UNDER env GG_ISA=avx2 GG_DISABLE_FEATURES=avx_vnni ${${machine}}
               ${depth_${machine}})
  endforeach()
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  gg_emulate(qemu-neon neon 4 FEATURES none UNDER qemu-aarch64 -cpu cortex-a72)
  gg_emulate(qemu-neon-dotprod neon 4 FEATURES dotprod WITH ${feature_suites}
             UNDER qemu-aarch64 -cpu neoverse-n1)
  gg_emulate(thorough-neon neon 4 THOROUGH WITH -base UNDER qemu-aarch64 -cpu cortex-a72)
  gg_emulate(thorough-dotprod neon 4 THOROUGH FEATURES dotprod WITH ${feature_suites}
             UNDER qemu-aarch64 -cpu neoverse-n1)
  gg_emulate(qemu-sve-128-plain sve 4 FEATURES none WITH ${feature_suites}
             UNDER env GG_DISABLE_FEATURES=dotprod qemu-aarch64 -cpu max,sve-default-vector-length=16)
  foreach(bits 128 256 384 512 2048)
    math(EXPR bytes "${bits} / 8")
    math(EXPR lanes "${bits} / 32")
    gg_emulate(qemu-sve-${bits} sve ${lanes} FEATURES dotprod WITH -base
               UNDER qemu-aarch64 -cpu max,sve-default-vector-length=${bytes})
  endforeach()
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "s390x")
  gg_emulate(qemu-s390x scalar 1 UNDER qemu-s390x)
else()
  message(FATAL_ERROR "tests/cross has no emulator for ${CMAKE_SYSTEM_PROCESSOR}")
endif()
