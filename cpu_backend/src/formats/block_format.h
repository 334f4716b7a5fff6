// What a block format is, as data. The decoders, the quantiser, the packed layout and the range of
// each follow from it. base/src/blocks.c, which shares none of this, says what is right.
//
// A block's values lie in groups, and a value is
//
//     scale * its group's factor * its level + minimum * its group's other factor
//
// where a format may have no factors and no minimum. A minimum with factors is subtracted.
#pragma once

#include "array/types.h"

namespace gg {
namespace {

constexpr uint32_t kEachByte = 0x01010101;

// `count` numbers of `width` bits. They fill the low bits of `run` bytes, then their next bits, and
// so on, before they move to the next run. Numbers of 8 bits are signed.
struct BitField {
    int offset = 0, count = 0, width = 0, run = 0;

    constexpr bool present() const { return width > 0; }
    constexpr int bytes() const { return count * width / 8; }
    // Where number i lies.
    constexpr unsigned byte(unsigned i) const { return offset + i / per_run() * run + i % run; }
    constexpr unsigned bit(unsigned i) const { return i % per_run() / run * width; }
    constexpr unsigned per_run() const { return run * 8 / width; }
};

// Numbers whose low and high bits may lie apart. Each stands for itself less `zero`.
struct SplitField {
    BitField low, high;
    int zero = 0;

    constexpr int bits() const { return low.width + high.width; }
    constexpr bool is_signed() const { return low.width == 8; }
    constexpr int lowest() const { return is_signed() ? -128 : -zero; }
    constexpr int highest() const { return lowest() + (1 << bits()) - 1; }
    constexpr int offset() const {
        return high.present() && high.offset < low.offset ? high.offset : low.offset;
    }
    constexpr int bytes() const { return low.bytes() + high.bytes(); }
};

// In each of the four bytes from `at` on, `width` bits from bit `from` are a number's bits from bit
// `to`. A piece that isn't needed has no width.
struct BitPiece {
    unsigned at, from, width, to;

    constexpr uint32_t mask() const { return ((1U << width) - 1) * kEachByte; }
};

// `digits` numbers from 0 to 2 in each of `bytes` bytes. A byte is a fraction of 256, and they are
// its digits in base 3. All the bytes' first digits come before their second ones.
struct TritField {
    int offset = 0, bytes = 0, digits = 0;

    constexpr int count() const { return bytes * digits; }
};

// Each group has some numbers of `width` bits. Its number i lies at the block's bit
// first + group * stride + i * step, and `gap` further for every four groups before it.
struct GroupField {
    unsigned first = 0, width = 0, stride = 0, step = 0, gap = 0;
};

// Codes that aren't stored, but are an entry's of formats/codebooks.h with a sign added to each.
struct Codebook {
    const uint32_t* entries = nullptr;
    unsigned entry_values = 0;
    float unit = 0;                  // a group's factor is unit * (2 * its number in `factors` + 1)
    GroupField low = {}, high = {};  // of the entries' indices. `high` has the bits from 8 on
    // A number for each 8 values: their 8 signs, 7 and an eighth that makes the minuses even, or 1
    // for all. With none, the entries have them.
    GroupField signs = {};
    GroupField factors = {};  // any gaps in them hold the block's scale
};

// How hard the quantiser searches.
struct Tries {
    int starts = 0;
    int scales = 0;   // multiples of the block's scale, for each group
    int offsets = 0;  // multiples of its minimum, for each of those
};

constexpr int kMostGroups = 16;

struct BlockFormat {
    int values;
    int group;
    int bytes = 0;

    // An fp16; the byte e of 2^(e - 128); or for each group, twice its scale as an unsigned e4m3.
    BitField scale = {};
    BitField minimum = {};  // an fp16
    SplitField codes = {};
    // Either of these stands in place of the codes' fields.
    TritField trits[3] = {};
    Codebook codebook = {};
    // A level is its code, unless there is a table of them.
    bool has_table = false;
    int8_t table[16] = {};
    // The scale's for each group, and then the minimum's. Unless their run is 1, they are read four
    // at a time, from two pieces.
    SplitField factors = {};
    BitPiece four_factors[2 * kMostGroups / 4][2] = {};

    // With no starts, it can't be written. A few important columns make the error a rougher
    // function of the scale, so importance takes more tries.
    Tries tries = {}, tries_with_importance = {};
    bool stresses_large_values = true;  // where there is no importance

    constexpr int groups() const { return values / group; }
    constexpr bool has_factors() const { return factors.low.present(); }
    constexpr bool has_exponent() const { return scale.width == 8 && scale.count == 1; }
    constexpr bool has_fp8_scales() const { return scale.count > 1; }
    constexpr bool has_trits() const { return trits[0].bytes > 0; }
    constexpr bool has_codebook() const { return codebook.entry_values > 0; }
    // The products take at most 32 values with one scale.
    constexpr int kernel_group() const { return group < 32 ? group : 32; }

    // These add a field to the end of the block.
    constexpr BitField add(int count, int width, int run) {
        const BitField field = {bytes, count, width, run};
        bytes += field.bytes();
        return field;
    }
    constexpr BitField add_fp16() { return add(1, 16, 2); }
    constexpr BitField add_codes(int width, int run) { return add(values, width, run); }
    constexpr TritField add_trits(int size, int digits) {
        return {add(size, 8, size).offset, size, digits};
    }
    constexpr GroupField add_for_groups(unsigned count, unsigned width) {
        const BitField field = add(groups(), static_cast<int>(count * width), 1);
        return {8U * field.offset, width, count * width, width};
    }

    constexpr void set_factors(SplitField fields) {
        factors = fields;
        const unsigned low_bits = fields.low.width;
        for (int i = 0; i < fields.low.count && fields.low.run >= 4; i += 4) {
            four_factors[i / 4][0] = {fields.low.byte(i), fields.low.bit(i), low_bits, 0};
            if (!fields.high.present()) continue;
            four_factors[i / 4][1] = {fields.high.byte(i), fields.high.bit(i),
                                      fields.bits() - low_bits, low_bits};
        }
    }
    constexpr void set_table(const int8_t (&levels)[16]) {
        has_table = true;
        for (int i = 0; i < 16; i++) table[i] = levels[i];
    }

    // The level of greatest magnitude that the quantiser writes. That is never -128, which some of
    // ggml's kernels would have to negate.
    constexpr int largest_level() const {
        int largest = has_table ? 0 : codes.zero > 0 ? codes.zero : codes.highest();
        for (const int8_t level : table) {
            const int size = level < 0 ? -level : +level;
            if (size > largest) largest = size;
        }
        return largest;
    }
};

}  // namespace
}  // namespace gg
