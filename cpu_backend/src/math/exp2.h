// The parts of 2^t, for t = n + r with n whole and |r| <= 1/2. Callers put them together in the
// order that rounds least. tools/fit_coefficients.py fits the polynomial.
#pragma once

#include "simd/simd.h"

namespace gg {
namespace {

constexpr float kLog2E = 0x1.715476p+0F;

// Adding this to t rounds it to n, and leaves n + 127 in the low bits of the sum.
constexpr float kRounder = 0x1.8p23F + 127;

// 2^n from such a sum, for -126 <= n <= 127, and zero for n = -127.
inline F32 power_of_two(F32 rounded) { return as_float(shl(bits(rounded), 23)); }

// scale * (2^r - 1) / r, so that 2^r is within 1.6 * 2^-24. The scale is a power of two.
inline F32 exp2_slope(F32 r, float scale = 1) {
    F32 p = splat(0x1.5bda4p-10F * scale);
    p = fma(p, r, splat(0x1.3ce8acp-7F * scale));
    p = fma(p, r, splat(0x1.c6b6d8p-5F * scale));
    p = fma(p, r, splat(0x1.ebf9c2p-3F * scale));
    return fma(p, r, splat(0x1.62e42ap-1F * scale));
}

inline F32 exp2_fraction(F32 r) { return fma(exp2_slope(r), r, splat(1)); }

// 2^t for t <= 0. It is zero from -126.5 down, and NaN for NaN.
inline F32 exp2_nonpositive(F32 t) {
    const F32 clamped = at_least(splat(-127), t);
    const F32 rounded = add(clamped, splat(kRounder));
    const F32 r = sub(clamped, sub(rounded, splat(kRounder)));
    return mul(exp2_fraction(r), power_of_two(rounded));
}

}  // namespace
}  // namespace gg
