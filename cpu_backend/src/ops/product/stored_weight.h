// An (n, k) weight of any type and layout, as the kernels of `linear` read it.
#pragma once

#include "array/row_array.h"
#include "dispatch/dispatch.h"
#include "kernels/cast/table.h"
#include "kernels/linear/table.h"
#include "runtime/cache.h"

namespace gg::ops {

class StoredWeight {
public:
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

private:
    RowArray rows_;
    bool transposed_;
    void (*kernel_)(const Linear&);
};

}  // namespace gg::ops
