// Blocks with a row in each lane, taken apart.
//
// Value i is scale(i / kGroup) * (its code - kOffset), plus minimum(i / kGroup) if kHasMinimum.
// codes(quad) has the codes of values 4 * quad and on. They are at most kLargestCode; where that is
// 255, they are dot_full's.
#pragma once

#include "formats/list.h"
#include "kernels/packed/odd_codes.h"
#include "kernels/packed/panels.h"

namespace gg {
namespace {

inline U32 bits_in_bytes(U32 word, BitPiece piece) {
    return keep_bits(shr(word, static_cast<int>(piece.from - piece.to)), piece.mask() << piece.to);
}

inline U32 bits_of(U32 v, unsigned from, unsigned width) {
    const U32 shifted = shr(v, static_cast<int>(from));
    return from + width == 32 ? shifted : keep_bits(shifted, (1U << width) - 1);
}

template <class Named>
struct PanelBlock {
    static constexpr const BlockFormat& kFormat = Named::kFormat;
    static constexpr int kValues = kFormat.values;
    static constexpr int64_t kBytes = kFormat.bytes * kPanelRows;
    static constexpr int kGroup = kFormat.group;
    static constexpr bool kHasMinimum = kFormat.minimum.present();
    static constexpr bool kIsFull = kFormat.largest_level() > 63;
    static constexpr int kOffset = kIsFull             ? kFullCodeBias
                                   : kFormat.has_table ? kFormat.largest_level()
                                                       : kFormat.codes.zero;
    static constexpr int kLargestCode = kIsFull             ? 255
                                        : kFormat.has_table ? 2 * kOffset
                                                            : kOffset + kFormat.codes.highest();

    static U32 codes(Fields b, unsigned quad) {
        constexpr BitField kLow = kFormat.codes.low;
        if constexpr (kFormat.codes.high.present()) return odd_quad(b, quad);
        const U32 word = b.word(kLow.byte(4 * quad));
        if constexpr (kFormat.codes.is_signed())
            return bit_xor(word, splat_bits(kOffset * kEachByte));
        const U32 stored = bits_in_bytes(word, {0, kLow.bit(4 * quad), kLow.width, 0});
        if constexpr (kFormat.has_table) return look_up_bytes(kTable.bytes, stored);
        return stored;
    }

    static F32 scale(Fields b, unsigned group) {
        constexpr int kAt = kFormat.scale.offset;
        if constexpr (kFormat.has_exponent()) {
            const U32 e = load8(b.at(kAt, 1), Whole{});
            const U32 subnormal = shl(add(e, splat_bits(1)), 21);  // the larger where e is 0 or 1
            return as_float(max_int(shl(sub(e, splat_bits(1)), 23), subnormal));
        }
        if constexpr (kFormat.has_factors()) return mul(b.f16(kAt), factor(b, group));
        return b.f16(kAt);
    }

    static F32 minimum(Fields b, unsigned group) {
        if constexpr (!kHasMinimum) return zero();
        const F32 stored = b.f16(kFormat.minimum.offset);
        if constexpr (kFormat.has_factors()) {
            const F32 negated = as_float(bit_xor(bits(stored), splat_bits(0x80000000)));
            return mul(negated, factor(b, kFormat.groups() + group));
        }
        return stored;
    }

private:
    struct Table {
        char bytes[16];
    };
    static constexpr Table kTable = [] {
        Table table = {};
        for (int i = 0; i < 16; i++) table.bytes[i] = static_cast<char>(kFormat.table[i] + kOffset);
        return table;
    }();

    static U32 odd_quad(Fields b, unsigned quad) {
        constexpr unsigned kBits = kFormat.codes.bits();
        static constexpr OddCodes kCodes = odd_codes(kBits);
        const int64_t run = kFormat.codes.offset() + int64_t{quad / OddCodes::kQuads} * 4 * kBits;
        const auto& pieces = kCodes.pieces[quad % OddCodes::kQuads];
        const auto get = [&](BitPiece piece) {
            return bits_in_bytes(b.word(run + piece.at), piece);
        };
        U32 codes = get(pieces[0]);
        if (pieces[1].width > 0) codes = bit_or(codes, get(pieces[1]));
        return pieces[2].width > 0 ? bit_or(codes, get(pieces[2])) : codes;
    }

    static U32 stored_factor(Fields b, unsigned i) {
        constexpr SplitField kFields = kFormat.factors;
        if constexpr (kFields.low.run == 1) {
            static_assert(kFields.low.bytes() == 4 && kFields.high.bytes() == 2);
            constexpr unsigned kLow = kFields.low.width, kHigh = kFields.high.width;
            const U32 high =
                bits_of(load16(b.at(kFields.high.offset, 2), Whole{}), kHigh * i, kHigh);
            return bit_or(shl(high, kLow), bits_of(b.word(kFields.low.offset), kLow * i, kLow));
        }
        const auto& [low, high] = kFormat.four_factors[i / 4];
        const U32 word = b.word(low.at);
        if constexpr (kFields.is_signed()) return signed_byte(word, static_cast<int>(i % 4));
        if (high.width == 0) return bits_of(word, i % 4 * 8 + low.from, low.width);
        // Only here can a piece move up.
        const U32 other = b.word(high.at);
        const U32 top = high.from >= high.to
                            ? bits_in_bytes(other, high)
                            : keep_bits(shl(other, static_cast<int>(high.to - high.from)),
                                        high.mask() << high.to);
        return bits_of(bit_or(top, bits_in_bytes(word, low)), i % 4 * 8, 8);
    }

    static F32 factor(Fields b, unsigned i) {
        constexpr uint32_t kZero = kFormat.factors.zero;
        const U32 stored = stored_factor(b, i);
        return to_float(kZero == 0 ? stored : sub(stored, splat_bits(kZero)));
    }
};

// Method<PanelBlock>::kMethod for a block format, or null.
template <template <class> class Method>
const PackedMethod* block_method(gg_type type) {
    const PackedMethod* found = nullptr;
    with_block_format(type,
                      [&](auto named) { found = &Method<PanelBlock<decltype(named)>>::kMethod; });
    return found;
}

}  // namespace
}  // namespace gg
