#include "ops/packing/panel_layout.h"

#include <cstring>

#include "array/rows.h"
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

// The fifth bits of 32 codes. Bit 4 * quad + i moves to 8 * i + quad, beside its code's other bits.
struct FifthBits {
    using Stored = uint32_t;

    // Exchanges bits kLow and kHigh of each bit's position.
    template <int kLow, int kHigh>
    static Stored exchange(Stored bits) {
        constexpr Stored kSet[] = {0xAAAAAAAA, 0xCCCCCCCC, 0xF0F0F0F0, 0xFF00FF00, 0xFFFF0000};
        constexpr int kDistance = (1 << kHigh) - (1 << kLow);
        const Stored differing = (bits ^ bits >> kDistance) & kSet[kLow] & ~kSet[kHigh];
        return bits ^ differing ^ differing << kDistance;
    }
    static Stored in(Stored field) {
        return exchange<2, 4>(exchange<1, 3>(exchange<0, 2>(exchange<0, 1>(Quad::in(field)))));
    }
    static Stored out(Stored field) {
        return Quad::out(exchange<0, 1>(exchange<0, 2>(exchange<1, 3>(exchange<2, 4>(field)))));
    }
};

template <class Convert>
void move_field(const char* src, int64_t src_step, char* dst, int64_t dst_step, Convert convert) {
    decltype(convert(0)) field = 0;
    for (int64_t row = 0; row < kPanelRows; row++) {
        memcpy(&field, src + row * src_step, sizeof field);
        field = convert(field);
        memcpy(dst + row * dst_step, &field, sizeof field);
    }
}

// The low or the high bits of a block's codes, from a word on. They fill the low bits of `run`
// words' bytes, then their next bits, and so on, before they move to the next run.
struct Plane {
    unsigned word, width, run;

    constexpr CodePiece piece(unsigned quad, unsigned to) const {
        const unsigned per_run = run * 8 / width;
        return {word + quad / per_run * run + quad % run, quad % per_run / run * width, width, to};
    }
};

// A word of each of four rows.
using Words [[gnu::vector_size(16)]] = uint32_t;

// Turns a block's codes, which begin at byte kOffset, from two planes into OddCodes or back.
template <int64_t kOffset, unsigned kQuads, const Plane& kLow, const Plane& kHigh, bool kToPanel>
[[gnu::flatten]] void rearrange(char* block) {
    constexpr unsigned kBits = kLow.width + kHigh.width;
    constexpr int64_t kWords = kQuads * kBits / 8;
    static constexpr OddCodes kOdd = odd_codes(kBits);
    const auto piece = [](bool in_panel, unsigned quad, unsigned i) {
        if (!in_panel)
            return i == 0   ? kLow.piece(quad, 0)
                   : i == 1 ? kHigh.piece(quad, kLow.width)
                            : CodePiece{};
        CodePiece found = kOdd.pieces[quad % OddCodes::kQuads][i];
        found.word += quad / OddCodes::kQuads * kBits;
        return found;
    };
    const auto mask = [](unsigned width) { return ((1U << width) - 1) * 0x01010101; };

#pragma GCC unroll 1
    for (int64_t row = 0; row < kPanelRows; row += 4) {
        const auto at = [&](int64_t word) {
            return block + (kOffset + 4 * word) * kPanelRows + 4 * row;
        };
        Words after[kWords] = {};
        // Unrolled so that shifts are constants.
#pragma GCC unroll 64
        for (unsigned quad = 0; quad < kQuads; quad++) {
            Words codes = {};
            for (unsigned i = 0; i < OddCodes::kMostPieces; i++) {
                const auto [word, from, width, to] = piece(!kToPanel, quad, i);
                Words before;
                memcpy(&before, at(word), sizeof before);
                codes |= (before >> from & mask(width)) << to;
            }
            for (unsigned i = 0; i < OddCodes::kMostPieces; i++) {
                const auto [word, from, width, to] = piece(kToPanel, quad, i);
                after[word] |= (codes >> to & mask(width)) << from;
            }
        }
        for (int64_t word = 0; word < kWords; word++) memcpy(at(word), &after[word], sizeof(Words));
    }
}

