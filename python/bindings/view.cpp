#include "view.h"

#include <cstdlib>
#include <initializer_list>

namespace gg {
namespace {

uint8_t reversed(uint8_t bits) { return bits; }
uint16_t reversed(uint16_t bits) { return __builtin_bswap16(bits); }
uint32_t reversed(uint32_t bits) { return __builtin_bswap32(bits); }
uint64_t reversed(uint64_t bits) { return __builtin_bswap64(bits); }

template <class Bits, bool kSwap>
void copy_items(Patch from, Patch to, int64_t rows, int64_t columns) {
    constexpr int64_t kRowsAhead = 6;
    for (int64_t row = 0; row < rows; row++) {
        const char* src = from.data + row * from.row_stride;
        char* dst = to.data + row * to.row_stride;
        if (row + kRowsAhead <
            rows) {  // a transposed tile takes a few lines from each of many pages
            const char* later = src + kRowsAhead * from.row_stride;
            for (const int64_t i : {int64_t{0}, columns / 2, columns - 1})
                __builtin_prefetch(later + i * from.column_stride);
        }
#pragma GCC unroll 4
        for (int64_t i = 0; i < columns; i++) {
            Bits bits;
            std::memcpy(&bits, src + i * from.column_stride, sizeof bits);
            if (kSwap) bits = reversed(bits);
            std::memcpy(dst + i * to.column_stride, &bits, sizeof bits);
        }
    }
}

template <class Bits>
void copy_items(Patch from, Patch to, int64_t rows, int64_t columns, bool swap) {
    (swap ? copy_items<Bits, true> : copy_items<Bits, false>)(from, to, rows, columns);
}

int64_t reach(int64_t a, int64_t b) { return std::abs(a) + std::abs(b); }

}  // namespace

void copy_patch(Patch from, Patch to, int64_t rows, int64_t columns, int64_t item_size, bool swap) {
    constexpr int64_t kFewColumns = 6;
    if (!swap && columns > kFewColumns && from.column_stride == item_size &&
        to.column_stride == item_size) {
        for (int64_t row = 0; row < rows; row++) {
            std::memcpy(to.data + row * to.row_stride, from.data + row * from.row_stride,
                        columns * item_size);
        }
        return;
    }
    // The inner loop should be long, and should stay within few cache lines.
    const bool rows_are_nearer =
        reach(from.row_stride, to.row_stride) < reach(from.column_stride, to.column_stride);
    if (rows > kFewColumns && (columns <= kFewColumns || rows_are_nearer)) {
        std::swap(rows, columns);
        std::swap(from.row_stride, from.column_stride);
        std::swap(to.row_stride, to.column_stride);
    }
    switch (item_size) {
        case 1:
            return copy_items<uint8_t>(from, to, rows, columns, false);
        case 2:
            return copy_items<uint16_t>(from, to, rows, columns, swap);
        case 4:
            return copy_items<uint32_t>(from, to, rows, columns, swap);
        default:
            return copy_items<uint64_t>(from, to, rows, columns, swap);
    }
}

}  // namespace gg
