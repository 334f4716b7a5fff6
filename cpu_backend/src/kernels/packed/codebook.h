// Blocks with a row in each lane, whose values come from a codebook.
#pragma once

#include "kernels/packed/panels.h"
#include "math/codebook.h"

namespace gg {
namespace {

// CodebookFields' source for a vector's rows.
struct PanelWords {
    using Word = Words32;
    Fields block;

    Word word(unsigned at) const { return same_bits<Word>(block.word(at)); }
};

// PanelBlock's Codes. Every lane fetches its own entries, by indices that are put together for the
// whole block beforehand.
template <class Named, class Block>
class PanelEntries {
    using Book = CodebookFields<Named, PanelWords>;
    static constexpr const BlockFormat& kFormat = Named::kFormat;
    static constexpr const Codebook& kBook = kFormat.codebook;
    static constexpr unsigned kIndices = kFormat.values / kBook.entry_values;
    static constexpr bool kIndicesAreBytes = kBook.low.width + kBook.high.width == 8;

public:
    struct Group {
        U32 nibbles[kFormat.group / 8];

        U32 operator[](unsigned quad) const {
            return Block::look_up_codes(
                keep_bits(shr(nibbles[quad / 2], static_cast<int>(quad % 2 * 4)), 0x0F0F0F0F));
        }
    };

    void start(Fields b) {
        book_ = {{b}};
        unit_ = mul(block_scale(b), splat(kBook.unit));
        if constexpr (kIndicesAreBytes) return;
#pragma GCC unroll 8
        for (unsigned four = 0; four < kIndices / 4; four++) find_indices(four);
    }

    Group group(unsigned g) const {
        const auto entry = [&](unsigned i) {
            return gather_words(kBook.entries, [&](int lane) { return index(g, i, lane); });
        };
        Group codes;
        unrolled<kFormat.group / 8>([&](int i) {
            codes.nibbles[i] = same_bits<U32>(Book::magnitudes(i, entry) | signs(g, i));
        });
        return codes;
    }

    F32 scale(unsigned group) const {
        return mul(unit_, to_float(same_bits<U32>(book_.odd_factor(group))));
    }

private:
    static F32 block_scale(Fields b) {
        if constexpr (kFormat.scale.present()) return b.f16(kFormat.scale.offset);
        char halves[2 * lanes()];
        store16(halves, same_bits<U32>(Book{{b}}.scattered_scale()), Whole{});
        return Float16::load(halves, Whole{});
    }

    // Two to a word. With high bits, the first and the third of the four share one.
    void find_indices(unsigned four) {
        constexpr GroupField kLow = kBook.low, kHigh = kBook.high;
        constexpr uint32_t kEachHalf = 0x00010001;
        const auto word = [&](unsigned at) { return book_.source.word(kLow.first / 8 + at); };
        if constexpr (kHigh.width == 0) {
            static_assert(kIndicesAreBytes || kLow.step == 16);
            unrolled<2>([&](int i) {
                write(indices_[four][i],
                      word(8 * four + 4 * i) & ((1U << kLow.width) - 1) * kEachHalf);
            });
        } else {
            constexpr GroupField kFours = {kHigh.first, 4 * kHigh.step,
                                           kHigh.stride * 4 / Book::kGroupEntries};
            constexpr uint32_t kHighBits = ((1U << kHigh.width) - 1) * kEachHalf << 8;
            Words32 high = book_.number(kFours, four, 0);
            high |= high << (16 - 2 * kHigh.step);
            unrolled<2>([&](int i) {
                const Words32 low = word(4 * four) >> 8 * i & 255 * kEachHalf;
                write(indices_[four][i], low | (high << (8 - i * kHigh.step) & kHighBits));
            });
        }
    }

    Words32 signs(unsigned group, unsigned i) const {
        if constexpr (kBook.signs.width == 0) return Words32{};
        if constexpr (kBook.signs.width < 8) {
            return spread_signs<kBook.signs.width>(book_.signs(group, i));
        }
        // The panel has whole bytes of signs spread out already.
        const unsigned first = group * kFormat.group / 8;
        const Words32 word = book_.source.word(kBook.signs.first / 8 + first / 4 * 4);
        return word >> first % 4 >> i & 0x11111111;
    }

    // Part i of a word in the CPU's byte order, the lowest first.
    template <class Part>
    static Part part_of(const void* word, unsigned i) {
        if constexpr (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__) i = 4 / sizeof(Part) - 1 - i;
        return read<Part>(static_cast<const char*>(word) + i * sizeof(Part));
    }

    size_t index(unsigned group, unsigned i, int lane) const {
        if constexpr (kIndicesAreBytes) {
            const int64_t at =
                kBook.low.first / 8 + int64_t{group} * kBook.low.stride / 8 + int64_t{i} / 4 * 4;
            return part_of<uint8_t>(book_.source.block.at(at, 4) + int64_t{4} * lane, i % 4);
        }
        const unsigned n = group * Book::kGroupEntries + i, first = n % 4 / 2, second = n % 2;
        if constexpr (kBook.high.width == 0)
            return part_of<uint16_t>(&indices_[n / 4][first][lane], second);
        return part_of<uint16_t>(&indices_[n / 4][second][lane], first);
    }

    Book book_;
    F32 unit_;
    alignas(kVectorBytes) uint32_t indices_[kIndicesAreBytes ? 1 : kIndices / 4][2][lanes()];
};

}  // namespace
}  // namespace gg
