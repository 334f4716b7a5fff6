// Rows of x, prepared once for any number of products with parts of some packed weights.
#pragma once

#include "ops/product/packed_matrix.h"

namespace gg::ops {

// It owns no memory. Weights whose kernels take x in one form share that copy.
class PackedRows {
public:
    // Room for `capacity` prepared rows: that many times row_bytes(), aligned to a cache line.
    struct Held {
        char* data;
        int64_t capacity;
    };

    // x has a compute type and at least one row. It and the weights must outlive this.
    explicit PackedRows(const RowArray& x) : x_(x) {}

    // A weight of x's width. They are numbered from 0.
    void add(const gg_packed& weight);

    int64_t row_bytes() const { return row_bytes_; }
    // Prepared rows are cut only at multiples of this.
    int64_t strip_rows() const { return strip_rows_; }
    // The weights' rows are best cut at multiples of this.
    int64_t column_step() const { return weights_[0].matrix.method.column_step; }
    // A rough time on one core for this many rows times all the weights.
    double nanoseconds(int64_t rows) const {
        return fetching_ + each_row_ * static_cast<double>(rows);
    }

    // Puts these rows of x at the start of `held`, with the caller's threads.
    void prepare(Caller& caller, Range rows, Held held) const;

    // The rest need a KernelScope, and threads may call them at once. This puts rows of x at row
    // `first` of `held`. An x that isn't a plain matrix passes through the buffer.
    void prepare(Range rows, Held held, int64_t first, char* buffer) const;
    int64_t buffer_bytes(int64_t rows) const {
        return x_.is_matrix() ? 0 : std::min(strip_rows_, rows) * x_.row_bytes();
    }

    // Held rows times a weight's rows `columns`, which begin at a panel. `scratch` has
    // packed_scratch_bytes(rows.count).
    void multiply(int weight, Held held, Range rows, Range columns, const Sums& sums,
                  char* scratch) const;

private:
    struct Weight {
        PackedMatrix matrix;
        bool prepares;                // no earlier weight has its form
        int64_t form_at, form_bytes;  // in each of row_bytes()
    };

    const RowArray& x_;
    Weight weights_[2 * kMostProducts];
    int count_ = 0;
    int64_t row_bytes_ = 0;
    int64_t strip_rows_ = INT64_MAX;
    double fetching_ = 0, each_row_ = 0;
};

}  // namespace gg::ops
