// Rows' products with one query and their lengths, in one pass over memory.
#pragma once

#include "kernels/linear/block_dots.h"
#include "kernels/search/table.h"

namespace gg {
namespace {

// Rows from far apart, since one core draws more from several places in memory than from one.
struct Streams {
    static constexpr int kCount = 4;

    const char* rows[kCount];
    F32 products[kCount];
    F32 squares[kCount];

    void add(int stream, F32 x, F32 value) {
        products[stream] = fma(x, value, products[stream]);
        squares[stream] = fma(value, value, squares[stream]);
    }
};

template <class Body>
void for_each_stream(Body body) {
#pragma GCC unroll 4
    for (int stream = 0; stream < Streams::kCount; stream++) body(stream);
}

template <class AddRows>
void measure_rows(const Measure& job, AddRows add_rows) {
    const int64_t gap = divide_up(job.n, Streams::kCount);
    for (int64_t first = 0; first < gap; first++) {
        const auto row_of = [&](int stream) { return smaller(first + stream * gap, job.n - 1); };
        Streams streams;
        for_each_stream([&](int s) {
            streams.rows[s] = job.rows + row_of(s) * job.stride;
            streams.products[s] = streams.squares[s] = zero();
        });
        add_rows(streams);
        for_each_stream([&](int s) {
            job.products[row_of(s)] = sum_lanes(streams.products[s]);
            job.squares[row_of(s)] = sum_lanes(streams.squares[s]);
        });
    }
}

template <class Format>
GG_KERNEL void measure_floats(const Measure& job) {
    measure_rows(job, [&](Streams& streams) {
        const auto step = [&](int64_t i, auto extent) {
            const F32 x = Float32::load(job.x + i * Float32::kSize, extent);
            for_each_stream([&](int s) {
                streams.add(s, x, Format::load(streams.rows[s] + i * Format::kSize, extent));
            });
        };
        for_each_line<Format>(job.d, step, [&](int64_t offset) {
            with_prefetch(job.far_prefetch, [&](auto fetch) {
                for_each_stream([&](int s) { fetch(streams.rows[s], offset + kWeightAhead); });
            });
        });
    });
}

// The vector from value i on of the block at p, which the reader has unpacked.
template <class Block>
F32 values_of(const BlockReader<Block>& reader, const char* p, int64_t i) {
    const char* levels = Block::kStoresLevels ? p + Block::kCodesAt : reader.levels;
    const F32 level = to_float(load8_signed(levels + i, Whole{}));
    const F32 scale = splat(reader.scales[i / Block::kGroup]);
    return Block::kHasMinimum ? fma(scale, level, splat(reader.minimums[i / Block::kGroup]))
                              : mul(scale, level);
}

template <class Block>
GG_KERNEL void measure_blocks(const Measure& job) {
    measure_rows(job, [&](Streams& streams) {
        for (int64_t first = 0, at = 0; first < job.d; first += Block::kValues) {
            BlockReader<Block> readers[Streams::kCount];
            const auto unpack = [&](int s) {
                for (int64_t line = 0; line < Block::kBytes; line += kCacheLine) {
                    prefetch(streams.rows[s] + at, kWeightAhead + line);
                }
                readers[s].unpack(streams.rows[s] + at);
            };
            const auto step = [&](int64_t i) {
                const F32 x = Float32::load(job.x + (first + i) * Float32::kSize, Whole{});
                for_each_stream([&](int s) {
                    streams.add(s, x, values_of(readers[s], streams.rows[s] + at, i));
                });
            };
            // Only short blocks on wide vectors repay the size of unrolled code.
            if constexpr (Block::kValues == 32 && kHasF16) {
                for_each_stream(unpack);
#pragma GCC unroll 4
                for (int64_t i = 0; i < Block::kValues; i += lanes()) step(i);
            } else {
#pragma GCC unroll 1
                for (int s = 0; s < Streams::kCount; s++) unpack(s);
#pragma GCC unroll 1
                for (int64_t i = 0; i < Block::kValues; i += lanes()) step(i);
            }
            at += Block::kBytes;
        }
    });
}

}  // namespace
}  // namespace gg
