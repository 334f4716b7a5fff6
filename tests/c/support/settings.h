// What one run of the conformance program tests, and how hard.
#pragma once

#include <algorithm>

#include "dispatch/dispatch.h"
#include "kernels/arithmetic/table.h"
#include "kernels/cast/table.h"
#include "kernels/elementwise/table.h"
#include "kernels/linear/table.h"
#include "kernels/rows/table.h"

namespace gg::test {

// For emulators: every length and every offset is still tried, but not every pair of them.
inline bool quick_run = false;
inline int64_t thread_count = 1;

inline const Kernels& kernels() { return *gg_cpu_internal_kernels(); }
inline int64_t lanes() { return kernels().elementwise.lanes(); }

// Two turns of a loop that is unrolled four times, then one vector, then every tail.
inline int64_t longest_short_row() { return std::max<int64_t>(10 * lanes(), 20); }

}  // namespace gg::test
