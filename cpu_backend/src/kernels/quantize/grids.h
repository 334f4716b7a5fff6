// The levels that a format's codes stand for. A grid gives the level nearest to t, and its code.
#pragma once

#include "kernels/quantize/tile.h"
#include "math/minifloat.h"

namespace gg {
namespace {

// Adding this to a small number rounds it to an integer, which the sum's low bits then hold.
constexpr float kRounder = 0x1.8p23F;

inline F32 nearest_integer(F32 t) { return sub(add(t, splat(kRounder)), splat(kRounder)); }

// The integers from `lowest` to `highest`, with codes from zero.
struct Integers {
    float lowest;
    float highest;

    F32 clamped(F32 t) const { return clamp(t, splat(lowest), splat(highest)); }
    F32 level(F32 t) const { return nearest_integer(clamped(t)); }
    U32 code(F32 t) const {
        return sub(bits(add(clamped(t), splat(kRounder))), bits(splat(kRounder + lowest)));
    }
};

// -127 to 127, for a search whose starts all leave the values inside.
struct UnclippedBytes {
    static F32 level(F32 t) { return nearest_integer(t); }
};

// -1 and 1.
struct Signs {
    static F32 level(F32 t) { return select(less(t, zero()), splat(-1), splat(1)); }
    static U32 code(F32 t) { return select(less(t, zero()), splat_bits(0), splat_bits(1)); }
};

// IQ4's levels. Cut the line at the multiples of 14, and piece i holds midpoint i alone, so one
// comparison finds the code.
struct UnevenLevels {
    struct Tables {
        float levels[16], midpoints[16];
    };
    static constexpr Tables kTables = [] {
        Tables tables = {};
        for (int i = 0; i < 16; i++) tables.levels[i] = IQ4_NL::kFormat.table[i];
        for (int i = 0; i < 15; i++)
            tables.midpoints[i] = (tables.levels[i] + tables.levels[i + 1]) / 2;
        return tables;
    }();

    static constexpr float lowest = kTables.levels[0], highest = kTables.levels[15];

    static U32 code(F32 t) {
        const U32 piece = Integers{0, 14}.code(add(mul(t, splat(1 / 14.0F)), splat(7.5F)));
        return add(piece, where(less(one_of_16(kTables.midpoints, piece), t), splat_bits(1)));
    }
    static F32 level(F32 t) { return one_of_16(kTables.levels, code(t)); }
};

// MXFP4's and NVFP4's levels: 0, 0.5, 1, 1.5, 2, 3, 4 and 6, of either sign.
struct FourBitFloats {
    static F32 size(F32 t) { return at_most(splat(6), magnitude(t)); }
    // The power of two whose last place is the distance between the levels around `size`.
    static F32 rounder(F32 size) {
        const F32 power = as_float(keep_bits(bits(at_least(splat(1), size)), kInfinityBits));
        return mul(power, splat(0x1p22F));
    }

    static F32 level(F32 t) {
        const F32 big = rounder(size(t));
        return with_sign_of(t, sub(add(size(t), big), big));
    }
    static U32 code(F32 t) {
        const U32 big = bits(rounder(size(t)));
        const U32 places = sub(bits(add(size(t), as_float(big))), big);
        const U32 code = add(places, shr(sub(big, bits(splat(0x1p22F))), 22));
        // Decoders disagree on the sign of the negative zero, so it is never written.
        return bit_or(code, where(less(t, splat(-0.25F)), splat_bits(8)));
    }
};

}  // namespace
}  // namespace gg
