// linear on a weight that is read where it lies: shares the product among threads, and buffers the
// operands that kernels can't read.
#include "kernels/arithmetic/table.h"
#include "kernels/linear/table.h"
#include "ops/checks.h"
#include "ops/converter.h"
#include "ops/layers.h"
#include "ops/product/weight.h"
#include "runtime/kernel_scope.h"
#include "runtime/schedule.h"

namespace gg::ops {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kColumnStep = 64;  // whole panels and cache lines on most instruction sets
constexpr int64_t kLeastRowsPerPart = 48;
constexpr int64_t kSliceDepth = 192;
constexpr int64_t kMostSlices = 8;
constexpr int64_t kLongestSlicedRow = 16384;
constexpr int64_t kLeastSlicedWeights = int64_t{1} << 18;
// A buffered operand passes through in parts of at most this many rows and columns.
constexpr int64_t kBufferRows = 256;
constexpr int64_t kBufferColumns = 1024;
constexpr int64_t kBufferBytes = kBufferRows * kBufferColumns * kFloatBytes;

class Product {
public:
    Product(const View& x, const View& weight, const char* bias, gg_type bias_type, const View& y)
        : x_(x, x.ndim - 1), weight_(weight), y_(y, y.ndim - 1), whole_(weight_.job()) {
        whole_.x = x.data;
        whole_.x_stride = x_.stride();
        whole_.bias = bias;
        whole_.bias_type = bias_type;
        whole_.m = y_.rows();
        buffers_x_ = whole_.k > 0 && (x.type != GG_TYPE_F32 || !x_.is_matrix());
        if (buffers_x_ && x.count * kFloatBytes <= kBufferBytes) widen_all_of_x();
        buffers_ = buffers_x_ || weight_.needs_buffer() || !y_.is_matrix();
    }

    void run(Caller& caller) const {
        const double weights = static_cast<double>(whole_.n) * static_cast<double>(whole_.k);
        const Schedule plan(caller, weights * (0.06 + 0.02 * static_cast<double>(whole_.m)));
        prefers_slices() ? run_sliced(plan) : run_in_parts(plan);
    }

private:
    void widen_all_of_x() {
        whole_.x_stride = whole_.k * kFloatBytes;
        wide_x_ = ScratchMemory(whole_.m * whole_.x_stride);
        whole_.x = wide_x_.data();
        buffers_x_ = false;
        const KernelScope scope;
        read_as_float32(x_, {0, whole_.m}, {0, whole_.k}, wide_x_.data(), whole_.x_stride);
    }

    Linear part(Range rows, Range columns, Range depth) const {
        Linear job = whole_;
        weight_.choose(job, columns, depth);
        job.x += rows.first * job.x_stride + depth.first * kFloatBytes;
        job.bias = job.bias && depth.first == 0 ? job.bias + bytes_of(job.bias_type, columns.first)
                                                : nullptr;
        job.y = y_.row(rows.first) + columns.first * kFloatBytes;
        job.y_stride = y_.stride();
        job.m = rows.count;
        return job;
    }

    // Columns are shared out first, since then each weight is widened once. How rows are cut never
    // changes the form of the product, and so never changes a bit.
    void run_in_parts(const Schedule& plan) const {
        const int64_t wanted =
            int64_t{plan.threads} * (plan.threads > 1 && uses_tiles(whole_) ? 2 : 1);
        int64_t across = std::min(wanted, divide_up(whole_.n, kColumnStep));
        int64_t down =
            std::clamp<int64_t>(whole_.m / kLeastRowsPerPart, 1, divide_up(plan.threads, across));
        if (buffers_) {
            across = std::max(across, divide_up(whole_.n, kBufferRows));
            down = divide_up(whole_.m, kBufferRows);
        }
        const int64_t kernel_bytes = scratch_bytes(whole_);
        const int64_t bytes_each = kernel_bytes + (buffers_ ? 4 * kBufferBytes : 0);
        plan.run(across * down, bytes_each, [&](int64_t begin, int64_t end, char* scratch) {
            for (int64_t i = begin; i < end; i++) {
                const Range rows = part_of(whole_.m, down, i / across);
                const Range columns = part_of(whole_.n, across, i % across, kColumnStep);
                if (buffers_) {
                    run_buffered(rows, columns, scratch, scratch + kernel_bytes);
                } else {
                    weight_.multiply(part(rows, columns, {0, whole_.k}), scratch);
                }
            }
        });
    }

