# A user's project: it knows gg only through find_package.
cmake_minimum_required(VERSION 3.18)
project(consumer C)

find_package(gg 0.1 REQUIRED)
enable_testing()

function(add_consumer source library)
  get_filename_component(name "${source}" NAME_WE)
  add_executable(${name} "${source}")
  set_target_properties(${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wpedantic -Werror)
  target_link_libraries(${name} PRIVATE ${library})
  add_test(NAME ${name} COMMAND ${name})
endfunction()

add_consumer(uses_base.c gg::base)
add_consumer(uses_cpu.c gg::cpu)

file(GLOB examples "${EXAMPLES}/*.c")
foreach(example IN LISTS examples)
  add_consumer("${example}" gg::cpu)
endforeach()
