find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(pybind11 CONFIG REQUIRED)

# The argument handling that both modules share. It takes only declarations from the backend.
add_library(gg_bindings OBJECT
  bindings/conversions.cpp bindings/dtypes.cpp bindings/fastcall.cpp bindings/operand.cpp
  bindings/row_array.cpp bindings/row_pieces.cpp bindings/view.cpp bindings/walk.cpp)
target_include_directories(gg_bindings PUBLIC bindings ${PROJECT_SOURCE_DIR}/cpu_backend/src)
target_link_libraries(gg_bindings PUBLIC gg_base gg_options Python::Module Python::NumPy)

function(gg_add_module name)
  list(TRANSFORM ARGN PREPEND bindings/${name}/)
  pybind11_add_module(gg_python_${name} MODULE NO_EXTRAS ${ARGN})
  target_link_libraries(gg_python_${name} PRIVATE gg_bindings)
  set_target_properties(gg_python_${name} PROPERTIES
    OUTPUT_NAME ${name} INSTALL_RPATH "${GG_ORIGIN}/${CMAKE_INSTALL_LIBDIR}")
  install(TARGETS gg_python_${name} DESTINATION .)
endfunction()

gg_add_module(base dlpack.cpp engine.cpp module.cpp)
gg_add_module(cpu activations.cpp arithmetic.cpp cast.cpp cast_bytes.cpp dense_vector.cpp
  engine.cpp get_rows.cpp linear.cpp module.cpp result_memory.cpp row_functions.cpp)
target_link_libraries(gg_python_cpu PRIVATE gg_cpu gg_runtime)
