// Blocks that lie in a row, taken apart.
//
// unpack(block, parts) gives a signed byte, its level, for each value, and a scale for each group
// of kGroup values; with kHasMinimum, a minimum too. Value i is then
//
//     scales[i / kGroup] * levels[i] + minimums[i / kGroup]
//
// and only the last operation can round.
#pragma once

#include "formats/list.h"
#include "math/codebook.h"
#include "math/formats.h"
#include "simd/bytes.h"

namespace gg {
namespace {

// A block with factors may write all kMostGroups scales and minimums, though it has fewer.
struct BlockParts {
    char* levels;
    float* scales;
    float* minimums;
};

template <class T>
T little_endian(const char* p) {
    char bytes[sizeof(T)];
    constexpr bool kSwap = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
    if constexpr (!kSwap) return read<T>(p);
    for (size_t i = 0; i < sizeof(T); i++) bytes[i] = p[sizeof(T) - 1 - i];
    return read<T>(bytes);
}

inline float f16_at(const char* p) {
    const auto code = little_endian<uint16_t>(p);
    return Float16::load_one(reinterpret_cast<const char*>(&code));
}

// Sixteen small integers in the order of memory, worked on a word at a time.
using Factors = uint32_t __attribute__((vector_size(16)));

// dst[i] = d * (factor i - zero)
inline void write_multiples(float* dst, float d, Factors factors, int8_t zero) {
    using Signed = int8_t __attribute__((vector_size(16)));
    const Signed centred = reinterpret_cast<Signed>(factors) - zero;
    const auto store = [&](int64_t i, auto extent) {
        const U32 factor = load8_signed(reinterpret_cast<const char*>(&centred) + i, extent);
        Float32::store(reinterpret_cast<char*>(dst + i), mul(splat(d), to_float(factor)), extent);
    };
    int64_t i = 0;
    for (; i + lanes() <= kMostGroups; i += lanes()) store(i, Whole{});
    if (i < kMostGroups) store(i, First{kMostGroups - i});
}

// Four numbers that follow each other in a field of 2 or 4 bits, each in a byte of its own.
inline uint32_t spread_four(const char* b, BitField field, int first) {
    const char* p = b + field.byte(first);
    uint32_t v = field.width == 4 ? little_endian<uint16_t>(p) : read<uint8_t>(p);
    v = (v | v << (16 - 2 * field.width)) & ((1U << 2 * field.width) - 1) * 0x00010001;
    v = (v | v << (8 - field.width)) & ((1U << field.width) - 1) * kEachByte;
    return little_endian<uint32_t>(reinterpret_cast<const char*>(&v));
}

// The vector of a field's numbers from i on, moved to bit `to`.
inline Bytes code_bits(const char* b, BitField field, unsigned i, int to) {
    const unsigned at = i % 32;
    const char* run = b + field.byte(i - at);
    if (field.run == 1) return spread_bits(run, at, 1 << to);
    if (field.run == 16) return split_nibbles(run, at);
    return bit_field(read<Bytes>(run + at), field.bit(i), field.width, to);
}

// The same for runs of under 16 bytes, in a field of a multiple of 16.
template <int kWidth, int kRun>
Bytes short_run_bits(const char* field, unsigned i) {
    struct Pattern {
        uint8_t bytes[kByteLanes], masks[kByteLanes];
    };
    static constexpr BitField kField = {0, kByteLanes, kWidth, kRun};
    static constexpr Pattern kPattern = [] {
        Pattern pattern = {};
        for (unsigned lane = 0; lane < kByteLanes; lane++) {
            pattern.bytes[lane] = kField.byte(lane);
            pattern.masks[lane] = ((1 << kWidth) - 1) << kField.bit(lane);
        }
        return pattern;
    }();
    const uint8_t skipped = kField.byte(i) % 16;
    const auto* window = reinterpret_cast<const int8_t*>(field + kField.byte(i) - skipped);
    Bytes v = look_up(window, read<Bytes>(kPattern.bytes) + skipped) & read<Bytes>(kPattern.masks);
    for (int half = 4; half >= kWidth; half /= 2)
        v = bit_field(v, 0, half) | bit_field(v, half, half);
    return v;
}

// What `make` gives for each byte.
template <class Value>
struct ByteTable {
    Value values[256] = {};

