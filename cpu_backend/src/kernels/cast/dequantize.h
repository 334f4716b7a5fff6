// ggml's blocks to float32.
#pragma once

#include "kernels/loop.h"
#include "math/blocks.h"

namespace gg {
namespace {

template <class Block, class Extent>
void dequantize_row(const char* __restrict x, char* __restrict z, int64_t n, int64_t ahead,
                    Extent whole) {
    prefetch(x, ahead);
    for (int64_t i = 0; i < n; i += Block::kValues, x += Block::kBytes) {
        for (int64_t at = Block::kBytes; at > 0; at -= kCacheLine) prefetch(x + at, ahead - 1);
        alignas(kByteLanes) char levels[Block::kValues];
        float scales[kMostGroups];
        float minimums[kMostGroups];
        Block::unpack(x, {levels, scales, minimums});
        // The copy of levels that are read in place is optimised away.
        const char* source = Block::kStoresLevels ? x + Block::kCodesAt : levels;
        for (int64_t group = 0; group < Block::kValues / Block::kGroup; group++) {
            const int64_t first = group * Block::kGroup;
            const auto store = [&](int64_t j, auto extent) {
                const F32 level = to_float(load8_signed(source + first + j, extent));
                const F32 scale = splat(scales[group]);
                Float32::store(z + (i + first + j) * Float32::kSize,
                               Block::kHasMinimum ? fma(scale, level, splat(minimums[group]))
                                                  : mul(scale, level),
                               extent);
            };
            for_each_vector(0, Block::kGroup, store, whole);
        }
    }
}

template <class Block>
GG_KERNEL void dequantize(const Rows& job) {
    const int64_t ahead = bytes_ahead(job);
    for (int64_t row = 0; row < job.rows; row++) {
        const char* x = job.x + row * job.x_stride;
        char* z = job.z + row * job.z_stride;
        if (kStreams && job.stream && misalignment(z, kStreamAlignment) == 0) {
            dequantize_row<Block>(x, z, job.n, ahead, Streamed{});
        } else {
            dequantize_row<Block>(x, z, job.n, ahead, Whole{});
        }
    }
}

}  // namespace
}  // namespace gg
