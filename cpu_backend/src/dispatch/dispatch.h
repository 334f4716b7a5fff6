// The choice of instruction set.
#pragma once

#include <gg/cpu.h>

#include "kernels/table.h"

// The kernels in use. Exported for gg's own Python module and tests, and not part of the interface.
extern "C" GG_CPU_API const gg::Kernels* gg_cpu_internal_kernels(void);

namespace gg {

inline const Kernels& active_kernels() { return *gg_cpu_internal_kernels(); }

}  // namespace gg