    template <class Make>
    constexpr explicit ByteTable(Make make) {
        for (uint32_t byte = 0; byte < 256; byte++) values[byte] = make(byte);
    }
};

constexpr ByteTable<float> kFp8Scales([](uint32_t byte) {
    const uint32_t code = byte == 0x7F ? 0 : byte & 0x7F;
    return static_cast<float>(code < 8 ? code : (8 + code % 8) << (code / 8 - 1)) / 1024;
});

// CodebookFields' source for one block.
struct BlockWords {
    using Word = uint32_t;
    const char* block;

    Word word(unsigned at) const { return little_endian<Word>(block + at); }
};

template <unsigned kWidth>
constexpr ByteTable<uint32_t> kSpreadSigns(spread_signs<kWidth, uint32_t>);

template <class Named>
struct RowBlock {
    static constexpr const BlockFormat& kFormat = Named::kFormat;
    static constexpr int64_t kValues = kFormat.values;
    static constexpr int64_t kBytes = kFormat.bytes;
    static constexpr int64_t kGroup = kFormat.kernel_group();
    static constexpr bool kHasMinimum = kFormat.minimum.present();
    // Its codes are levels already, and can be read where they lie.
    static constexpr bool kStoresLevels = kFormat.codes.is_signed();
    static constexpr int64_t kCodesAt = kFormat.codes.offset();

    static void unpack(const char* b, BlockParts parts) {
        if constexpr (kFormat.has_codebook()) {
            unpack_entries(b, parts);
        } else {
            unpack_scales(b, parts);
            unpack_levels(b, parts.levels);
        }
    }

private:
    static void unpack_scales(const char* b, BlockParts parts) {
        if constexpr (kFormat.has_factors()) {
            constexpr int8_t kZero = kFormat.factors.zero;
            write_multiples(parts.scales, scale(b), factors<0>(b), kZero);
            if constexpr (kHasMinimum) {
                write_multiples(parts.minimums, -minimum(b), factors<kFormat.groups()>(b), kZero);
            }
        } else if constexpr (kFormat.has_fp8_scales()) {
            for (int group = 0; group < kFormat.groups(); group++) {
                parts.scales[group] =
                    kFp8Scales.values[read<uint8_t>(b + kFormat.scale.offset + group)];
            }
        } else {
            const float only = scale(b);
            for (int group = 0; group < kValues / kGroup; group++) parts.scales[group] = only;
            if constexpr (kHasMinimum) *parts.minimums = minimum(b);
        }
    }

    static void unpack_levels(const char* b, char* __restrict levels) {
        if constexpr (kFormat.has_trits()) {
            unpack_trits<0>(b, levels);
        } else {
            constexpr SplitField kCodes = kFormat.codes;
#pragma GCC unroll 16
            for (unsigned i = 0; i < kValues; i += kByteLanes) {
                Bytes codes = low_bits(b, i);
                if constexpr (kCodes.high.present())
                    codes |= code_bits(b, kCodes.high, i, kCodes.low.width);
                if constexpr (kFormat.has_table) codes = look_up(kFormat.table, codes);
                write<Bytes>(levels + i, codes - uint8_t{kCodes.zero});
            }
        }
    }

    static Bytes low_bits(const char* b, unsigned i) {
        constexpr BitField kLow = kFormat.codes.low;
        if constexpr (kLow.run < 16 && kLow.width > 1) {
            return short_run_bits<kLow.width, kLow.run>(b + kLow.offset, i);
        }
        return code_bits(b, kLow, i, 0);
    }

    template <int kIndex>
    static void unpack_trits(const char* b, char* __restrict levels) {
        constexpr TritField kField = kFormat.trits[kIndex];
        using Fractions = uint8_t __attribute__((vector_size(16)));
        constexpr int kLanes = kField.bytes < 16 ? kField.bytes : 16;
        for (int at = 0; at < kField.bytes; at += kLanes) {
            Fractions fractions = {};
            memcpy(&fractions, b + kField.offset + at, kLanes);
#pragma GCC unroll 5
            for (int digit = 0; digit < kField.digits; digit++, fractions *= 3) {
                const auto found = (fractions < 86) - (fractions > 170);
                memcpy(levels + int64_t{digit} * kField.bytes + at, &found, kLanes);
            }
        }
        if constexpr (kIndex < 2) unpack_trits<kIndex + 1>(b, levels + kField.count());
    }

