// From a format's description to its choice of searches, and to its bytes.
#pragma once

#include "kernels/quantize/output.h"
#include "kernels/quantize/scales.h"

namespace gg {
namespace {

constexpr Integers range_of(SplitField numbers) {
    return {static_cast<float>(numbers.lowest()), static_cast<float>(numbers.highest())};
}

// How a format's values are rounded, once a group has its scale and offset.
template <class Named>
struct Rounding {
    static constexpr const BlockFormat& kFormat = Named::kFormat;
    static constexpr bool kHasOffsets = kFormat.minimum.present();

    static constexpr auto grid() {
        if constexpr (kFormat.has_exponent() || kFormat.has_fp8_scales()) {
            return FourBitFloats{};
        } else if constexpr (kFormat.codes.bits() == 1) {
            return Signs{};
        } else if constexpr (is_ternary(kFormat)) {
            return Integers{-1, 1};
        } else if constexpr (kFormat.has_table) {
            return UnevenLevels{};
        } else if constexpr (kFormat.codes.is_signed()) {
            return Integers{-127, 127};
        } else {
            return range_of(kFormat.codes);
        }
    }

    // A group's scale and offset, from the numbers that are stored for it.
    static Pair line(const Pair& unit, const Pair& stored) {
        if constexpr (!kFormat.has_factors()) return stored;
        return {mul(unit.scale, stored.scale), mul(unit.offset, stored.offset)};
    }

    static F32 inverse(F32 scale) {
        return kFormat.has_exponent() ? div(splat(1), scale) : reciprocal(scale);
    }

    static auto place(const Pair& line) {
        if constexpr (kHasOffsets) {
            return Shifting{inverse(line.scale), line.offset};
        } else {
            return Scaling{inverse(line.scale)};
        }
    }
};

// Fills the tile's unit, scales and offsets.
template <class Named>
[[gnu::noinline]] void choose_scales(Tile& tile) {
    static constexpr const BlockFormat& kFormat = Named::kFormat;
    constexpr auto kGrid = Rounding<Named>::grid();
    if constexpr (kFormat.has_exponent()) {
        exponent_block(tile);
    } else if constexpr (kFormat.has_fp8_scales()) {
        fp8_groups(tile, kFormat.groups(), kFormat.group);
    } else if constexpr (kFormat.codes.bits() == 1) {
        sign_block(tile, kFormat.values);
    } else if constexpr (kFormat.minimum.present()) {
        static constexpr Effort<Overhang> kEffort = {overhangs(kFormat), kFormat.tries,
                                                     kFormat.tries_with_importance};
        if constexpr (kFormat.has_factors()) {
            shift_groups<kFormat.groups()>(tile, kGrid, range_of(kFormat.factors), kEffort);
        } else {
            shift_block(tile, kGrid, kEffort);
        }
    } else {
        static constexpr Effort<float> kEffort = {scale_starts(kFormat), kFormat.tries,
                                                  kFormat.tries_with_importance};
        if constexpr (kFormat.has_factors()) {
            scale_groups<kFormat.groups()>(tile, kGrid, range_of(kFormat.factors), kEffort);
        } else if constexpr (kFormat.codes.is_signed()) {
            const F32 peak = Extremes(tile.values, kFormat.values).peak();
            scale_block(tile, kFormat.values, UnclippedBytes{}, magnitude(peak), kEffort);
        } else {
            const F32 peak = Extremes(tile.values, kFormat.values).peak();
            scale_block(tile, kFormat.values, kGrid, is_ternary(kFormat) ? magnitude(peak) : peak,
                        kEffort);
        }
    }
}

template <class Named>
struct BlockWriter {
    static constexpr const BlockFormat& kFormat = Named::kFormat;
    using Output = Blocks<kFormat.bytes>;

    // Rounds the tile's values under its scales.
    [[gnu::noinline]] static void write(Tile& tile, Output out) {
        using Round = Rounding<Named>;
        for (int g = 0; g < kGroups; g++) {
            const Pair line = Round::line(tile.unit, {tile.scales[g], tile.offsets[g]});
            const int first = g * kFormat.group;
            encode_group(tile.values + first, kFormat.group, Round::grid(), Round::place(line),
                         tile.codes + first / 4);
        }
        put_codes(out, tile.codes);
        put_scales(tile, out);
    }

private:
    static constexpr SplitField kCodes = kFormat.codes, kFactors = kFormat.factors;
    static constexpr int kGroups = kFormat.groups();
    static constexpr bool kHasMinimum = kFormat.minimum.present();

    static void put_scales(const Tile& tile, Output out) {
        if constexpr (kFormat.has_exponent()) {
            out.template put<1>(kFormat.scale.offset, shr(bits(tile.scales[0]), 23));
        } else if constexpr (kFormat.has_fp8_scales()) {
            U32 word = splat_bits(0);
            for (int g = 0; g < kGroups; g++)
                word = bit_or(word, shl(Fp8Scales::code(tile.scales[g]), 8 * g));
            out.put(kFormat.scale.offset, word);
        } else if constexpr (kFormat.has_factors()) {
            U32 factors[2 * kGroups / 4];
            const auto encode = [](const F32* multipliers, U32* words) {
                encode_group(multipliers, kGroups, range_of(kFactors), Scaling{splat(1)}, words);
            };
            encode(tile.scales, factors);
            out.put_half(kFormat.scale.offset, tile.unit.scale);
            if constexpr (kHasMinimum) {
                encode(tile.offsets, factors + kGroups / 4);
                out.put_half(kFormat.minimum.offset, sub(zero(), tile.unit.offset));
            }
            put_factors(out, factors);
        } else {
            out.put_half(kFormat.scale.offset, tile.scales[0]);
            if constexpr (kHasMinimum) out.put_half(kFormat.minimum.offset, tile.offsets[0]);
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
        if constexpr (kFormat.has_trits()) {
            for (const TritField& field : kFormat.trits) {
                out.put_trits(field.offset, field.bytes / 4, field.digits, codes);
                codes += field.count() / 4;
            }
        } else if constexpr (kLow.run == 1) {
            constexpr int kInWord = 32 / kLow.width;
            for (int w = 0; w < kLow.count / kInWord; w++) {
                out.template put_adjacent<kInWord, kLow.width>(kLow.offset + 4 * w,
                                                               codes + w * kInWord / 4);
            }
        } else if constexpr (kCodes.is_signed()) {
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
