// Brings a tile of keys or values, in any layout, into the one form that the products read.
#pragma once

#include "kernels/attention/table.h"
#include "kernels/loop.h"
#include "simd/pairs.h"

namespace gg {
namespace {

// Rows of adjacent elements that may be read up to a multiple of kPaddedColumns.
struct Panel {
    const char* data;
    int64_t stride;
    gg_type type;
    // For a panel of levels (see blocks.h): kTileKeys scales for each block, and the bytes from one
    // block of a row to the next, or 0 if it is in quads.
    const float* scales = nullptr;
    int64_t block_stride = 0;
};

constexpr int64_t size_of(gg_type type) { return type == GG_TYPE_F32 ? 4 : 2; }

template <class Body>
auto with_format(gg_type type, Body body) {
    if (type == GG_TYPE_F32) return body(Float32{});
    return type == GG_TYPE_F16 ? body(Float16{}) : body(BFloat16{});
}

inline Matrix from_row(const Matrix& m, int64_t row) {
    return {m.data + row * m.row_stride, m.row_stride, m.column_stride, m.swapped};
}
inline Matrix transposed(const Matrix& m) {
    return {m.data, m.column_stride, m.row_stride, m.swapped};
}

inline char* bytes_of(float* p) { return reinterpret_cast<char*>(p); }
inline F32 load_floats(const float* p) {
    return Float32::load(reinterpret_cast<const char*>(p), Whole{});
}
inline void store_floats(float* p, F32 v) { Float32::store(bytes_of(p), v, Whole{}); }

template <int64_t kSize>
void copy_elements(const char* src, int64_t src_stride, char* dst, int64_t dst_stride, int64_t n,
                   bool swap) {
    for (int64_t i = 0; i < n; i++, src += src_stride, dst += dst_stride) {
        if (swap) {
            for (int64_t byte = 0; byte < kSize; byte++) dst[byte] = src[kSize - 1 - byte];
        } else {
            memcpy(dst, src, kSize);
        }
    }
}

// Calls body(i, vector) for n elements in any layout. Lanes past the end are zero.
template <int64_t kSize, class Load, class Body>
void for_each_loaded(const char* src, int64_t stride, bool swapped, int64_t n, Load load,
                     Body body) {
    if (stride == kSize && !swapped) {
        for_each_vector(0, n,
                        [&](int64_t i, auto extent) { body(i, load(src + i * kSize, extent)); });
        return;
    }
    for (int64_t i = 0; i < n; i += lanes()) {
        char gathered[kSize * lanes()] = {};
        copy_elements<kSize>(src + i * stride, stride, gathered, kSize, smaller(lanes(), n - i),
                             swapped);
        body(i, load(gathered, Whole{}));
    }
}

template <int64_t kSize>
GG_KERNEL void copy_matrix(const Matrix& from, int64_t rows, int64_t columns, char* dst,
                           int64_t stride) {
    for (int64_t r = 0; r < rows; r++, dst += stride) {
        const char* src = from.data + r * from.row_stride;
        if (from.column_stride == kSize && !from.swapped) {
            memcpy(dst, src, columns * kSize);
        } else {
            copy_elements<kSize>(src, from.column_stride, dst, kSize, columns, from.swapped);
        }
        memset(dst + columns * kSize, 0, (round_up(columns, kPaddedColumns) - columns) * kSize);
    }
}

// For a matrix whose columns have adjacent elements. It writes up to 7 rows too many.
template <int64_t kSize>
GG_KERNEL void transpose_matrix(const Matrix& from, int64_t rows, int64_t columns, char* dst,
                                int64_t stride) {
    constexpr int64_t kRows = 16 / kSize;
    constexpr int64_t kColumns = 4 * lanes() / kSize;
    const int64_t src_stride = from.column_stride;
    for (int64_t c = 0; c < round_up(columns, kPaddedColumns); c += kColumns) {
        const char* src = from.data + smaller(c, columns - 1) * src_stride;
        int64_t r = 0;
        for (; c + kColumns <= columns && r + kRows <= rows; r += kRows) {
            transpose_strip<kSize>(src + r * kSize, src_stride, dst + r * stride + c * kSize,
                                   stride);
        }
        if (r == rows) continue;
        char edge[kColumns][16] = {};
        for (; r < rows; r += kRows) {
            for (int64_t i = 0; i < smaller(kColumns, columns - c); i++) {
                const char* strip = src + i * src_stride + r * kSize;
                if (r + kRows <= rows) {
                    memcpy(edge[i], strip, 16);
                } else {
                    copy_elements<kSize>(strip, kSize, edge[i], kSize, rows - r, false);
                }
            }
            transpose_strip<kSize>(edge[0], 16, dst + r * stride + c * kSize, stride);
        }
    }
}

template <class Format>
GG_KERNEL void widen_panel(const Panel& from, int64_t rows, int64_t columns, char* dst,
                           int64_t stride) {
    const char* src = from.data;
    const int64_t src_stride = from.stride;
    for (int64_t r = 0; r < rows; r++, src += src_stride, dst += stride) {
        for (int64_t first = 0; first < columns; first += kPaddedColumns) {
#pragma GCC unroll 4
            for (int64_t c = first; c < first + kPaddedColumns; c += lanes()) {
                Float32::store(dst + 4 * c, Format::load(src + c * Format::kSize, Whole{}),
                               Whole{});
            }
        }
    }
}

// A panel for few rows keeps its type, and stays where it is if it can. One for many rows is worth
// widening, into `home`. `staged` is as large as that, and is free again once it has been.
inline Panel make_panel(const Matrix& from, gg_type type, int64_t rows, int64_t columns, bool widen,
                        char* home, char* staged) {
    const int64_t size = size_of(type);
    const int64_t padded = round_up(columns, kPaddedColumns);
    Panel panel = {from.data, from.row_stride, type};
    if (from.swapped || from.column_stride != size || columns != padded) {
        char* dst = widen && size == 2 ? staged : home;
        panel = {dst, padded * size + kCacheLine, type};
        const bool transpose = from.row_stride == size && !from.swapped;
        const auto arrange = size == 2 ? (transpose ? transpose_matrix<2> : copy_matrix<2>)
                                       : (transpose ? transpose_matrix<4> : copy_matrix<4>);
        arrange(from, rows, columns, dst, panel.stride);
    }
    if (!widen || panel.data == home) return panel;
    const int64_t stride = 4 * padded + kCacheLine;
    with_format(type, [&](auto format) {
        widen_panel<decltype(format)>(panel, rows, padded, home, stride);
    });
    return {home, stride, GG_TYPE_F32};
}

}  // namespace
}  // namespace gg
