#include "ops/packing/panel_layout.h"

#include <cstring>

#include "array/rows.h"
#include "formats/list.h"
#include "kernels/packed/odd_codes.h"
#include "kernels/packed/table.h"

namespace gg {
namespace {

constexpr bool kBigEndian = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;

// Each kind of field turns a row's bytes into a panel's, and back.

template <class Integer>
struct Native {
    using Stored = Integer;
    static Stored in(Stored field) { return field; }
    static Stored out(Stored field) { return field; }
};

// Its own inverse. The first of the two parts of kBits bits goes to the low ones.
template <class Integer, int kBits>
struct FirstLowest {
    using Stored = Integer;
    static Stored in(Stored field) {
        if constexpr (!kBigEndian) return field;
        if constexpr (size_t{2} * kBits < 8 * sizeof field) return __builtin_bswap32(field);
        return static_cast<Stored>(field << kBits | field >> kBits);
    }
    static Stored out(Stored field) { return in(field); }
};

using Half = FirstLowest<uint16_t, 8>;
using Quad = FirstLowest<uint32_t, 8>;
using Pair = FirstLowest<uint32_t, 16>;

// Exchanges bits kLow and kHigh of each bit's position.
template <int kLow, int kHigh>
uint32_t exchange(uint32_t bits) {
    constexpr uint32_t kSet[] = {0xAAAAAAAA, 0xCCCCCCCC, 0xF0F0F0F0, 0xFF00FF00, 0xFFFF0000};
    constexpr int kDistance = (1 << kHigh) - (1 << kLow);
    const uint32_t differing = (bits ^ bits >> kDistance) & kSet[kLow] & ~kSet[kHigh];
    return bits ^ differing ^ differing << kDistance;
}

// A word of adjacent numbers of 1 or 2 bits. Number 4 * quad + i becomes number `quad` of byte i.
template <int kWidth>
struct Dealt {
    using Stored = uint32_t;

    static Stored in(Stored field) {
        field = Quad::in(field);
        if constexpr (kWidth == 1) field = exchange<0, 2>(exchange<0, 1>(field));
        return exchange<2, 4>(exchange<1, 3>(field));
    }
    static Stored out(Stored field) {
        field = exchange<1, 3>(exchange<2, 4>(field));
        if constexpr (kWidth == 1) field = exchange<0, 1>(exchange<0, 2>(field));
        return Quad::out(field);
    }
};

// Four bytes of signs for a codebook's values. Byte i goes to bit i of those values' nibbles.
struct Signs {
    using Stored = uint32_t;

