// From the searches for one group to the scales that a block can store.
#pragma once

#include "kernels/quantize/starts.h"

namespace gg {
namespace {

constexpr float kLeastNormalHalf = 0x1p-14F;

// The nearest finite fp16. Subnormals are too far apart for that: they round away from zero, since
// a scale that is too small clips, unless rounding alone has put them past one.
inline F32 as_half(F32 x) {
    F32 size = at_most(splat(kLargestHalf), magnitude(x));
    size = select(less(size, splat(kLeastNormalHalf)),
                  add(mul(size, splat(1 - 0x1p-14F)), splat(0x1.ff8p-26F)), size);
    const U32 power = keep_bits(bits(at_least(splat(kLeastNormalHalf), size)), kInfinityBits);
    const F32 rounder = mul(as_float(power), splat(0x1p13F));
    return add(with_sign_of(x, sub(add(size, rounder), rounder)), zero());
}

// Blocks with one scale.
template <class Grid>
void scale_block(Tile& tile, int count, Grid grid, F32 peak, const Effort<float>& effort) {
    const Group group = tile.group(0, count);
    F32 scale = fit_scale(group, grid, peak, effort.starts(tile)).scale;
    // With so few levels for so many values, a fit changes enough codes to be worth another.
    static constexpr float kAgain[] = {1};
    if (count > 32) scale = fit_scale(group, grid, scale, {kAgain, 1}).scale;
    tile.scales[0] = as_half(scale);
}

// Blocks of signs, whose best scale is the mean magnitude. Measured from the peak, it is exact
// where all are alike.
GG_KERNEL inline void sign_block(Tile& tile, int count) {
    const F32 peak = magnitude(Extremes(tile.values, count).peak());
    F32 weight = zero();
    F32 shortfall = zero();
    each_value(tile.group(0, count), [&](F32 x, auto weigh) {
        weight = add(weight, weigh(splat(1)));
        shortfall = add(shortfall, weigh(sub(peak, magnitude(x))));
    });
    tile.scales[0] = as_half(at_least(zero(), sub(peak, div(shortfall, weight))));
}

// The positive numbers of e4m3.
struct Fp8Scales {
    static constexpr float kLeast = 0x1p-9F, kLeastNormal = 0x1p-6F, kLargest = 448;

