// An (n, k) weight of any type and layout, as the kernels of `linear` read it.
#pragma once

#include "array/callback.h"
#include "array/row_array.h"
#include "dispatch/dispatch.h"
#include "kernels/cast/table.h"
#include "kernels/linear/table.h"
#include "ops/product/epilogue.h"
#include "runtime/cache.h"

namespace gg::ops {

// Makes a job leave its sums there.
inline void aim(Linear& job, const Sums& sums) {
    job.bias = sums.bias;
    job.bias_type = sums.bias_type;
    job.y = sums.data;
    job.y_stride = sums.stride;
}

void add_sums(const Sums& total, const Sums& more, int64_t rows, int64_t columns);

class StoredWeight {
public:
    static constexpr int64_t kColumnStep = 256;  // a block of the tiles
    // Rough times on one core for each value: to read it, and for each row of x.
    static constexpr double kNanosecondsToFetch = 0.06, kNanosecondsPerRow = 0.02;
    // A buffered operand passes through in parts of at most this many rows and columns.
    static constexpr int64_t kBufferRows = 256, kBufferColumns = 1024;
    static constexpr int64_t kBufferBytes = kBufferRows * kBufferColumns * int64_t{sizeof(float)};
    static constexpr int64_t kBuffersBytes = 3 * kBufferBytes;

    explicit StoredWeight(const View& view)
        : rows_(view, 1),
          transposed_(!rows_.has_dense_rows() && is_float_type(view.type) && !view.swapped &&
                      view.strides[0] == view.item_size),
          kernel_(active_kernels().linear.multiply[view.type]) {}

    // Whether parts of it must be gathered, since kernels can't read them where they lie.
    bool needs_buffer() const { return !transposed_ && !rows_.has_dense_rows(); }

    // A job for all of it, with x, y and the bias left to fill in.
    Linear job() const {
        const View& view = rows_.view();
        Linear job = {};
        job.transposed = transposed_;
        job.weight_type = view.type;
        job.weight_stride = view.strides[transposed_ ? 1 : 0];
        job.widen = active_kernels().cast.widen[view.type];
        job.far_prefetch = favours_far_prefetch();
        choose(job, {0, view.shape[0]}, {0, view.width()});
        return job;
    }

    // Narrows such a job to some of the weight's rows, and to some values of each.
    void choose(Linear& job, Range rows, Range values) const {
        const View& view = rows_.view();
        job.weight = rows_.row(rows.first) + rows_.elements(values).first * view.strides[1];
        job.n = rows.count;
        job.k = values.count;
    }

    // Then copies that part into a buffer, if needs_buffer().
    void gather(Linear& job, Range rows, Range values, char* buffer) const {
        rows_.read(rows, rows_.elements(values), buffer);
        job.weight = buffer;
        job.weight_stride = bytes_of(job.weight_type, values.count);
    }

    // `scratch` has scratch_bytes(job).
    void multiply(Linear job, char* scratch) const {
        job.scratch = reinterpret_cast<float*>(scratch);
        kernel_(job);
    }

    // m rows of x times some of the weight's rows, as a sum over slices of `depth` values, so that
    // the buffers stay small however long k is. supply_x(job, values, buffer) points the job at
    // those values of x, which it may put in the buffer. `buffers` has kBuffersBytes.
    void multiply_in_slices(int64_t m, Range rows, int64_t depth, const Sums& total, char* scratch,
                            char* buffers, Callback<Linear&, Range, char*> supply_x) const;

private:
    RowArray rows_;
    bool transposed_;
    void (*kernel_)(const Linear&);
};

}  // namespace gg::ops