constexpr Plane kLow5 = {1, 4, 4}, kHigh5 = {0, 1, 1};
constexpr Plane kLow3K = {8, 2, 8}, kLow5K = {8, 4, 8}, kHighK = {0, 1, 8};
constexpr Plane kLow6K = {0, 4, 16}, kHigh6K = {32, 2, 8};
constexpr int64_t kLargestOddBlock = 210;

// Null if the type's codes stay as they are.
template <bool kToPanel>
auto* rearrangement_of(gg_type type) {
    void (*found)(char* block) = nullptr;
    if (type == GG_TYPE_Q5_0) found = rearrange<2, 8, kLow5, kHigh5, kToPanel>;
    if (type == GG_TYPE_Q5_1) found = rearrange<4, 8, kLow5, kHigh5, kToPanel>;
    if (type == GG_TYPE_Q3_K) found = rearrange<0, 64, kLow3K, kHighK, kToPanel>;
    if (type == GG_TYPE_Q5_K) found = rearrange<16, 64, kLow5K, kHighK, kToPanel>;
    if (type == GG_TYPE_Q6_K) found = rearrange<0, 64, kLow6K, kHigh6K, kToPanel>;
    return found;
}

}  // namespace

PanelLayout::PanelLayout(gg_type type)
    : type_(type), unit_bytes_(gg_type_block_bytes(type)), end_of_words_(unit_bytes_) {
    switch (type) {
        case GG_TYPE_Q2_K:
            end_of_words_ -= 4;
            break;
        case GG_TYPE_Q3_K:
        case GG_TYPE_Q6_K:
            end_of_words_ -= 2;
            break;
        case GG_TYPE_Q4_1:
        case GG_TYPE_Q5_1:
        case GG_TYPE_Q4_K:
        case GG_TYPE_Q5_K:
        case GG_TYPE_IQ4_XS:
            first_word_ = 4;
            break;
        default:
            first_word_ = unit_bytes_ % 4;
    }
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

    const bool five_bits = type_ == GG_TYPE_Q5_0 || type_ == GG_TYPE_Q5_1;
    for (int64_t unit = 0; unit < bytes; unit += unit_bytes_) {
        const int64_t words = unit + first_word_;
        first_word_ == 1 ? move(Native<uint8_t>{}, unit) : run(Half{}, unit, words);
        if (five_bits) move(FifthBits{}, words);
        run(Quad{}, words + (five_bits ? 4 : 0), unit + end_of_words_);
        run(Half{}, unit + end_of_words_, unit + unit_bytes_);
    }
}

void PanelLayout::interleave(const char* rows, int64_t stride, int64_t bytes, char* panel) const {
    for_each_field(bytes, [=](auto kind, int64_t at) {
        using Kind = decltype(kind);
        using Stored = typename Kind::Stored;
        move_field(rows + at, stride, panel + at * kPanelRows, sizeof(Stored),
                   [](Stored field) { return Kind::in(field); });
    });
    if (const auto rearrangement = rearrangement_of<true>(type_)) {
        for (int64_t at = 0; at < bytes; at += unit_bytes_) rearrangement(panel + at * kPanelRows);
    }
}

void PanelLayout::separate(const char* panel, int64_t bytes, char* rows, int64_t stride) const {
    const auto rearrangement = rearrangement_of<false>(type_);
    if (rearrangement == nullptr) return separate_fields(panel, bytes, rows, stride);
    for (int64_t at = 0; at < bytes; at += unit_bytes_) {
        char block[kLargestOddBlock * kPanelRows];
        memcpy(block, panel + at * kPanelRows, unit_bytes_ * kPanelRows);
        rearrangement(block);
        separate_fields(block, unit_bytes_, rows + at, stride);
    }
}

void PanelLayout::separate_fields(const char* panel, int64_t bytes, char* rows,
                                  int64_t stride) const {
    for_each_field(bytes, [=](auto kind, int64_t at) {
        using Kind = decltype(kind);
        using Stored = typename Kind::Stored;
        move_field(panel + at * kPanelRows, sizeof(Stored), rows + at, stride,
                   [](Stored field) { return Kind::out(field); });
    });
}

}  // namespace gg
