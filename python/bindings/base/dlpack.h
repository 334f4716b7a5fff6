// DLPack capsules. gg._dlpack speaks the Python side of the protocol, and knows the dtypes.
#pragma once

#include "python_api.h"

namespace gg {

void define_dlpack(PyObject* module);

}  // namespace gg
