// Sums and maximums along a row.
#pragma once

#include "kernels/loop.h"

namespace gg {
namespace {

inline F32 or_else(F32 v, float /*filler*/, Whole) { return v; }

// Puts `filler` in the lanes past a partial vector.
inline F32 or_else(F32 v, float filler, First part) {
    static constexpr char kOnes[65] =  // one for each lane of the widest vector
        "1111111111111111111111111111111111111111111111111111111111111111";
    return select(equal_int(load8(kOnes, part), splat_bits(0)), splat(filler), v);
}

// The largest value(i, extent) of n, or -inf. NaNs may or may not count.
template <class Value>
float row_max(int64_t n, Value value) {
    F32 best = splat(-__builtin_inff());
    int64_t i = 0;
    for (; i + 4 * lanes() <= n; i += 4 * lanes()) {
        const auto at = [&](int64_t vector) { return value(i + vector * lanes(), Whole{}); };
        best = at_least(at_least(at_least(at(0), at(1)), at_least(at(2), at(3))), best);
    }
    for_each_vector(i, n, [&](int64_t j, auto extent) {
        best = at_least(or_else(value(j, extent), -__builtin_inff(), extent), best);
    });
    return max_lane(best);
}

struct Moments {
    double sum = 0;
    double squares = 0;
};

// Sums n values, and their squares if asked. Short float32 sums are collected in doubles, so the
// error doesn't grow with n.
template <bool kSquares, class Value>
Moments row_moments(int64_t n, Value value) {
    const int64_t block = 48 * lanes();
    Moments total;
    for (int64_t begin = 0; begin < n; begin += block) {
        const int64_t end = smaller(n, begin + block);
        F32 sum = zero();
        F32 squares = zero();
        int64_t i = begin;
        for (; i + 4 * lanes() <= end; i += 4 * lanes()) {
            const F32 a = value(i, Whole{});
            const F32 b = value(i + lanes(), Whole{});
            const F32 c = value(i + 2 * lanes(), Whole{});
            const F32 d = value(i + 3 * lanes(), Whole{});
            sum = add(sum, add(add(a, b), add(c, d)));
            squares = add(squares, fma(a, a, fma(b, b, fma(c, c, mul(d, d)))));
        }
        for_each_vector(i, end, [&](int64_t j, auto extent) {
            const F32 v = or_else(value(j, extent), 0, extent);
            sum = add(sum, v);
            squares = fma(v, v, squares);
        });
        total.sum += sum_lanes(sum);
        if constexpr (kSquares) total.squares += sum_lanes(squares);
    }
    return total;
}

}  // namespace
}  // namespace gg
