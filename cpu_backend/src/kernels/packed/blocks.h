// Blocks with a row in each lane, taken apart.
//
// Value i is scale(i / kGroup) * (its code - kOffset), plus minimum(i / kGroup) if kHasMinimum.
// A group's codes come four to a lane. They are at most kLargestCode; where that is 255, they are
// dot_full's.
#pragma once

#include <type_traits>

#include "formats/list.h"
#include "kernels/packed/codebook.h"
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
    static constexpr int kGroup = kFormat.kernel_group();
    static constexpr int kQuads = kGroup / 4;
    static constexpr bool kHasMinimum = kFormat.minimum.present();
    static constexpr bool kIsFull = kFormat.largest_level() > 63;
    static constexpr int kOffset = kIsFull             ? kFullCodeBias
                                   : kFormat.has_table ? kFormat.largest_level()
                                                       : kFormat.codes.zero;
    static constexpr int kLargestCode = kIsFull ? 255
                                        : kFormat.has_table || kFormat.has_trits()
                                            ? 2 * kOffset
                                            : kOffset + kFormat.codes.highest();
    // A group takes so much code that a loop over them isn't worth unrolling.
    static constexpr bool kIsLong = kFormat.has_codebook();

    // codes.start(block), and then codes.group(g)[quad] and codes.scale(g).
    struct StoredCodes {
        struct Group {
            Fields block;
            unsigned first;

            U32 operator[](unsigned quad) const {
                if constexpr (kFormat.has_trits()) {
                    return trit_quad(block, first + quad);
                } else if constexpr (kFormat.codes.high.present()) {
                    return odd_quad(block, first + quad);
                } else {
                    return plain_quad(block, first + quad);
                }
            }
        };
        Fields block;

        void start(Fields b) { block = b; }
        Group group(unsigned g) const { return {block, g * kQuads}; }
        F32 scale(unsigned g) const { return PanelBlock::scale(block, g); }
    };
    using Codes =
        std::conditional_t<kFormat.has_codebook(), PanelEntries<Named, PanelBlock>, StoredCodes>;

    static U32 look_up_codes(U32 stored) { return look_up_bytes(kTable.bytes, stored); }

    static F32 scale(Fields b, unsigned group) {
        constexpr int kAt = kFormat.scale.offset;
        if constexpr (kFormat.has_exponent()) {
            const U32 e = load8(b.at(kAt, 1), Whole{});
            const U32 subnormal = shl(add(e, splat_bits(1)), 21);  // the larger where e is 0 or 1
            return as_float(max_int(shl(sub(e, splat_bits(1)), 23), subnormal));
        }
        if constexpr (kFormat.has_fp8_scales())
            return fp8_scale(bits_of(b.word(kAt), 8 * group, 8));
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

    static F32 fp8_scale(U32 byte) {
        constexpr uint32_t kHalvingRebias = (127 - 8) << 23;
        const F32 normal =
            as_float(add(shl(keep_bits(byte, 0x7F), 20), splat_bits(kHalvingRebias)));
        // A subnormal has no leading one. Taking it away gives less exactly where that applies.
        const F32 scale = at_most(fms(normal, splat(2), splat(0x1p-7F)), normal);
        return select(equal_int(byte, splat_bits(0x7F)), zero(), scale);
    }

    static U32 plain_quad(Fields b, unsigned quad) {
        constexpr BitField kLow = in_panel(kFormat.codes.low);
        const U32 word = b.word(kLow.byte(4 * quad));
        const unsigned from = kLow.bit(4 * quad);
        if constexpr (kFormat.codes.is_signed())
            return bit_xor(word, splat_bits(kOffset * kEachByte));
        if constexpr (kLow.width == 1) {
            static_assert(kTable.bytes[0] == 0 && kTable.bytes[1] == 2);
            return keep_bits(from == 0 ? add(word, word) : shr(word, static_cast<int>(from - 1)),
                             2 * kEachByte);
        }
        const U32 stored = bits_in_bytes(word, {0, from, kLow.width, 0});
        if constexpr (kFormat.has_table) return look_up_codes(stored);
        return stored;
    }

    static U32 trit_quad(Fields b, unsigned quad) {
        using Fractions = uint8_t __attribute__((vector_size(sizeof(U32))));
        struct Places {
            uint8_t at[kValues / 4], digit[kValues / 4];
        };
        static constexpr Places kPlaces = [] {
            Places places = {};
            int next = 0;
            for (const TritField& field : kFormat.trits) {
                for (int i = 0; i < field.count(); i += 4, next++) {
                    places.at[next] = field.offset + i % field.bytes;
                    places.digit[next] = i / field.bytes;
                }
            }
            return places;
        }();
        // Less 128, for signed comparisons. Tripling keeps that offset.
        Fractions fractions = same_bits<Fractions>(b.word(kPlaces.at[quad])) ^ 128;
#pragma GCC unroll 4
        for (int digit = 0; digit < kPlaces.digit[quad]; digit++) fractions *= 3;
        const auto centred = same_bits<Words8>(fractions);
        return same_bits<U32>(-(centred > int8_t{85 - 128}) - (centred > int8_t{170 - 128}));
    }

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
