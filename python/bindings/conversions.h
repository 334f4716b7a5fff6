// The four named conversions, which gg.base and gg.cpu define alike.
#pragma once

#include <gg/base.h>

#include "kernels/table.h"
#include "python_api.h"

namespace gg {

void define_conversions(PyObject* module);

// Each module supplies this.
MapKernel conversion_kernel(gg_type from, gg_type to);

}  // namespace gg
