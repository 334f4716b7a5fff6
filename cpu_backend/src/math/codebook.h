// Blocks whose values come from a codebook, taken apart: one at a time, or one in each lane.
#pragma once

#include "formats/block_format.h"

namespace gg {
namespace {

// The signs of eight values, each at bit 0 of its nibble. A Word is a uint32_t or a vector of them.
template <unsigned kWidth, class Word>
constexpr Word spread_signs(Word stored) {
    constexpr uint32_t kEachNibble = 0x11111111, kLast = 1U << 28;
    if constexpr (kWidth == 1) return (0 - stored) & kEachNibble;
    // Copy i lies 7 * i bits up, which takes its bits i and i + 4 to byte i. The factor's top
    // bits do nothing but keep compilers from making four instructions of the product.
    const Word seven = (stored & 127) * 0xA0204081 & kEachNibble;
    return seven | ((kWidth == 8 ? stored << 21 : seven * kEachNibble) & kLast);
}

// A Source has a type Word, and word(at) gives the four bytes at an offset in the block.
template <class Named, class Source>
struct CodebookFields {
    using Word = typename Source::Word;
    static constexpr const Codebook& kBook = Named::kFormat.codebook;
    static constexpr unsigned kFirstWord = Named::kFormat.scale.bytes();

    Source source;

    static constexpr unsigned kGroupEntries = Named::kFormat.group / kBook.entry_values;

    Word index(unsigned group, unsigned i) const {
        const Word low = number(kBook.low, group, i);
        if constexpr (kBook.high.width == 0) return low;
        return low | number(kBook.high, group, i) << 8;
    }

    // Those of the group's values from 8 * i on, for spread_signs.
    Word signs(unsigned group, unsigned i) const { return number(kBook.signs, group, i); }

    // The nibbles of the same values, given entry(j) for each of the group's indices.
    template <class Entry>
    static Word magnitudes(unsigned i, Entry entry) {
        if constexpr (kBook.entry_values == 8) return entry(i);
        return entry(2 * i) | entry(2 * i + 1) << 4;
    }

    Word odd_factor(unsigned group) const { return number(kBook.factors, group, 0) << 1 | 1; }

    // The bits of a scale that lies in the factors' gaps.
    Word scattered_scale() const {
        const Word low = source.word(kBook.factors.first / 8);
        const Word high = source.word(kBook.factors.first / 8 + 4);
        return (low >> 12 & 0xF) | (low >> 24 & 0xF0) | (high >> 4 & 0xF00) | (high >> 16 & 0xF000);
    }

    // None lies in two words. Only the first shift depends on the group, and only if several groups
    // share a word.
    Word number(GroupField field, unsigned group, unsigned i) const {
        const unsigned first = field.first - 8 * kFirstWord;
        unsigned at = first + i * field.step;
        Word word;
        if (field.stride % 32 == 0) {
            word = source.word(kFirstWord + group * field.stride / 8 + at / 32 * 4);
        } else {
            const unsigned start = group * field.stride + group / 4 * field.gap;
            word = source.word(kFirstWord + (at / 32 + start / 32) * 4) >> start % 32;
        }
        at %= 32;
        return word >> at & ((1U << field.width) - 1);
    }
};

}  // namespace
}  // namespace gg
