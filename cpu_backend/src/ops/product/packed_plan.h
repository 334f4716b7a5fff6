// How much of x is prepared at a time for packed weights, and by whom. Like the partitioner, it is
// arithmetic alone.
#pragma once

#include "kernels/packed/table.h"
#include "ops/product/partition.h"

namespace gg::ops {

// Threads share no data but x, so they repay themselves on this much less work than is usual.
constexpr double kEagerness = 4;

// The size of the fewest nearly equal parts of at most `most`.
inline int64_t even_share(int64_t count, int64_t most) {
    return count <= most ? count : divide_up(count, divide_up(count, most));
}

// The weights are fetched and expanded once for each batch of rows.
inline int64_t rows_in_batch(int64_t rows, int64_t prepared_row_bytes, int64_t strip_rows) {
    // This many repay that. More are taken while they fit the second cache, and fewer if they would
    // take too much memory.
    constexpr int64_t kEnoughRows = 264;
    constexpr int64_t kMostRows = 1056;
    constexpr int64_t kCachedBytes = int64_t{512} << 10;
    constexpr int64_t kMostBytes = int64_t{4608} << 10;
    // Without values there are no tiles, and the kernel for one row gives the bias.
    if (rows == 1 || prepared_row_bytes == 0) return 1;
    const int64_t wanted = std::clamp(kCachedBytes / prepared_row_bytes, kEnoughRows, kMostRows);
    const int64_t most = std::clamp<int64_t>(kMostBytes / prepared_row_bytes, 1, wanted);
    return std::min({rows, most, round_up(even_share(rows, most), strip_rows)});
}

// Its widths are left to add.
inline Workload packed_workload(int64_t rows, int64_t strip_rows, int64_t column_step,
                                double nanoseconds) {
    constexpr int64_t kLeastBandRows = 24;
    static_assert(Workload::kLeastColumns == kPanelRows);
    return {rows, strip_rows, kLeastBandRows, rows, column_step, nanoseconds};
}

// With rows enough, each thread prepares bands of its own and takes them through all the weights,
// so that no x or y passes between caches. Gives the number of bands, or else 0.
inline int64_t own_bands(const Workload& work, int64_t prepared_row_bytes, int threads) {
    // This many rows repay a thread for expanding the weights, if they fit its second cache.
    constexpr int64_t kLeastRows = 64;
    constexpr int64_t kMostBytes = int64_t{768} << 10;
    if (threads == 1 || work.rows < threads * kLeastRows || prepared_row_bytes == 0) return 0;
    const int64_t bands = round_up(divide_up(work.rows, 2 * kLeastRows), threads);
    const bool fits =
        Partition::in_bands(work, bands).band_rows() * prepared_row_bytes <= kMostBytes;
    return fits && work.nanoseconds <= Partition::kLongestUnit * static_cast<double>(bands) ? bands
                                                                                            : 0;
}

// How many columns' sums pass through an epilogue at a time, so that they stay in the second cache.
inline int64_t buffered_columns(int64_t rows, int64_t step) {
    constexpr int64_t kValues = 32768;
    return std::max<int64_t>(kValues / step / rows, 1) * step;
}

}  // namespace gg::ops
