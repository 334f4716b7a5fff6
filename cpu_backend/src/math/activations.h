// The activations, a vector at a time. docs/reference/accuracy.md has their worst errors.
#pragma once

#include "math/exp2.h"
#include "math/formats.h"

namespace gg {
namespace {

// The smaller of x and a positive bound. As integers, since more execution ports take those.
inline F32 capped(F32 x, float bound) { return as_float(min_int(bits(x), bits(splat(bound)))); }

// x / (1 + 2^-t) for t = x * slope(x), as x * 2^n / (2^n + 2^-r): nothing cancels or overflows.
// Both terms are scaled by 2^8, to reach the last normal results near n = -133. `lowest` is the x
// at which n is -135 and the power becomes zero; from `highest` on, the quotient is one.
template <class Slope>
F32 times_sigmoid(F32 x, float lowest, float highest, Slope slope) {
    const F32 floored = at_least(splat(lowest), x);
    const F32 clamped = capped(floored, highest);
    const F32 factor = slope(clamped);
    const F32 rounded = fma(clamped, factor, splat(kRounder + 8));
    const F32 minus_r = fnma(clamped, factor, sub(rounded, splat(kRounder + 8)));
    const F32 power = power_of_two(rounded);
    const F32 sum = fma(exp2_slope(minus_r, 256), minus_r, add(power, splat(256)));
    return mul(floored, div(power, sum));
}

// 1 + tanh(u) is 2 sigmoid(2u), with u = sqrt(2 / pi) (x + 0.044715 x^3).
inline F32 gelu(F32 x) {
    return times_sigmoid(x, -10.2656F, 6, [](F32 v) {
        return fma(mul(v, v), splat(0x1.a5a7dp-4F), splat(0x1.26aec2p+1F));
    });
}

inline F32 gelu_quick(F32 x) {
    return times_sigmoid(x, -54.98F, 16, [](F32) { return splat(0x1.3a4cbep+1F); });
}

inline F32 silu(F32 x) {
    return times_sigmoid(x, -93.57F, 24, [](F32) { return splat(kLog2E); });
}

// Phi(-a) exp(a^2 / 2) for a >= 0, where Phi is the normal distribution function.
inline F32 scaled_normal_tail(F32 a) {
    F32 above = fma(a, splat(0x1.fffb7p-2F), splat(0x1.d0baf2p+1F));
    above = fma(above, a, splat(0x1.59c7eap+3F));
    above = fma(above, a, splat(0x1.ac09a8p+3F));
    F32 below = add(a, splat(0x1.01d9cep+3F));
    below = fma(below, a, splat(0x1.c10e82p+4F));
    below = fma(below, a, splat(0x1.80c626p+5F));
    below = fma(below, a, splat(0x1.0c3ba6p+5F));
    return fnma(a, div(above, below), splat(0.5F));
}

// x Phi(x) = max(x, 0) - a Phi(-a) with a = |x|, which doesn't cancel as 1 + erf does.
inline F32 gelu_erf(F32 x) {
    const F32 a = capped(as_float(magnitude_bits(x)), 13.269F);  // where the power becomes zero
    const F32 factor = mul(a, splat(-kLog2E / 2));
    const F32 rounded = fma(a, factor, splat(kRounder));
    const F32 r = fms(a, factor, sub(rounded, splat(kRounder)));
    const F32 tail = mul(exp2_fraction(r), scaled_normal_tail(a));
    return fnma(mul(a, power_of_two(rounded)), tail, at_least(splat(-0.0F), x));
}

// `table` holds a result for each fp16 code.
inline F32 gelu_by_table(F32 x, const float* table) {
    const F32 inside = select(less(x, splat(10)), gather(table, Float16::to_code(x)), x);
    return select(less(x, splat(-0x1.3ffffep+3F)), zero(), inside);  // x <= -10
}

}  // namespace
}  // namespace gg
