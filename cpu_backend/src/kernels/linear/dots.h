// Few rows of x, and a weight of n rows: each output is a dot product. The weights are widened in
// registers and read once, so memory sets the speed.
#pragma once

#include "kernels/linear/common.h"

namespace gg {
namespace {

constexpr int kDotRows = 4;
constexpr int kDotColumns = kTileRows * kTileVectors > 12 ? 4 : 3;

// Adds to a tile of y the products of its rows of x with its kDotColumns rows of the weight.
template <class Weight, int... I>
void dot_tile(const Linear& job, int64_t row, int64_t column, Indices<I...>,
              Accumulator<I>... sums) {
    const char* x = job.x + row * job.x_stride;
    const int64_t x_stride = job.x_stride;
    const int64_t k = job.k;
    const int64_t columns = smaller(kDotColumns, job.n - column);
    const int64_t later =
        larger(kDotColumns, rows_ahead(k * Weight::kSize) * 2) * job.weight_stride;
    const char* weights[kDotColumns];
    for (int64_t c = 0; c < kDotColumns; c++) {
        weights[c] = job.weight + (column + smaller(c, columns - 1)) * job.weight_stride;
    }

    const auto step = [&](int64_t i, auto extent) {
        ((sums = fma(Float32::load(x + I / kDotColumns * x_stride + i * Float32::kSize, extent),
                     Weight::load(weights[I % kDotColumns] + i * Weight::kSize, extent), sums)),
         ...);
    };
    for_each_line<Weight>(k, step, [&](int64_t offset) {
        for (const char* weight : weights) prefetch(weight + offset, later);
    });

    const float totals[] = {sum_lanes(sums)...};
    for (int64_t r = 0; r < int64_t{sizeof...(I)} / kDotColumns; r++) {
        char* y = job.y + (row + r) * job.y_stride + column * Float32::kSize;
        for (int64_t c = 0; c < columns; c++, y += Float32::kSize) {
            write(y, read<float>(y) + totals[r * kDotColumns + c]);
        }
    }
}

template <class Weight, int... I>
GG_KERNEL void dot_tile(const Linear& job, int64_t row, int64_t column, Indices<I...> indices) {
    dot_tile<Weight>(job, row, column, indices, (static_cast<void>(I), zero())...);
}

template <class Weight>
void linear_by_dots(const Linear& job) {
    start_from_bias(job);
    for (int64_t column = 0; column < job.n; column += kDotColumns) {
        for (int64_t row = 0; row < job.m; row += kDotRows) {
            with_constant<kDotRows>(smaller(kDotRows, job.m - row), [&](auto rows) {
                dot_tile<Weight>(job, row, column, CountTo<decltype(rows)::value * kDotColumns>{});
            });
        }
    }
}

}  // namespace
}  // namespace gg