    // Sums the products of slices along k, so that the buffers stay small however long k is.
    void run_buffered(Range rows, Range columns, char* scratch, char* buffers) const {
        char* x = buffers;
        char* total = buffers + 2 * kBufferBytes;
        char* slice = buffers + 3 * kBufferBytes;
        for (int64_t first = 0; first == 0 || first < whole_.k; first += kBufferColumns) {
            const Range depth = {first, std::min(kBufferColumns, whole_.k - first)};
            Linear job = part(rows, columns, depth);
            if (buffers_x_) {
                job.x = x;
                job.x_stride = depth.count * kFloatBytes;
                read_as_float32(x_, rows, depth, x, job.x_stride);
            }
            if (weight_.needs_buffer()) weight_.gather(job, columns, depth, buffers + kBufferBytes);
            job.y = first == 0 ? total : slice;
            job.y_stride = columns.count * kFloatBytes;
            weight_.multiply(job, scratch);
            if (first > 0) add_({total, slice, total, job.m * job.n});
        }
        y_.write(rows, columns, total);
    }

    // Memory is slow to deliver parts of short rows, so threads take whole rows of a (k, n) weight.
    // The choice and the slices depend on the shapes alone, so that the sums don't depend on
    // threads.
    bool prefers_slices() const {
        return whole_.transposed && whole_.m < kLeastBatchedRows && !buffers_ &&
               whole_.n <= kLongestSlicedRow && whole_.k >= 2 * kSliceDepth &&
               whole_.n * whole_.k >= kLeastSlicedWeights;
    }

    void run_sliced(const Schedule& plan) const {
        const int64_t slices = std::min(whole_.k / (2 * kSliceDepth) * 2, kMostSlices);
        const int64_t across =
            std::min(divide_up(plan.threads, slices), divide_up(whole_.n, kColumnStep));
        const int64_t row_bytes = y_.row_bytes();
        const int64_t slice_bytes = whole_.m * row_bytes;
        const ScratchMemory sums((slices - 1) * slice_bytes);
        plan.run(
            slices * across, scratch_bytes(whole_), [&](int64_t begin, int64_t end, char* scratch) {
                for (int64_t i = begin; i < end; i++) {
                    const int64_t slice = i / across;
                    const Range columns = part_of(whole_.n, across, i % across, kColumnStep);
                    Linear job = part({0, whole_.m}, columns, part_of(whole_.k, slices, slice));
                    if (slice > 0) {
                        job.y =
                            sums.data() + (slice - 1) * slice_bytes + columns.first * kFloatBytes;
                        job.y_stride = row_bytes;
                    }
                    weight_.multiply(job, scratch);
                }
            });
        const KernelScope scope;
        for (int64_t i = 0; i < slices - 1; i++) {
            add_({y_.row(0), sums.data() + i * slice_bytes, y_.row(0), whole_.n, whole_.m,
                  y_.stride(), row_bytes, y_.stride()});
        }
    }

    RowArray x_;
    Weight weight_;
    RowArray y_;
    Linear whole_;
    MapKernel add_ = active_kernels().arithmetic.with_array[kAdd][GG_TYPE_F32];
    ScratchMemory wide_x_;
    bool buffers_x_;
    bool buffers_;
};

}  // namespace

const View& make_product(const View& x, Shape weight, const View& bias, Output& output) {
    require_type("x", x, kComputable);
    require_rows("x", x);
    if (weight.ndim != 2) {
        refuse(GG_ERROR_ARGUMENT, "weight has shape ", weight, ", but it must be 2-D: (n, k)");
    }
    if (weight.dims[1] != x.width()) {
        refuse(GG_ERROR_ARGUMENT, "x has shape ", x.dimensions(), " and weight has shape ", weight,
               "; expected (..., k) and (n, k)",
               weight.dims[0] == x.width() ? ". For a weight stored as (k, n), pass weight.T" : "");
    }
    require_vector("bias", bias, weight.dims[0], "weight's rows");
    OwnedShape shape(x.dimensions().without_last());
    shape.append(weight.dims[0]);
    return output.make(GG_TYPE_F32, shape);
}

void linear(Caller& caller, const View& x, const View& weight, const View& bias, Output& output) {
    require_type("weight", weight, kWeights);
    const View& y = make_product(x, weight.value_shape(), bias, output);
    if (y.count == 0) return;
    const DenseVector biases(caller, bias, bias.type);
    Product(x, weight, biases.data(), bias.type, y).run(caller);
}

}  // namespace gg::ops
