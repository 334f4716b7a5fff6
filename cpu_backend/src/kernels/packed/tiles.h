// The loops that the packed products share.
//
// Prepared x is a record for each step along k. Rows lie in strips, step by step: a step's records
// for all the strip's rows are adjacent. For a tile's width of columns, a slice of the weight is
// expanded into scratch, where it stays in the first cache, and every strip meets it in a kernel
// that knows nothing of the weight's type. Meanwhile the next slice is fetched.
//
// A Method describes that kernel:
//   kRows, kVectors   the largest tile
//   kStep, Record     the values of a step, and what is prepared of them
//   kFetches          the most lines of each panel that it asks for in a step
//   slice_steps       the steps of a slice, given those of a row and of a block, and x's rows
//   multiply          the kernel on a Tile, for a number of rows and of those lines. Where kVectors
//                     is 3, also for fewer vectors
#pragma once

#include "kernels/packed/panels.h"

namespace gg {
namespace {

template <class Method>
int64_t steps_in(int64_t k) {
    return round_up(k, kPlainBlock) / Method::kStep;
}

// One strip, row by row: sums = row_kernel(columns, records, sums), straight from the panels.
template <class Method, int kVectors, class RowKernel>
void multiply_by_rows(const PackedProduct& job, RowKernel row_kernel) {
    const auto* x = reinterpret_cast<const typename Method::Record*>(job.prepared);
    for (int64_t first = 0; first < job.n; first += kVectors * lanes()) {
        const Columns<kVectors> columns(job, first);
        for (int64_t row = 0; row < job.m; row++) {
            F32 sums[kVectors];
            unrolled<kVectors>([&](int v) { sums[v] = load_bias(job, first + v * lanes()); });
            row_kernel(columns, x + row, sums);
            unrolled<kVectors>(
                [&](int v) { store_result(job, row, first + v * lanes(), sums[v]); });
        }
    }
}

// y = start + x times a slice.
template <class Method>
struct Tile {
    Columns<Method::kVectors> columns;
    int64_t offset = 0;              // of the slice in its panels
    const char* expanded = nullptr;  // the slice, unless the kernel reads the panels
    int64_t steps = 0;
    int64_t vectors = 0;
    const typename Method::Record* x = nullptr;
    const char* start = nullptr;
    int64_t start_stride = 0;
    char* y = nullptr;
    int64_t y_stride = 0;
    int64_t x_ahead = 0;  // how far on the next tile's x lies
    int64_t fetch = 0,
            fetch_step = 0;  // the offset in the panels to ask for first, and its increment

