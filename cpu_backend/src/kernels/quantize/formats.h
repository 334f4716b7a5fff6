// From a format's description to its choice of searches, and to its bytes.
#pragma once

#include "kernels/quantize/output.h"
#include "kernels/quantize/scales.h"

namespace gg {
namespace {

template <class Named>
struct BlockWriter {
    static constexpr const BlockFormat& kFormat = Named::kFormat;
    using Output = Blocks<kFormat.bytes>;

    static void write(Tile& tile, Output out) {
        if constexpr (kFormat.has_exponent()) {
            out.template put<1>(kFormat.scale.offset, exponent_block(tile));
        } else if constexpr (kFormat.minimum.present()) {
            const Pair unit = shift(tile, out);
            out.put_half(kFormat.scale.offset, unit.scale);
            out.put_half(kFormat.minimum.offset, unit.offset);
        } else {
            out.put_half(kFormat.scale.offset, scale(tile, out));
        }
        put_codes(out, tile.codes);
    }

private:
    static constexpr SplitField kCodes = kFormat.codes, kFactors = kFormat.factors;
    static constexpr int kGroups = kFormat.groups();

    static constexpr Integers range_of(SplitField numbers) {
        return {static_cast<float>(numbers.lowest()), static_cast<float>(numbers.highest())};
    }
    static constexpr auto grid() {
        if constexpr (kFormat.has_table) {
            return UnevenLevels{};
        } else if constexpr (kCodes.is_signed()) {
            return UnclippedBytes{};
        } else {
            return range_of(kCodes);
        }
    }

    static F32 scale(Tile& tile, Output out) {
        static constexpr Effort<float> kEffort = {scale_starts(kFormat), kFormat.tries,
                                                  kFormat.tries_with_importance};
        if constexpr (kFormat.has_factors()) {
            U32 factors[kGroups / 4];
            const F32 unit =
                scale_groups<kGroups>(tile, grid(), range_of(kFactors), kEffort, factors);
            put_factors(out, factors);
            return unit;
        } else {
            const F32 peak = Extremes(tile.values, kFormat.values).peak();
            return scale_block(tile, grid(), kCodes.is_signed() ? magnitude(peak) : peak, kEffort);
        }
    }

    static Pair shift(Tile& tile, Output out) {
        static constexpr Effort<Overhang> kEffort = {overhangs(kFormat), kFormat.tries,
                                                     kFormat.tries_with_importance};
        if constexpr (kFormat.has_factors()) {
            U32 factors[2 * kGroups / 4];
            const Pair unit = shift_groups<kGroups>(tile, grid(), range_of(kFactors), kEffort,
                                                    factors, factors + kGroups / 4);
            put_factors(out, factors);
            return unit;
        } else {
            return shift_block(tile, grid(), kEffort);
        }
    }

    // They are four to a word, and count from the lowest.
    static void put_factors(Output out, const U32* factors) {
        if constexpr (kFactors.low.run == 1) {
            out.template put_adjacent<kFactors.low.count, kFactors.low.width>(kFactors.low.offset,
                                                                              factors);
            out.template put_adjacent<kFactors.high.count, kFactors.high.width, kFactors.low.width>(
                kFactors.high.offset, factors);
            return;
        }
        constexpr int kEnd = kFactors.offset() + kFactors.bytes();
#pragma GCC unroll 4
        for (int at = kFactors.offset(); at < kEnd; at += 4) {
            U32 word = splat_bits(kFactors.is_signed() ? 0x80808080 : 0);
#pragma GCC unroll 16
            for (int i = 0; i < kFactors.low.count / 4 * 2; i++) {
                const BitPiece piece = kFormat.four_factors[i / 2][i % 2];
                if (piece.width == 0 || piece.at != static_cast<unsigned>(at)) continue;
                const U32 part =
                    keep_bits(shr(factors[i / 2], static_cast<int>(piece.to)), piece.mask());
                word = bit_xor(word, shl(part, static_cast<int>(piece.from)));
            }
            out.put(at, word);
        }
    }

    static void put_codes(Output out, const U32* codes) {
        constexpr BitField kLow = kCodes.low, kHigh = kCodes.high;
        if constexpr (kCodes.is_signed()) {
            out.template put_words<kLow.count / 4>(kLow.offset, [&](int w) {
                const U32 from_128 = add(codes[w], splat_bits(kEachByte));
                return bit_xor(from_128, splat_bits(0x80808080));
            });
        } else {
            out.template put_fields<kLow.count, kLow.width, kLow.run>(kLow.offset, codes);
        }
        if constexpr (kHigh.run == 1) {
            out.template put_adjacent<kHigh.count, kHigh.width, kLow.width>(kHigh.offset, codes);
        } else if constexpr (kHigh.present()) {
            out.template put_fields<kHigh.count, kHigh.width, kHigh.run, kLow.width>(kHigh.offset,
                                                                                     codes);
        }
    }
};

}  // namespace
}  // namespace gg
