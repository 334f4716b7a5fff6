// What some of the keys give each row, and how two such results become one.
#pragma once

#include "kernels/attention/panel.h"
#include "math/exp2.h"

namespace gg {
namespace {

constexpr float kHidden = -__builtin_inff();

// A row that saw none of the keys has -inf, 0 and zeros.
struct Partial {
    float* largest;  // score
    float* total;    // of exp(score - largest)
    char* means;     // of the values, by those weights

    Partial(char* memory, const AttentionLayout& layout)
        : largest(reinterpret_cast<float*>(memory)),
          total(largest + layout.padded_rows),
          means(bytes_of(total + layout.padded_rows)) {}
};

// What to subtract from scores. Where all are -inf, their weights must be 0 and not NaN.
inline F32 shift_for(F32 largest) {
    return select(equal(largest, splat(kHidden)), zero(), largest);
}

inline F32 weight_of(F32 score, F32 shift) {
    return exp2_nonpositive(mul(sub(score, shift), splat(kLog2E)));
}

// A total is 0, NaN or at least 1.
inline F32 divisor_for(F32 total) { return at_least(splat(1), total); }

// Two sets of keys as one, and how much each counts in it. Where either has no key, the other's
// share is exactly 1.
struct Shares {
    F32 largest, total, left, right;

    Shares(F32 left_largest, F32 left_total, F32 right_largest, F32 right_total)
        : largest(at_least(left_largest, right_largest)) {
        const F32 shift = shift_for(largest);
        const F32 a = mul(left_total, weight_of(left_largest, shift));
        const F32 b = mul(right_total, weight_of(right_largest, shift));
        total = add(a, b);
        left = div(a, divisor_for(total));
        right = div(b, divisor_for(total));
    }
};

// `factors` has room for both sides'.
GG_KERNEL inline void merge(Partial left, Partial right, int64_t rows,
                            const AttentionLayout& layout, float* factors) {
    float* left_factors = factors;
    float* right_factors = factors + layout.padded_rows;
    for (int64_t r = 0; r < rows; r += lanes()) {
        const Shares shares(load_floats(left.largest + r), load_floats(left.total + r),
                            load_floats(right.largest + r), load_floats(right.total + r));
        store_floats(left.largest + r, shares.largest);
        store_floats(left.total + r, shares.total);
        store_floats(left_factors + r, shares.left);
        store_floats(right_factors + r, shares.right);
    }
    const int64_t stride = layout.mean_stride;
    for (int64_t r = 0; r < rows; r++) {
        const F32 a = splat(left_factors[r]);
        const F32 b = splat(right_factors[r]);
        for (int64_t at = r * stride; at < (r + 1) * stride; at += 4 * lanes()) {
            const F32 scaled = mul(Float32::load(left.means + at, Whole{}), a);
            Float32::store(left.means + at,
                           fma(Float32::load(right.means + at, Whole{}), b, scaled), Whole{});
        }
    }
}

}  // namespace
}  // namespace gg