    F32 load_start(int row, int vector) const {
        return Float32::load(start + row * start_stride + vector * kVectorBytes, Whole{});
    }
    template <int kHeight, int kWidth>
    void store(const F32 (&sums)[kHeight][kWidth]) const {
        char* first = y;  // copies, which the stores can't alias
        const int64_t stride = y_stride;
        unrolled<kHeight>([&](int r) {
            unrolled<kWidth>([&](int v) {
                Float32::store(first + r * stride + v * kVectorBytes, sums[r][v], Whole{});
            });
        });
    }
    // One of a step's kLines requests. A lone one is far ahead, which spares the loop a branch.
    template <int kLines>
    void fetch_line(int64_t& at) const {
        columns.prefetch_line(at, kLines == 1);
        at += fetch_step * (Method::kFetches / kLines);
    }
    void prefetch_y(int row) const {
        unrolled<Method::kVectors * kVectorBytes / kCacheLine + 1>(
            [&](int line) { prefetch(y, row * y_stride + line * kCacheLine); });
    }
};

template <class Method, int kRows = Method::kRows>
void multiply_tile(const Tile<Method>& tile, int64_t rows) {
    if constexpr (kRows > 1) {
        if (rows < kRows) return multiply_tile<Method, kRows - 1>(tile, rows);
    }
    if constexpr (Method::kVectors == 3) {
        if (tile.vectors == 1) return Method::template multiply<kRows, 1, 1>(tile);
        if (tile.vectors == 2) return Method::template multiply<kRows, 1, 2>(tile);
    }
    if constexpr (kRows == Method::kRows && kHasF16) {
        // Many strips share the requests so thinly that one in a step is enough.
        if (tile.fetch_step * Method::kFetches <= kCacheLine)
            return Method::template multiply<kRows, 1>(tile);
    }
    Method::template multiply<kRows, Method::kFetches>(tile);
}

// What the loops need of the weight's type.
template <class Method>
struct Slicing {
    int64_t block_steps;
    int64_t block_bytes;
    // Writes `steps` steps from `offset` on in the kernel's form. Null if it reads the panels.
    void (*expand)(const Columns<Method::kVectors>&, int64_t offset, int64_t steps,
                   char* expanded) = nullptr;
};

template <class Method>
GG_KERNEL void multiply_by_tiles(const PackedProduct& job, const Slicing<Method>& weight) {
    using Record = typename Method::Record;
    constexpr int64_t kRowBytes = Method::kVectors * kVectorBytes;
    char* bias = job.scratch + kExpandedBytes;
    char* sums = bias + kRowBytes;
    const int64_t steps = steps_in<Method>(job.k);
    const int64_t slice_steps = Method::slice_steps(steps, weight.block_steps, job.m);
    const int64_t slice_bytes = slice_steps / weight.block_steps * weight.block_bytes;
    const int64_t fetches_in_block =
        divide_up(job.m, job.strip_rows) * weight.block_steps * Method::kFetches;
    const int64_t fetch_step = smaller(kCacheLine, divide_up(weight.block_bytes, fetches_in_block));
    // A lone strip that reads the panels needs them line by line, not a slice at once.
    const bool streams = weight.expand == nullptr && job.m <= job.strip_rows;

    for (int64_t first = 0, vectors = 0; first < job.n; first += vectors * lanes()) {
        // The last two tiles are evened out, since a thin one loads more than it multiplies.
        const int64_t left = divide_up(job.n - first, lanes());
        vectors = Method::kVectors != 3 ? Method::kVectors : left == 4 ? 2 : smaller(left, 3);
        const bool whole = first + vectors * lanes() <= job.n;
        unrolled<Method::kVectors>([&](int v) {
            Float32::store(bias + v * kVectorBytes, load_bias(job, first + v * lanes()), Whole{});
        });
        Tile<Method> tile = {{job, first}};
        tile.expanded = weight.expand != nullptr ? job.scratch : nullptr;
        tile.fetch_step = fetch_step;
        tile.vectors = vectors;
        for (int64_t done = 0; done < steps; done += slice_steps, tile.offset += slice_bytes) {
            tile.steps = smaller(slice_steps, steps - done);
            if (weight.expand) weight.expand(tile.columns, tile.offset, tile.steps, job.scratch);

            const bool last = done + tile.steps == steps;
            tile.fetch = tile.columns.ahead_of(tile.offset, streams ? 0 : slice_bytes);
            // Partial sums wait in scratch, since y's rows may all fall in one set of the cache.
            const bool to_y = last && whole;
            tile.start_stride = done == 0 ? 0 : kRowBytes;
            tile.y_stride = to_y ? job.y_stride : kRowBytes;
            for (int64_t row = 0, height = 0; row < job.m; row += height) {
                height = smaller(job.m - row, job.strip_rows);
                tile.x =
                    reinterpret_cast<const Record*>(job.prepared) + row * steps + done * height;
                tile.x_ahead = height * steps * int64_t{sizeof(Record)};
                tile.start = (done == 0 ? bias : sums) + row * tile.start_stride;
                tile.y = (to_y ? job.y + first * Float32::kSize : sums) + row * tile.y_stride;
                multiply_tile(tile, height);
                tile.fetch =
                    tile.columns.wrapped(tile.fetch + tile.steps * Method::kFetches * fetch_step);
            }
        }
        for (int64_t row = 0; !whole && row < job.m; row++) {
            for (int64_t v = 0; v < vectors; v++) {
                const F32 sum = Float32::load(sums + row * kRowBytes + v * kVectorBytes, Whole{});
                store_result(job, row, first + v * lanes(), sum);
            }
        }
    }
}

}  // namespace
}  // namespace gg