    static Stored in(Stored field) { return exchange<1, 4>(exchange<0, 3>(Quad::in(field))); }
    static Stored out(Stored field) { return Quad::out(exchange<1, 4>(exchange<0, 3>(field))); }
};

template <class Convert>
void move_field(const char* src, int64_t src_step, char* dst, int64_t dst_step, int64_t rows,
                Convert convert) {
    decltype(convert(0)) field = 0;
    for (int64_t row = 0; row < rows; row++) {
        memcpy(&field, src + row * src_step, sizeof field);
        field = convert(field);
        memcpy(dst + row * dst_step, &field, sizeof field);
    }
}

// Where a quad of codes has its bits in one of a block's fields, once that is interleaved.
constexpr BitPiece piece_of(BitField field, unsigned quad, unsigned to) {
    field = in_panel(field);
    return {field.byte(4 * quad), field.bit(4 * quad), static_cast<unsigned>(field.width), to};
}

// A word of each of four rows.
using Words [[gnu::vector_size(16)]] = uint32_t;

// Turns a block's codes from their two fields into OddCodes, or back.
template <class Named, bool kToPanel>
[[gnu::flatten]] void rearrange(char* block, Range lanes) {
    static constexpr SplitField kCodes = Named::kFormat.codes;
    static constexpr OddCodes kOdd = odd_codes(kCodes.bits());
    constexpr unsigned kQuads = kCodes.low.count / 4;
    const auto piece = [](bool in_panel, unsigned quad, unsigned i) {
        if (in_panel) {
            BitPiece found = kOdd.pieces[quad % OddCodes::kQuads][i];
            found.at += kCodes.offset() + quad / OddCodes::kQuads * 4 * kCodes.bits();
            return found;
        }
        if (i == 1) return piece_of(kCodes.high, quad, kCodes.low.width);
        return i == 0 ? piece_of(kCodes.low, quad, 0) : BitPiece{kCodes.offset(), 0, 0, 0};
    };

    const int64_t end = lanes.end();
#pragma GCC unroll 1
    for (int64_t row = lanes.first / 4 * 4; row < end; row += 4) {
        const auto address = [&](int64_t at) { return block + at * kPanelRows + 4 * row; };
        Words after[kCodes.bytes() / 4] = {};
        // Unrolled so that shifts are constants.
#pragma GCC unroll 64
        for (unsigned quad = 0; quad < kQuads; quad++) {
            Words codes = {};
            for (unsigned i = 0; i < OddCodes::kMostPieces; i++) {
                const BitPiece old = piece(!kToPanel, quad, i);
                Words before;
                memcpy(&before, address(old.at), sizeof before);
                codes |= (before >> old.from & old.mask()) << old.to;
            }
            for (unsigned i = 0; i < OddCodes::kMostPieces; i++) {
                const BitPiece next = piece(kToPanel, quad, i);
                after[(next.at - kCodes.offset()) / 4] |= (codes >> next.to & next.mask())
                                                          << next.from;
            }
        }
        for (int64_t at = 0; at < kCodes.bytes(); at += 4) {
            memcpy(address(kCodes.offset() + at), &after[at / 4], sizeof(Words));
        }
    }
}

}  // namespace

PanelLayout::PanelLayout(gg_type type) : type_(type), unit_bytes_(gg_type_block_bytes(type)) {
    with_block_format(type, [&](auto named) {
        using Named = decltype(named);
        constexpr const BlockFormat& kFormat = Named::kFormat;
        constexpr SplitField kCodes = kFormat.codes;
        end_of_words_ = kFormat.bytes;
        for (const BitField field : {kFormat.scale, kFormat.minimum, kFormat.factors.high}) {
            if (field.bytes() >= 4) continue;
            2 * field.offset < kFormat.bytes ? first_word_ += field.bytes()
                                             : end_of_words_ -= field.bytes();
        }
        for (const BitField field : {kCodes.low, kCodes.high}) {
            if (field.run != 1) continue;
            moved_ = {field.offset, field.bytes()};
            move_ = field.width == 1 ? BitMove::kDealBits : BitMove::kDealPairs;
        }
        if constexpr (kFormat.codebook.signs.width == 8) {
            moved_ = {kFormat.codebook.signs.first / 8, kFormat.values / 8};
            move_ = BitMove::kSigns;
        }
        if constexpr (kCodes.high.present()) {
            to_panel_ = rearrange<Named, true>;
            from_panel_ = rearrange<Named, false>;
        }
    });
}

int64_t PanelLayout::panel_bytes(int64_t k) const {
    return round_up(k, kPlainBlock) / gg_type_block_values(type_) * unit_bytes_ * kPanelRows;
}

// Calls move(kind, offset in the row).
template <class Move>
void PanelLayout::for_each_field(int64_t bytes, Move move) const {
    const auto run = [&](auto kind, int64_t begin, int64_t end) {
        for (int64_t at = begin; at < end; at += sizeof kind.in(0)) move(kind, at);
    };
    if (type_ == GG_TYPE_F32) return run(Native<uint32_t>{}, 0, bytes);
    if (type_ == GG_TYPE_F16) return run(Native<uint16_t>{}, 0, bytes);
    if (type_ == GG_TYPE_BF16) return run(Pair{}, 0, bytes);
    if (unit_bytes_ == 1) return run(Native<uint8_t>{}, 0, bytes);

    for (int64_t unit = 0; unit < bytes; unit += unit_bytes_) {
        const int64_t words = unit + first_word_;
        first_word_ == 1 ? move(Native<uint8_t>{}, unit) : run(Half{}, unit, words);
        const int64_t moved = std::max(words, unit + moved_.first), others = moved + moved_.count;
        run(Quad{}, words, moved);
        if (move_ == BitMove::kDealBits) run(Dealt<1>{}, moved, others);
        if (move_ == BitMove::kDealPairs) run(Dealt<2>{}, moved, others);
        if (move_ == BitMove::kSigns) run(Signs{}, moved, others);
        run(Quad{}, others, unit + end_of_words_);
        run(Half{}, unit + end_of_words_, unit + unit_bytes_);
    }
}

void PanelLayout::interleave(const char* rows, int64_t stride, int64_t bytes, char* panel) const {
    for_each_field(bytes, [=](auto kind, int64_t at) {
        using Kind = decltype(kind);
        using Stored = typename Kind::Stored;
        move_field(rows + at, stride, panel + at * kPanelRows, sizeof(Stored), kPanelRows,
                   [](Stored field) { return Kind::in(field); });
    });
    for (int64_t at = 0; to_panel_ != nullptr && at < bytes; at += unit_bytes_) {
        to_panel_(panel + at * kPanelRows, {0, kPanelRows});
    }
}

void PanelLayout::separate(const char* panel, Range lanes, int64_t bytes, char* rows,
                           int64_t stride) const {
    if (from_panel_ == nullptr) return separate_fields(panel, lanes, bytes, rows, stride);
    for (int64_t at = 0; at < bytes; at += unit_bytes_) {
        char block[kLargestBlockBytes * kPanelRows];
        memcpy(block, panel + at * kPanelRows, unit_bytes_ * kPanelRows);
        from_panel_(block, lanes);
        separate_fields(block, lanes, unit_bytes_, rows + at, stride);
    }
}

void PanelLayout::separate_fields(const char* panel, Range lanes, int64_t bytes, char* rows,
                                  int64_t stride) const {
    for_each_field(bytes, [=](auto kind, int64_t at) {
        using Kind = decltype(kind);
        using Stored = typename Kind::Stored;
        move_field(panel + at * kPanelRows + lanes.first * sizeof(Stored), sizeof(Stored),
                   rows + at, stride, lanes.count, [](Stored field) { return Kind::out(field); });
    });
}

}  // namespace gg
