# The conformance program on emulated machines. Each test fails if its emulator is missing, or if
# the library doesn't choose the given instruction set, with the given lanes, by itself.
function(gg_emulate name isa lanes)
  cmake_parse_arguments(PARSE_ARGV 3 ARG "" "" "UNDER;WITH")
  add_test(NAME ${name} COMMAND ${ARG_UNDER} $<TARGET_FILE:gg_conformance> --isa ${isa} --lanes
                                ${lanes} --chosen --quick ${ARG_WITH})
endfunction()

if(WIN32)
  set(wine ${CMAKE_CURRENT_SOURCE_DIR}/wine.sh)
  # wine runs on the real CPU, so the choice is that CPU's.
  set(GG_HOST_ISA "avx2;8" CACHE STRING "The best instruction set of this CPU, and its lanes")
  gg_emulate(wine ${GG_HOST_ISA} UNDER ${wine})
  add_test(NAME wine-sse2 COMMAND ${wine} $<TARGET_FILE:gg_conformance> --isa sse2 --lanes 4
                                  --quick -base)
  add_test(NAME wine-threads COMMAND ${wine} $<TARGET_FILE:gg_threads>)
  set_tests_properties(wine wine-sse2 wine-threads PROPERTIES RESOURCE_LOCK wine_prefix)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  gg_emulate(qemu-sse2 sse2 4 UNDER qemu-x86_64 -cpu qemu64 WITH -base)
  gg_emulate(bochs-avx512 avx512 16 UNDER ${CMAKE_CURRENT_SOURCE_DIR}/bochs.sh WITH -base)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  gg_emulate(qemu-neon neon 4 UNDER qemu-aarch64 -cpu cortex-a72)
  foreach(bits 128 256 384 512 2048)
    math(EXPR bytes "${bits} / 8")
    math(EXPR lanes "${bits} / 32")
    gg_emulate(qemu-sve-${bits} sve ${lanes} WITH -base
               UNDER qemu-aarch64 -cpu max,sve-default-vector-length=${bytes})
  endforeach()
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "s390x")
  gg_emulate(qemu-s390x scalar 1 UNDER qemu-s390x)
else()
  message(FATAL_ERROR "tests/cross has no emulator for ${CMAKE_SYSTEM_PROCESSOR}")
endif()
