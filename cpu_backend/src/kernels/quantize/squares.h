// Products of small square matrices, of which the factor of H and the sweep are both made.
#pragma once

#include "kernels/loop.h"
#include "kernels/quantize/panel.h"
#include "math/formats.h"

namespace gg {
namespace {

// The rows from `first` on.
inline F32 load_rows(const Strip& strip, int64_t first) {
    return Float32::load(reinterpret_cast<const char*>(strip.row + first), Whole{});
}
inline void store_rows(Strip& strip, int64_t first, F32 v) {
    store32(reinterpret_cast<char*>(strip.row + first), bits(v), Whole{});
}

template <bool kTransposed>
GG_KERNEL void add_product(const Square& a, const Square& b, const Square* next, Square& sums) {
    constexpr int kColumns = kTileRows * kTileVectors >= 16 ? 8 : 4;
    for (int j = 0; j < kSide; j += kColumns) {
        for (int64_t line = 0; line < kColumns * int64_t{sizeof(Strip)}; line += kCacheLine) {
            prefetch(reinterpret_cast<const char*>(next->column + j), line);
        }
        for (int64_t first = 0; first < kSide; first += 2 * lanes()) {
            F32 low[kColumns], high[kColumns];
#pragma GCC unroll 8
            for (int c = 0; c < kColumns; c++) low[c] = high[c] = zero();
#pragma GCC unroll 4
            for (int m = 0; m < kSide; m++) {
                const F32 a_low = load_rows(a.column[m], first);
                const F32 a_high = load_rows(a.column[m], first + lanes());
#pragma GCC unroll 8
                for (int c = 0; c < kColumns; c++) {
                    const F32 v =
                        splat(kTransposed ? b.column[m].row[j + c] : b.column[j + c].row[m]);
                    low[c] = fma(a_low, v, low[c]);
                    high[c] = fma(a_high, v, high[c]);
                }
            }
#pragma GCC unroll 8
            for (int c = 0; c < kColumns; c++) {
                Strip& sum = sums.column[j + c];
                store_rows(sum, first, add(load_rows(sum, first), low[c]));
                store_rows(sum, first + lanes(), add(load_rows(sum, first + lanes()), high[c]));
            }
        }
    }
}

GG_KERNEL inline void transpose(const float* from, int64_t from_stride, float* to,
                                int64_t to_stride) {
    for (int64_t i = 0; i < kSide; i += square_side()) {
        for (int64_t j = 0; j < kSide; j += square_side()) {
            transpose_square(from + i * from_stride + j, from_stride, to + j * to_stride + i,
                             to_stride);
        }
    }
}

constexpr SquareKernels kSquareKernels = {add_product<false>, add_product<true>, transpose};

}  // namespace
}  // namespace gg
