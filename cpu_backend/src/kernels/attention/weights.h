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

// Each score s becomes cap * tanh(s / cap), where tanh(x) = e / (e + 2) for e = exp(2x) - 1.
inline void cap_scores(float* scores, int64_t begin, int64_t end, float cap) {
    const F32 slope = at_most(splat(__FLT_MAX__), splat(2 * kLog2E / cap));
    for (int64_t i = begin; i < end; i += lanes()) {
        const F32 score = load_floats(scores + i);
        const F32 t = at_most(splat(30), mul(as_float(magnitude_bits(score)), slope));
        const F32 rounded = add(t, splat(kRounder));
        const F32 r = sub(t, sub(rounded, splat(kRounder)));
        const F32 power = power_of_two(rounded);
        const F32 e = fma(mul(exp2_slope(r), r), power, sub(power, splat(1)));
        const F32 capped = mul(div(e, add(e, splat(2))), splat(cap));
        store_floats(scores + i, as_float(bit_or(bits(capped), sign_bits(score))));
    }
}

// Adds the bias, and hides the keys from `begin` up to the row's first, and from its last to `end`.
inline void mask_scores(float* scores, const AttentionRow& row, int64_t begin, int64_t end) {
    if (row.bias != nullptr) {
        for (int64_t i = begin; i < row.seen; i += lanes()) {
            const F32 bias = load_floats(row.bias + i);
            const F32 sum = saturating_sum(load_floats(scores + i), bias);
            store_floats(scores + i, select(equal(bias, splat(kHidden)), bias, sum));
        }
    }
    for (int64_t i = begin; i < row.unseen; i += lanes()) {
        store_floats(scores + i,
                     select(lanes_below(row.unseen - i), splat(kHidden), load_floats(scores + i)));
    }
    for (int64_t i = larger(begin, row.seen / lanes() * lanes()); i < end; i += lanes()) {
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
