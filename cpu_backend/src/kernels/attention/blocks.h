// Keys and values in blocks of 32. They count as their float32 values, to the bit.
#pragma once

#include "kernels/attention/panel.h"
#include "math/blocks.h"

namespace gg {
namespace {

constexpr bool has_blocks(gg_type type) { return type == GG_TYPE_Q8_0 || type == GG_TYPE_Q4_0; }

constexpr int64_t row_bytes_of(gg_type type, int64_t values) {
    if (!has_blocks(type)) return values * size_of(type);
    return values / 32 * (type == GG_TYPE_Q8_0 ? Q8_0::kFormat : Q4_0::kFormat).bytes;
}

// Rows of blocks in any layout, as rows of float32 in `dst`.
inline Matrix widen_blocks(const Attention& job, const Matrix& from, int64_t rows, int64_t columns,
                           char* dst, int64_t stride) {
    if (from.column_stride == 1) {
        job.widen({from.data, nullptr, dst, columns, rows, from.row_stride, 0, stride});
        return {dst, stride, 4, false};
    }
    const int64_t block_bytes = row_bytes_of(job.kv_type, 32);
    for (int64_t r = 0; r < rows; r++) {
        for (int64_t b = 0; b < columns / 32; b++) {
            char block[Q8_0::kFormat.bytes];
            copy_elements<1>(from.data + r * from.row_stride + b * block_bytes * from.column_stride,
                             from.column_stride, block, 1, block_bytes, false);
            job.widen({block, nullptr, dst + r * stride + b * 32 * 4, 32});
        }
    }
    return {dst, stride, 4, false};
}

}  // namespace
}  // namespace gg
