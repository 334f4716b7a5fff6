// Narrow stores of several vectors, for instruction sets that gain nothing by packing them first.
#pragma once

#include "simd/extent.h"

namespace gg {
namespace {

inline void store16x2(char* p, U32 a, U32 b, Whole whole) {
    store16(p, a, whole);
    store16(p + 2 * lanes(), b, whole);
}

inline void store8x4(char* p, U32 a, U32 b, U32 c, U32 d, Whole whole) {
    store8(p, a, whole);
    store8(p + lanes(), b, whole);
    store8(p + 2 * lanes(), c, whole);
    store8(p + 3 * lanes(), d, whole);
}

}  // namespace
}  // namespace gg
