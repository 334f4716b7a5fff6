// A tile is one block in each lane. No arithmetic crosses lanes, and none is fused, so a block's
// bytes depend neither on its neighbours nor on the instruction set.
#pragma once

#include "formats/list.h"
#include "kernels/quantize/table.h"
#include "simd/simd.h"

namespace gg {
namespace {

constexpr int kMostValues = 256;  // in a block

// Too small a scale for any format to store. It stands in for zero, which has no reciprocal.
constexpr float kNegligible = 0x1p-34F;

// The values of a block that share a scale. `weights` is null if all count alike.
struct Group {
    const F32* values;
    const F32* weights;
    int count;
};

// x = scale * level. Moving the scale by e adds stiffness * e^2 to the error.
struct Slope {
    F32 scale;
    F32 stiffness;
};

// x = scale * level + offset
struct Line : Slope {
    F32 offset;
    F32 mean_level;
    F32 weight;  // the offset's stiffness

    // The offset that suits the same codes under another scale.
    F32 offset_for(F32 other_scale) const {
        return add(offset, mul(sub(scale, other_scale), mean_level));
    }
};

struct Pair {
    F32 scale;
    F32 offset;
};

// A value decodes to unit.scale * scales[group] * level + unit.offset * offsets[group].
struct Tile {
    F32 values[kMostValues];
    F32 weights[kMostValues];
    U32 codes[kMostValues / 4];  // a byte each, the first lowest
    Pair unit;                   // only in a format with factors
    Line lines[kMostGroups];     // these four are for each group
    F32 scales[kMostGroups];
    F32 offsets[kMostGroups];
    F32 stiffnesses[kMostGroups];
    float staged[kMostValues * lanes()];  // these two are for a tile that isn't full
    char spare_blocks[kLargestBlockBytes * lanes()];
    bool has_importance;
    bool weighted;  // by importance, or else by size

    Group group(int64_t index, int count) const {
        return {values + index * count, weighted ? weights + index * count : nullptr, count};
    }
};
static_assert(sizeof(Tile) <= kQuantizeScratchBytes);

inline F32 magnitude(F32 x) { return as_float(magnitude_bits(x)); }
inline F32 square(F32 x) { return mul(x, x); }
inline F32 negate(F32 x) { return as_float(bit_xor(bits(x), splat_bits(0x80000000))); }
inline F32 with_sign_of(F32 sign, F32 size) {
    return as_float(bit_or(sign_bits(sign), bits(size)));
}
inline F32 clamp(F32 x, F32 lowest, F32 highest) { return at_most(highest, at_least(lowest, x)); }

// The lowest and highest of `count` values, a multiple of four.
struct Extremes {
    F32 lowest;
    F32 highest;

    Extremes(const F32* values, int count) : lowest(values[0]), highest(values[0]) {
        for (const F32* v = values; v < values + count; v += 4) {
            lowest = at_most(lowest, at_most(at_most(v[0], v[1]), at_most(v[2], v[3])));
            highest = at_least(highest, at_least(at_least(v[0], v[1]), at_least(v[2], v[3])));
        }
        // Instruction sets disagree on which of two zeros is the lower. Adding zero leaves one.
        lowest = add(lowest, zero());
        highest = add(highest, zero());
    }

    // The value of greatest magnitude.
    F32 peak() const { return select(less(highest, negate(lowest)), lowest, highest); }
};

}  // namespace
}  // namespace gg
