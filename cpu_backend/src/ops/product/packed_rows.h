// Rows of x, prepared once for any number of products with parts of one packed weight.
#pragma once

#include "array/row_array.h"
#include "kernels/packed/table.h"
#include "ops/packed.h"
#include "runtime/scratch.h"

namespace gg::ops {

// On the instruction set in use now.
PackedMethod method_of(const gg_packed& weight);

class PackedRows {
public:
    // Makes room for as many of x's rows as are worth preparing at once. x has a compute type, the
    // weight's width, and at least one row. Both must outlive this.
    PackedRows(const gg_packed& weight, const RowArray& x);

    // At least 1. x's rows divide into nearly equal runs of at most this many.
    int64_t capacity() const { return capacity_; }

    // Replaces the rows that are held with these of x.
    void prepare(Caller& caller, Range rows);

    // Where the products go: float32 rows, whose first element is that of the ranges' first row
    // and column. The bias is dense and whole, or null.
    struct Target {
        char* y;
        int64_t stride;
        const char* bias = nullptr;
        gg_type bias_type = GG_TYPE_F32;
    };

    // Held rows, counted from 0, times the weight's rows `columns`. Rows are cut only at multiples
    // of row_step(). Columns begin at multiples of kPanelRows, and best of kPackedColumnStep. Many
    // threads may call this at once, each with a KernelScope and scratch_bytes() of its own.
    void multiply(Range rows, Range columns, const Target& target, char* scratch) const;

    // x's rows `rows`, at most capacity() of them, times the whole weight, on this thread alone. It
    // leaves the held rows alone, and takes a KernelScope and own_bytes(rows.count) of scratch.
    void multiply_own(Range rows, const Target& target, char* scratch) const;
    int64_t own_bytes(int64_t rows) const;

    int64_t row_step() const { return strip_rows_; }
    int64_t scratch_bytes() const { return packed_scratch_bytes(capacity_); }

    // A rough time on one core for this many rows times the whole weight.
    double nanoseconds(int64_t rows) const;

private:
    int64_t buffer_bytes() const;
    void prepare_strips(Range rows, char* prepared, char* buffer) const;
    void multiply_strips(const char* prepared, int64_t rows, Range columns, const Target& target,
                         char* scratch) const;

    const gg_packed& weight_;
    const RowArray& x_;
    PackedMethod method_;
    int64_t strip_rows_;
    int64_t row_bytes_;
    int64_t capacity_;
    ScratchMemory prepared_;
};

}  // namespace gg::ops
