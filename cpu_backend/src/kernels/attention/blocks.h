// Keys and values in blocks of 32. They count as their float32 values, to the bit.
//
// For many rows they are widened into scratch. Few rows wouldn't repay that, so their panels hold
// levels, a signed byte for each value, which are widened and scaled in registers.
#pragma once

#include "kernels/attention/panel.h"
#include "math/blocks.h"

namespace gg {
namespace {

constexpr int64_t kBlockValues = 32;

constexpr bool has_blocks(gg_type type) { return type == GG_TYPE_Q8_0 || type == GG_TYPE_Q4_0; }

constexpr int64_t row_bytes_of(gg_type type, int64_t values) {
    if (!has_blocks(type)) return values * size_of(type);
    return values / kBlockValues * (type == GG_TYPE_Q8_0 ? Q8_0::kFormat : Q4_0::kFormat).bytes;
}

template <class Block>
GG_KERNEL Panel unpack_rows(const Matrix& from, int64_t rows, int64_t columns, char* levels,
                            float* scales) {
    const int64_t blocks = columns / kBlockValues, stride = from.row_stride;
    for (int64_t b = 0; b < blocks; b++) {
        // The scales are gathered at the end of their place, and widened together.
        float* wide = scales + b * kTileKeys;
        char* narrow = bytes_of(wide + kTileKeys / 2);
        const char* block = from.data + b * Block::kBytes;
        char* unpacked = levels + b * kTileKeys * kBlockValues;
#pragma GCC unroll 4
        for (int64_t r = 0; r < rows; r++, block += stride) {
            memcpy(narrow + 2 * r, block + Block::kFormat.scale.offset, 2);
            if constexpr (!Block::kStoresLevels) {
                float unused = 0;
                Block::unpack(block, {unpacked + r * kBlockValues, &unused, nullptr});
            }
        }
        for (int64_t r = 0; r < kTileKeys; r += lanes()) {
            store_floats(wide + r, Float16::load(narrow + 2 * r, Whole{}));
        }
    }
    if (Block::kStoresLevels)
        return {from.data + Block::kCodesAt, stride, GG_TYPE_Q8_0, scales, Block::kBytes};
    return {levels, kBlockValues, GG_TYPE_Q8_0, scales, kTileKeys * kBlockValues};
}

// For rows of adjacent bytes. `staged` gets the levels, unless they are read where they lie.
inline Panel level_panel(const Matrix& from, gg_type type, int64_t rows, int64_t columns,
                         char* staged, char* scales) {
    const auto unpack =
        type == GG_TYPE_Q8_0 ? unpack_rows<RowBlock<Q8_0>> : unpack_rows<RowBlock<Q4_0>>;
    return unpack(from, rows, columns, staged, reinterpret_cast<float*>(scales));
}

// Its transpose, in `home`. A row has four levels for each of `count` keys, and so is four rows of
// the product. Up to three bytes before `home` are read.
inline Panel quad_panel(const Panel& levels, int64_t count, int64_t size, char* home) {
    for (int64_t first = 0; first < size; first += kBlockValues) {
        transpose_matrix<4>(
            {levels.data + first / kBlockValues * levels.block_stride, 4, levels.stride, false},
            kBlockValues / 4, count, home + first / 4 * kScoreStride, kScoreStride);
    }
    return {home, kScoreStride, levels.type, levels.scales};
}

// Rows of blocks in any layout, as rows of float32 in `dst`.
inline Matrix widen_blocks(const Attention& job, const Matrix& from, int64_t rows, int64_t columns,
                           char* dst, int64_t stride) {
    if (from.column_stride == 1) {
        job.widen({from.data, nullptr, dst, columns, rows, from.row_stride, 0, stride});
        return {dst, stride, 4, false};
    }
    const int64_t block_bytes = row_bytes_of(job.kv_type, kBlockValues);
    for (int64_t r = 0; r < rows; r++) {
        for (int64_t b = 0; b < columns / kBlockValues; b++) {
            char block[Q8_0::kFormat.bytes];
            copy_elements<1>(from.data + r * from.row_stride + b * block_bytes * from.column_stride,
                             from.column_stride, block, 1, block_bytes, false);
            job.widen({block, nullptr, dst + r * stride + 4 * b * kBlockValues, kBlockValues});
        }
    }
    return {dst, stride, 4, false};
}

}  // namespace
}  // namespace gg
