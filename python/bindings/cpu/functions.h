// The parts of gg.cpu.
#pragma once

#include "python_api.h"

namespace gg {

void define_cast(PyObject* module);
void define_cast_bytes(PyObject* module);
void define_get_rows(PyObject* module);
void define_activations(PyObject* module);
void define_arithmetic(PyObject* module);
void define_linear(PyObject* module);
void define_row_functions(PyObject* module);

int thread_count();
void set_thread_count(int count);

}  // namespace gg
