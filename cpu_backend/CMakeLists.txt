find_package(Threads REQUIRED)

# All that the bindings can include: views, and the operators' declarations.
add_library(gg_interface INTERFACE)
target_include_directories(gg_interface INTERFACE interface)
target_link_libraries(gg_interface INTERFACE gg_base gg_options)

# The Python modules have their own copies of the first, and the tests of the second.
file(GLOB array_sources CONFIGURE_DEPENDS src/array/*.cpp)
add_library(gg_array OBJECT ${array_sources})
target_link_libraries(gg_array PUBLIC gg_interface)

add_library(gg_runtime STATIC src/runtime/cache.cpp src/runtime/schedule.cpp
  src/runtime/seats.cpp src/runtime/thread_pool.cpp)
target_include_directories(gg_runtime PUBLIC src ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(gg_runtime PUBLIC gg_interface Threads::Threads)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/api/*.cpp src/dispatch/*.cpp src/formats/*.cpp
  src/ops/*.cpp)
add_library(gg_cpu ${sources} src/kernels/elementwise/gelu_table.cpp
  src/runtime/panel_memory.cpp
  $<TARGET_OBJECTS:gg_array> $<TARGET_OBJECTS:gg_runtime>)
add_library(gg::cpu ALIAS gg_cpu)
set_target_properties(gg_cpu PROPERTIES
  EXPORT_NAME cpu DEFINE_SYMBOL GG_CPU_BUILD INSTALL_RPATH "${GG_ORIGIN}")
target_include_directories(gg_cpu
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE src interface ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(gg_cpu PUBLIC gg_base
  PRIVATE $<BUILD_INTERFACE:gg_options> ${CMAKE_THREAD_LIBS_INIT})
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND BUILD_SHARED_LIBS)
  # Its workers outlive a dlclose, and binding a symbol late takes KiB of a caller's stack.
  target_link_options(gg_cpu PRIVATE "LINKER:-z,nodelete,-z,now"
    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
endif()

include(${PROJECT_SOURCE_DIR}/cmake/kernels.cmake)
gg_add_family(cast)
gg_add_family(elementwise)
gg_add_family(arithmetic)
gg_add_family(reduce FIXED_WIDTH)
gg_add_family(search FIXED_WIDTH)
gg_add_family(rows FIXED_WIDTH)
gg_add_family(quantize FIXED_WIDTH)
gg_add_family(linear FIXED_WIDTH)
gg_add_family(packed_float32 FIXED_WIDTH)
gg_add_family(packed_int8 FIXED_WIDTH FEATURES avx512_vnni avx_vnni dotprod)
gg_add_family(packed_bf16 FIXED_WIDTH FEATURES avx512_bf16)
gg_add_family(attention FIXED_WIDTH)
gg_add_family(gated_delta FIXED_WIDTH)
gg_add_family(pairwise FIXED_WIDTH)
gg_write_kernel_list()

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # Interleaves the unrolled vectors' long chains, which a CPU's scheduler can't see past.
  set_source_files_properties(src/kernels/elementwise.cpp src/kernels/arithmetic.cpp
    src/kernels/pairwise.cpp PROPERTIES COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
endif()
