// Where a panel keeps the codes that it moves.
//
// ggml splits every code of 3, 5 or 6 bits in two, and joining the halves costs more than
// multiplying them. In a panel, 8 quads of n-bit codes fill n words. As many as fit lie whole in
// the words' bytes, from bit 0. The others are strung across the bits that are left at the top.
#pragma once

#include "formats/block_format.h"

namespace gg {
namespace {

// Numbers that ggml keeps next to each other are dealt out among their word's four bytes.
constexpr BitField in_panel(BitField field) {
    if (field.run == 1) field.run = 4;
    return field;
}

struct OddCodes {
    static constexpr unsigned kQuads = 8;
    static constexpr unsigned kMostPieces = 3;

    BitPiece pieces[kQuads][kMostPieces];
};

constexpr OddCodes odd_codes(unsigned bits) {
    OddCodes codes = {};
    const unsigned in_word = 8 / bits;
    const unsigned top = in_word * bits;
    unsigned quad = 0;
    for (; quad < in_word * bits; quad++) {
        codes.pieces[quad][0] = {4 * (quad / in_word), quad % in_word * bits, bits, 0};
    }
    for (unsigned word = 0, from = top; quad < OddCodes::kQuads; quad++) {
        for (unsigned to = 0, piece = 0; to < bits; piece++) {
            const unsigned width = bits - to < 8 - from ? bits - to : 8 - from;
            codes.pieces[quad][piece] = {4 * word, from, width, to};
            to += width;
            from += width;
            if (from == 8) word++, from = top;
        }
    }
    return codes;
}

}  // namespace
}  // namespace gg
