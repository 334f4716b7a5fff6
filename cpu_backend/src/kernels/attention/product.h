// The one product behind both scores and means. Lanes are outputs, and each sums its terms in
// order, so the shape of a block of registers doesn't show in any bit.
#pragma once

#include "kernels/attention/readers.h"

namespace gg {
namespace {

// Asks for the rows of a tile that is needed next, a little at a time.
struct Ahead {
    const char* start = nullptr;
    int64_t stride = 0;
    int64_t row_bytes = 0;
    int64_t row = 0, offset = 0;  // in bytes

    template <int64_t kBytes>
    void fetch(ByteCount<kBytes> /*count*/) {
#pragma GCC unroll 8
        for (int64_t at = 0; at < kBytes; at += kCacheLine) prefetch_far(start, row + offset + at);
        offset += kBytes;
        if (offset >= row_bytes) {
            offset = 0;
            row += stride;
        }
    }
};

inline Mask not_finite(F32 x) { return either_nan(sub(x, x), x); }

// y = x times a part of a panel.
struct Product {
    const char* x;
    int64_t x_stride;
    PanelPart part;
    char* y;
    int64_t y_stride;
    const float* factors;  // one for each row of y, or null
    Ahead* ahead;          // or null
};

// With factors, tells whether a result may not be finite.
template <class Reader, int kRows, int kVectors, bool kFetch>
GG_KERNEL bool multiply_block(const Product& job) {
    F32 sums[kRows][kVectors];
    const auto for_each_sum = [&](auto body) {
#pragma GCC unroll 8
        for (int64_t r = 0; r < kRows; r++) {
#pragma GCC unroll 8
            for (int64_t v = 0; v < kVectors; v++) body(r, v, sums[r][v]);
        }
    };
    for_each_sum([](int64_t, int64_t, F32& sum) { sum = zero(); });
    const char* x = job.x;
    const int64_t x_stride = job.x_stride;
    Ahead ahead = kFetch ? *job.ahead : Ahead{};
    const auto step = [&](auto load) {
        for_each_sum([&](int64_t r, int64_t v, F32& sum) {
            sum = fma(splat(read<float>(x + r * x_stride)), load(v), sum);
        });
        x += 4;
    };
    Reader::template read<kVectors>(job.part, step, [&]([[maybe_unused]] auto bytes) {
        if constexpr (kFetch) ahead.fetch(bytes);
    });
    if constexpr (kFetch) *job.ahead = ahead;

    char* y = job.y;
    const int64_t y_stride = job.y_stride;
    const float* factors = job.factors;
    F32 probe = zero();
    if (factors != nullptr) {
        for_each_sum([&](int64_t r, int64_t, F32& sum) {
            sum = mul(sum, splat(factors[r]));
            probe = add(probe, sum);
        });
    }
    for_each_sum([&](int64_t r, int64_t v, F32& sum) {
        Float32::store(y + r * y_stride + 4 * v * lanes(), sum, Whole{});
    });
    return any(not_finite(probe));
}

using BlockKernel = bool (*)(const Product&);

// Few rows need more vectors, to have sums enough in flight.
constexpr int wide_vectors(int64_t rows) { return rows <= 2 ? 4 : kTileVectors; }
constexpr int kNarrowVectors = 2;
static_assert(kPaddedColumns % (kNarrowVectors * lanes()) == 0);

template <class Reader, bool kFetch, int kRows = kTileRows>
BlockKernel block_kernel(int64_t rows, bool wide) {
    if constexpr (kRows > 1) {
        if (rows < kRows) return block_kernel<Reader, kFetch, kRows - 1>(rows, wide);
    }
    return wide ? multiply_block<Reader, kRows, wide_vectors(kRows), kFetch>
                : multiply_block<Reader, kRows, kNarrowVectors, kFetch>;
}

// Without fp16 instructions, decoding costs too much to do more than once.
constexpr bool kReadsNarrowPanels = kHasF16;

inline BlockKernel kernel_for(const Product& job, int64_t rows, bool wide) {
    if constexpr (kReadsNarrowPanels) {
        const Panel& panel = job.part.panel;
        if (has_blocks(panel.type)) {
            return panel.block_stride == 0 ? block_kernel<QuadReader, true>(rows, wide)
                                           : block_kernel<LevelReader, true>(rows, wide);
        }
        if (job.ahead != nullptr) {
            return with_format(panel.type, [&](auto format) {
                return block_kernel<FloatReader<decltype(format)>, true>(rows, wide);
            });
        }
    }
    return block_kernel<FloatReader<Float32>, false>(rows, wide);
}

// Up to kTileRows rows, and at least `columns` columns. Narrow panels come with an Ahead.
inline bool multiply(Product job, int64_t rows, int64_t columns) {
    const int64_t padded = round_up(columns, kNarrowVectors * lanes());
    bool suspect = false;
    for (int64_t done = 0; done < padded;) {
        const int64_t wide_width = wide_vectors(rows) * lanes();
        const bool wide = done + wide_width <= padded;
        const int64_t width = wide ? wide_width : kNarrowVectors * lanes();
        const BlockKernel kernel = kernel_for(job, rows, wide);
        for (; done + width <= padded; done += width) {
            suspect = kernel(job) || suspect;
            job.part.first_column += width;
            job.y += 4 * width;
        }
    }
    return suspect;
}

}  // namespace
}  // namespace gg
