find_package(Threads REQUIRED)

add_library(gg_cpu
  src/dispatch/dispatch.cpp src/dispatch/features.cpp src/kernels/gelu_table.cpp
  src/ops/cast.cpp src/ops/elementwise.cpp src/ops/reduction.cpp src/runtime/cache.cpp)
add_library(gg::cpu ALIAS gg_cpu)
set_target_properties(gg_cpu PROPERTIES
  EXPORT_NAME cpu DEFINE_SYMBOL GG_CPU_BUILD INSTALL_RPATH "${GG_ORIGIN}")
target_include_directories(gg_cpu
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE src ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(gg_cpu PUBLIC gg_base PRIVATE $<BUILD_INTERFACE:gg_options>)

# For callers that split work among threads. The C functions never do.
add_library(gg_runtime STATIC src/runtime/cache.cpp src/runtime/thread_pool.cpp)
target_include_directories(gg_runtime PUBLIC src)
target_link_libraries(gg_runtime PUBLIC Threads::Threads PRIVATE gg_options)

# Compiles the kernels against simd/<name>.h, with the flags that follow the feature.
function(gg_add_isa name feature)
  set(target gg_kernels_${name})
  add_library(${target} OBJECT
    src/kernels/cast.cpp src/kernels/elementwise.cpp src/kernels/reduction.cpp)
  target_include_directories(${target} PRIVATE src)
  target_compile_definitions(${target} PRIVATE GG_ISA=${name} GG_SIMD_HEADER="simd/${name}.h")
  target_compile_options(${target} PRIVATE ${ARGN} -falign-loops=32)
  target_link_libraries(${target} PRIVATE gg_base gg_options)
  target_sources(gg_cpu PRIVATE $<TARGET_OBJECTS:${target}>)
  set(isa_list "${isa_list} X(${name}, ${feature})" PARENT_SCOPE)
endfunction()

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # Interleaves the unrolled vectors' long chains, which a CPU's scheduler can't see past.
  set_source_files_properties(src/kernels/elementwise.cpp PROPERTIES
    COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
endif()

# The compiler knows its target better than CMAKE_SYSTEM_PROCESSOR does.
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" GG_TARGET_X86_64)
check_symbol_exists(__AARCH64EL__ "" GG_TARGET_ARM64)

# The dispatch list, best first.
if(GG_TARGET_X86_64)
  set(avx2_flags -mavx2 -mfma -mf16c)
  if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC spills wide vectors with aligned moves, to a stack that Windows doesn't align.
    list(APPEND avx2_flags -Wa,-muse-unaligned-vector-move)
  endif()
  gg_add_isa(avx512 kAvx512 ${avx2_flags} -mavx512f -mavx512bw -mavx512vl -mavx512dq)
  gg_add_isa(avx2 kAvx2 ${avx2_flags})
  gg_add_isa(sse2 kSse2 $<$<CONFIG:Release>:-O2>)
elseif(GG_TARGET_ARM64)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    gg_add_isa(sve kSve -march=armv8.2-a+sve)
  endif()
  gg_add_isa(neon kNeon)
endif()
gg_add_isa(scalar kBaseline $<$<CONFIG:Release>:-O2> -fno-tree-vectorize -fno-tree-slp-vectorize)

file(CONFIGURE OUTPUT isa_list.h CONTENT "#define GG_ISAS(X)${isa_list}\n")