    // Too long to be repeated in every caller.
    GG_KERNEL static void unpack_entries(const char* b, BlockParts parts) {
        constexpr const Codebook& kBook = kFormat.codebook;
        const CodebookFields<Named, BlockWords> fields = {{b}};
        char nibbles[kValues / 2];
        // Shifted into words: Bochs gets AVX-512's insertion of a byte from memory wrong.
        uint64_t factors[2] = {};
#pragma GCC unroll 16
        for (unsigned group = 0; group < kValues / kGroup; group++) {
            factors[group / 8] |= uint64_t{fields.odd_factor(group)} << group % 8 * 8;
#pragma GCC unroll 4
            for (unsigned i = 0; i < kGroup / 8; i++) {
                const auto entry = [&](unsigned j) {
                    return kBook.entries[fields.index(group, j)];
                };
                const uint32_t codes =
                    fields.magnitudes(i, entry) |
                    kSpreadSigns<kBook.signs.width>.values[fields.signs(group, i)];
                write(nibbles + group * kGroup / 2 + 4 * i,
                      little_endian<uint32_t>(reinterpret_cast<const char*>(&codes)));
            }
        }
        __asm__("" : "+m"(nibbles));  // inserting them into vectors costs more
        for (unsigned i = 0; i < kValues; i += kByteLanes) {
            write<Bytes>(parts.levels + i,
                         look_up(kFormat.table, short_run_bits<4, 4>(nibbles, i)));
        }
        for (uint64_t& word : factors)
            word = little_endian<uint64_t>(reinterpret_cast<char*>(&word));
        write_multiples(parts.scales, scale(b) * kBook.unit, read<Factors>(factors), 0);
    }

    static float scale(const char* b) {
        if constexpr (!kFormat.scale.present()) {
            const uint16_t code = CodebookFields<Named, BlockWords>{{b}}.scattered_scale();
            return Float16::load_one(reinterpret_cast<const char*>(&code));
        }
        if constexpr (!kFormat.has_exponent()) return f16_at(b + kFormat.scale.offset);
        const uint32_t exponent = read<uint8_t>(b + kFormat.scale.offset);
        const uint32_t power = exponent < 2 ? 0x00200000U << exponent : (exponent - 1) << 23;
        return read<float>(&power);
    }
    static float minimum(const char* b) { return f16_at(b + kFormat.minimum.offset); }

    template <int kFirst>
    static uint32_t four_factors(const char* b) {
        constexpr SplitField kFields = kFormat.factors;
        if constexpr (kFields.low.run == 1) {
            return spread_four(b, kFields.low, kFirst) | spread_four(b, kFields.high, kFirst)
                                                             << kFields.low.width;
        }
        const auto get = [=](BitPiece piece) {
            return (read<uint32_t>(b + piece.at) >> piece.from & piece.mask()) << piece.to;
        };
        return get(kFormat.four_factors[kFirst / 4][0]) | get(kFormat.four_factors[kFirst / 4][1]);
    }

    // Each group's factor, from this one on.
    template <int kFirst>
    static Factors factors(const char* b) {
        if constexpr (kFormat.factors.low.run == sizeof(Factors)) {
            constexpr BitPiece kPiece = kFormat.four_factors[kFirst / 4][0];
            return read<Factors>(b + kPiece.at) >> kPiece.from & kPiece.mask();
        } else if constexpr (kFormat.groups() == kMostGroups) {
            return Factors{four_factors<kFirst>(b), four_factors<kFirst + 4>(b),
                           four_factors<kFirst + 8>(b), four_factors<kFirst + 12>(b)};
        } else {
            return Factors{four_factors<kFirst>(b), four_factors<kFirst + 4>(b), 0, 0};
        }
    }
};

// Calls visit(type, its RowBlock) for each block format, to fill a table.
template <class Visit>
constexpr void for_each_block_type(Visit visit) {
    for_each_block_format(
        [&](gg_type type, auto named) { visit(type, RowBlock<decltype(named)>{}); });
}

}  // namespace
}  // namespace gg
