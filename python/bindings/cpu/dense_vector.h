// A weight or a bias of one axis, in the form that kernels read.
#pragma once

#include "operand.h"

namespace gg {

// The operand's data is null if `value` is. `length_source` says where `length` comes from.
Operand vector_argument(const Call& call, const char* name, PyObject* value, int64_t length,
                        const char* length_source);

// Makes `vector` dense and of `type`, and keeps it apart from the result.
void prepare_vector(Operand& vector, gg_type type, const Result& result);

}  // namespace gg
