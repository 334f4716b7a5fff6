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
    static constexpr unsigned kGroups = kFormat.groups();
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
        if constexpr (kIndicesAreBytes) return;
#pragma GCC unroll 2
        for (unsigned group = 0; group < kGroups; group++) {
            unrolled<Book::kGroupEntries / 2>([&](int pair) {
                const Words32 first = book_.index(group, 2 * pair);
                write(indices_[group][pair], first | book_.index(group, 2 * pair + 1) << 16);
            });
        }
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

    static F32 scale(Fields b, unsigned group) {
        const F32 odd = to_float(same_bits<U32>(Book{{b}}.odd_factor(group)));
        return mul(mul(block_scale(b), splat(kBook.unit)), odd);
    }

private:
    static F32 block_scale(Fields b) {
        if constexpr (kFormat.scale.present()) return b.f16(kFormat.scale.offset);
        char halves[2 * lanes()];
        store16(halves, same_bits<U32>(Book{{b}}.scattered_scale()), Whole{});
        return Float16::load(halves, Whole{});
    }

    Words32 signs(unsigned group, unsigned i) const {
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
                kBook.low.first / 8 + int64_t{group} * kBook.low.stride / 8 + i / 4 * 4;
            return part_of<uint8_t>(book_.source.block.at(at, 4) + 4 * lane, i % 4);
        }
        return part_of<uint16_t>(&indices_[group][i / 2][lane], i % 2);
    }

    Book book_;
    // Two to a word.
    alignas(kVectorBytes)
        uint32_t indices_[kIndicesAreBytes ? 1 : kGroups][Book::kGroupEntries / 2][lanes()];
};

}  // namespace
}  // namespace gg
