// The memory of packed weights. Every product reads one from end to end, which is faster on huge
// pages, so small weights share them.
#pragma once

#include "ops/packed.h"

namespace gg {

// Aligned to a cache line. Throws std::bad_alloc.
PanelMemory allocate_panels(int64_t bytes);

}  // namespace gg
