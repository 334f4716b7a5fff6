// What attention and gated_delta share: arrays of (..., heads, positions, size).
#pragma once

#include <cmath>

#include "ops/checks.h"
#include "runtime/kernel_scope.h"

namespace gg::ops {

// Axes count from the end: 1 is the head size, in values, 2 the positions, and 3 the heads.
inline int64_t length(const View& view, int back) {
    return back == 1 ? view.width() : view.shape[view.ndim - back];
}

// Whether neighbouring heads can share each of the fewer ones.
inline bool shares_evenly(int64_t heads, int64_t fewer) {
    return fewer > 0 ? heads % fewer == 0 : heads == 0;
}

// A null `scale` stands for 1 / sqrt(key_size).
inline float scale_of_scores(const double* scale, int64_t key_size) {
    if (scale != nullptr) return finite_float32("scale", *scale);
    const KernelScope scope;
    // Being volatile, these are worked out within the scope.
    const volatile auto size = static_cast<double>(std::max<int64_t>(key_size, 1));
    const volatile auto usual = static_cast<float>(1 / std::sqrt(size));
    return usual;
}

}  // namespace gg::ops
