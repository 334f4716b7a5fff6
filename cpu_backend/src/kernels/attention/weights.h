// Turns one row's scores for a tile into weights, in place.
#pragma once

#include "kernels/attention/mask.h"
#include "kernels/rows/sums.h"

namespace gg {
namespace {

// Two finite numbers give a finite one, or a finite mask could hide a key.
inline F32 saturating_sum(F32 a, F32 b) {
    const F32 least = at_most(at_most(splat(-__FLT_MAX__), a), b);
    const F32 most = at_least(at_least(splat(__FLT_MAX__), a), b);
    return at_most(most, at_least(least, add(a, b)));
}

// Adds the bias, and hides the keys from the row's last up to `end`.
inline void mask_scores(float* scores, const AttentionRow& row, int64_t end) {
    if (row.bias != nullptr) {
        for (int64_t i = 0; i < row.seen; i += lanes()) {
            const F32 bias = load_floats(row.bias + i);
            const F32 sum = saturating_sum(load_floats(scores + i), bias);
            store_floats(scores + i, select(equal(bias, splat(kHidden)), bias, sum));
        }
    }
    for (int64_t i = row.seen / lanes() * lanes(); i < end; i += lanes()) {
        store_floats(scores + i, first_lanes(load_floats(scores + i), row.seen - i, kHidden));
    }
}

// NaNs may or may not count, since they spoil the row either way.
inline float largest_score(const float* scores, int64_t end) {
    F32 best[kStrandVectors];
    for (F32& vector : best) vector = splat(kHidden);
    for (int64_t i = 0; i < end; i += kStrands) {
        for (int64_t v = 0; v < kStrandVectors; v++) {
            best[v] = at_least(load_floats(scores + i + v * lanes()), best[v]);
        }
    }
    for (int64_t v = 1; v < kStrandVectors; v++) best[0] = at_least(best[v], best[0]);
    return max_lane(best[0]);
}

// Returns the weights' total.
inline float weigh_scores(float* scores, int64_t end, float largest) {
    const F32 shift = shift_for(splat(largest));
    F32 sums[kStrandVectors];
    for (F32& vector : sums) vector = zero();
    for (int64_t i = 0; i < end; i += kStrands) {
        for (int64_t v = 0; v < kStrandVectors; v++) {
            const F32 weight = weight_of(load_floats(scores + i + v * lanes()), shift);
            store_floats(scores + i + v * lanes(), weight);
            sums[v] = add(sums[v], weight);
        }
    }
    return sum_strands(sums);
}

}  // namespace
}  // namespace gg