    static F32 gap(F32 x) {
        return mul(as_float(keep_bits(bits(at_least(splat(kLeastNormal), x)), kInfinityBits)),
                   splat(0.125F));
    }
    static F32 nearest(F32 x) {
        x = clamp(x, splat(kLeast), splat(kLargest));
        const F32 rounder = mul(gap(x), splat(0x1p23F));
        return sub(add(x, rounder), rounder);
    }
    static F32 next(F32 scale) { return at_most(splat(kLargest), add(scale, gap(scale))); }
    static U32 code(F32 scale) {
        return select(less(scale, splat(kLeastNormal)),
                      Integers{0, 8}.code(mul(scale, splat(1 / kLeast))),
                      sub(shr(bits(scale), 20), splat_bits(120 << 3)));
    }
};

// Groups of four-bit floats with a scale each. It tries scales in a row, from one that clips the
// peak. Nine span an octave, and fifteen reach all those that can't be halved, so a group that has
// been decoded is found again.
GG_KERNEL inline void fp8_groups(Tile& tile, int groups, int count) {
    constexpr int kTries = 15;
    for (int g = 0; g < groups; g++) {
        const Group group = tile.group(g, count);
        const F32 peak = magnitude(Extremes(group.values, count).peak());
        const F32 wanted = mul(peak, splat(1 / 7.0F));
        F32 scale = Fp8Scales::nearest(sub(wanted, mul(Fp8Scales::gap(wanted), splat(0.5F))));
        Least least;
        F32 best = scale;
        for (int i = 0; i < kTries; i++, scale = Fp8Scales::next(scale)) {
            const F32 error = Residuals(group, FourBitFloats{}, Scaling{reciprocal(scale)}).rr;
            best = select(least.improved_by(mul(error, square(scale))), scale, best);
        }
        tile.scales[g] = best;
    }
}

// 2^(exponent - 127), which for an exponent of zero is subnormal.
inline F32 power_of_two(U32 exponent) {
    return as_float(max_int(shl(exponent, 23), splat_bits(1U << 22)));
}

// Blocks of 32 four-bit floats. It tries the power of two that puts the peak between 4 and 8, where
// it may be clipped to 6, and the next, where it never is.
inline void exponent_block(Tile& tile) {
    const Group group = tile.group(0, 32);
    const U32 peak_exponent = shr(magnitude_bits(Extremes(tile.values, 32).peak()), 23);
    const U32 fine = max_int(sub(peak_exponent, splat_bits(2)), splat_bits(0));
    const U32 coarse = add(fine, splat_bits(1));
    const auto place = [](U32 exponent) {
        return Scaling{as_float(shl(sub(splat_bits(254), exponent), 23))};
    };
    const auto error = [&](U32 exponent) {
        return Residuals(group, FourBitFloats{}, place(exponent)).rr;
    };
    const U32 exponent = select(less(mul(error(coarse), splat(4)), error(fine)), coarse, fine);
    tile.scales[0] = power_of_two(exponent);
}

// The fp16 whose allowed multiples come nearest to a block's scales, or to its offsets. That is the
// search for a scale over again, with the stiffnesses as weights.
inline F32 fit_unit(const Group& scales, F32 peak, Integers allowed) {
    const float end = allowed.lowest < 0 ? allowed.lowest : allowed.highest;
    const float inward = end < 0 ? 0.75F : -0.75F;
    constexpr int kCount = 8;
    float starts[kCount];
    for (int i = 0; i < kCount; i++) starts[i] = end + inward * static_cast<float>(i);
    return as_half(fit_scale(scales, allowed, peak, {starts, kCount}).scale);
}

// Blocks of 256 whose groups have signed multiples of one scale.
template <int kGroups, class Grid>
void scale_groups(Tile& tile, Grid grid, Integers allowed, const Effort<float>& effort) {
    constexpr int kCount = 256 / kGroups;
    F32* const scales = tile.scales;
    F32* const stiffnesses = tile.stiffnesses;
    for (int g = 0; g < kGroups; g++) {
        const Group group = tile.group(g, kCount);
        const F32 peak = Extremes(group.values, kCount).peak();
        const Slope slope = fit_scale(group, grid, peak, effort.starts(tile));
        scales[g] = slope.scale;
        stiffnesses[g] = slope.stiffness;
    }
    const F32 unit =
        fit_unit({scales, stiffnesses, kGroups}, Extremes(scales, kGroups).peak(), allowed);
    for (int g = 0; g < kGroups; g++) {
        const Group group = tile.group(g, kCount);
        scales[g] = round_scale(group, grid, scales[g], unit, allowed, effort.tries(tile).scales);
    }
    tile.unit.scale = unit;
}

inline void turn(Tile& tile, int count, F32 sign) {
    if (!any(less(sign, zero()))) return;
    for (int i = 0; i < count; i++) tile.values[i] = mul(tile.values[i], sign);
}

// Offsets reach less far than scales do, so a block that lies below their reach is turned over
// while it is searched. Returns the sign that its scale and offset then take.
inline F32 orient(Tile& tile, int count, F32 lowest, float offset_reach) {
    const F32 sign = select(less(lowest, splat(-offset_reach)), splat(-1), splat(1));
    turn(tile, count, sign);
    return sign;
}

// Blocks of 32 with a scale and an offset.
inline void shift_block(Tile& tile, Integers grid, const Effort<Overhang>& effort) {
    const F32 sign = orient(tile, 32, Extremes(tile.values, 32).lowest, kLargestHalf);
    const Group group = tile.group(0, 32);
    const Line line = fit_line(group, grid, splat(kLargestHalf), effort.starts(tile));
    const F32 scale = as_half(line.scale);
    tile.scales[0] = mul(scale, sign);
    tile.offsets[0] = mul(as_half(line.offset_for(scale)), sign);
    turn(tile, 32, sign);
}

// Blocks of 256 whose groups have multiples of one scale and of one minimum.
template <int kGroups>
void shift_groups(Tile& tile, Integers grid, Integers allowed, const Effort<Overhang>& effort) {
    constexpr int kCount = 256 / kGroups;
    const float reach = allowed.highest * kLargestHalf;
    const Extremes whole(tile.values, 256);
    const F32 sign = orient(tile, 256, whole.lowest, reach);
    // A block's offsets share a sign, and only a block above zero has use for positive ones.
    const F32 lowest = at_most(mul(whole.lowest, sign), mul(whole.highest, sign));
    const Mask positive = less(zero(), lowest);

    Line* const lines = tile.lines;
    F32* const scales = tile.scales;
    F32* const offsets = tile.offsets;
    F32* const stiffnesses = tile.stiffnesses;
    for (int g = 0; g < kGroups; g++) {
        const Group group = tile.group(g, kCount);
        lines[g] =
            fit_line(group, grid, select(positive, splat(reach), zero()), effort.starts(tile));
        scales[g] = lines[g].scale;
        stiffnesses[g] = lines[g].stiffness;
    }

    Pair unit = {};
    unit.scale =
        fit_unit({scales, stiffnesses, kGroups}, Extremes(scales, kGroups).highest, allowed);
    const F32 per_unit = reciprocal(unit.scale);
    for (int g = 0; g < kGroups; g++) {
        offsets[g] = lines[g].offset_for(mul(unit.scale, allowed.level(mul(scales[g], per_unit))));
        stiffnesses[g] = lines[g].weight;
    }
    const Extremes range(offsets, kGroups);
    unit.offset = fit_unit({offsets, stiffnesses, kGroups},
                           select(positive, range.highest, range.lowest), allowed);

    for (int g = 0; g < kGroups; g++) {
        const Pair best = round_line(tile.group(g, kCount), grid, lines[g], unit, allowed,
                                     effort.tries(tile).scales, effort.tries(tile).offsets);
        scales[g] = best.scale;
        offsets[g] = best.offset;
    }
    tile.unit = {mul(unit.scale, sign), mul(unit.offset, sign)};
    turn(tile, 256, sign);
}

}  // namespace
}  // namespace gg
