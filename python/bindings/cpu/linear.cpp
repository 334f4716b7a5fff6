// gg.cpu.linear: shares the product among threads, and buffers the operands that kernels can't
// read.
#include <algorithm>

#include "cpu/dense_vector.h"
#include "cpu/functions.h"
#include "dispatch/dispatch.h"
#include "engine.h"
#include "row_array.h"
#include "runtime/scratch.h"

namespace gg {
namespace {

using Range = RowArray::Range;

constexpr int64_t kColumnStep = 64;  // whole panels and cache lines on most instruction sets
constexpr int64_t kLeastRowsPerPart = 48;
constexpr int64_t kSliceDepth = 192;
constexpr int64_t kMostSlices = 8;
constexpr int64_t kLongestSlicedRow = 16384;
constexpr int64_t kLeastSlicedWeights = int64_t{1} << 18;
// A buffered operand passes through in parts of at most this many rows and columns.
constexpr int64_t kBufferRows = 256;
constexpr int64_t kBufferColumns = 1024;
constexpr int64_t kBufferBytes = kBufferRows * kBufferColumns * sizeof(float);

// Part `index` of `parts` nearly equal ones, which begin at multiples of `step`.
Range part_of(int64_t length, int64_t parts, int64_t index, int64_t step = 1) {
    const auto start = [&](int64_t i) {
        return std::min(length, divide_up(length, step) * i / parts * step);
    };
    return {start(index), start(index + 1) - start(index)};
}

class Product {
public:
    Product(const Operand& x, const Operand& weight, const Operand& bias, const View& y)
        : x_(x, x.ndim - 1),
          weight_(weight, 1),
          y_(y, y.ndim - 1),
          kernel_(active_kernels().reduction.linear[weight.type]),
          bias_size_(bias.item_size) {
        whole_.transposed =
            !weight_.has_dense_rows() && !weight.swapped && weight.strides[0] == weight.item_size;
        whole_.weight_stride = weight.strides[whole_.transposed ? 1 : 0];
        whole_.bias = bias.data;
        whole_.bias_type = bias.type;
        whole_.m = y_.rows().count();
        whole_.n = y_.width();
        whole_.k = x_.width();
        buffers_weight_ = !whole_.transposed && !weight_.has_dense_rows();
        buffers_ = whole_.k > 0 && (buffers_weight_ || !x_.is_matrix());
        buffers_ |= !y_.is_matrix();
    }

    void run() const {
        const double weights = static_cast<double>(whole_.n) * static_cast<double>(whole_.k);
        const Schedule plan = schedule(weights * (0.06 + 0.02 * static_cast<double>(whole_.m)));

        if (prefers_slices()) return run_sliced(plan);

        // Columns are shared out first, since then each weight is widened once. How rows are cut
        // never changes needs_scratch, and so never changes a bit.
        const int64_t wanted =
            int64_t{plan.threads} * (plan.threads > 1 && needs_scratch(whole_) ? 2 : 1);
        int64_t across = std::min(wanted, divide_up(whole_.n, kColumnStep));
        int64_t down =
            std::clamp<int64_t>(whole_.m / kLeastRowsPerPart, 1, divide_up(plan.threads, across));
        if (buffers_) {
            across = std::max(across, divide_up(whole_.n, kBufferRows));
            down = divide_up(whole_.m, kBufferRows);
        }

        const int64_t kernel_bytes = needs_scratch(whole_) ? kLinearScratchBytes : 0;
        const int64_t bytes_each = kernel_bytes + (buffers_ ? 4 * kBufferBytes : 0);
        const ScratchMemory scratch(std::min<int64_t>(plan.threads, across * down) * bytes_each);
        if (scratch.failed()) throw std::bad_alloc();
        execute(plan, across * down, [&](int64_t begin, int64_t end, int worker) {
            char* memory = scratch.data() + worker * bytes_each;
            for (int64_t i = begin; i < end; i++) {
                const Range rows = part_of(whole_.m, down, i / across);
                const Range columns = part_of(whole_.n, across, i % across, kColumnStep);
                Linear job = part(rows, columns);
                job.scratch = reinterpret_cast<float*>(memory);
                buffers_ ? run_buffered(job, rows, columns, memory + kernel_bytes) : kernel_(job);
            }
        });
    }

private:
    Linear part(Range rows, Range columns) const {
        Linear job = whole_;
        job.x = x_.row(rows.first);
        job.x_stride = x_.rows().stride();
        job.weight = weight_.row(columns.first);
        job.bias += columns.first * bias_size_;
        job.y = y_.row(rows.first) + columns.first * sizeof(float);
        job.y_stride = y_.rows().stride();
        job.m = rows.count;
        job.n = columns.count;
        return job;
    }

    // Memory is slow to deliver parts of short rows, so threads take whole rows of a (k, n) weight.
    // The choice and the slices depend on the shapes alone, so that the sums don't depend on
    // threads.
    bool prefers_slices() const {
        return whole_.transposed && !needs_scratch(whole_) && !buffers_ &&
               whole_.n <= kLongestSlicedRow && whole_.k >= 2 * kSliceDepth &&
               whole_.n * whole_.k >= kLeastSlicedWeights;
    }

    void run_sliced(const Schedule& plan) const {
        const int64_t slices = std::min(whole_.k / (2 * kSliceDepth) * 2, kMostSlices);
        const int64_t across =
            std::min(divide_up(plan.threads, slices), divide_up(whole_.n, kColumnStep));
        const int64_t slice_bytes = whole_.m * y_.row_bytes();
        const ScratchMemory sums((slices - 1) * slice_bytes);
        if (sums.failed()) throw std::bad_alloc();
        execute(plan, slices * across, [&](int64_t begin, int64_t end, int) {
            for (int64_t i = begin; i < end; i++) {
                const int64_t slice = i / across;
                const Range depth = part_of(whole_.k, slices, slice);
                const Range columns = part_of(whole_.n, across, i % across, kColumnStep);
                Linear job = part({0, whole_.m}, columns);
                job.x += depth.first * sizeof(float);
                job.weight += depth.first * job.weight_stride;
                job.k = depth.count;
                if (slice > 0) {
                    job.bias = nullptr;
                    job.y = sums.data() + (slice - 1) * slice_bytes + columns.first * sizeof(float);
                    job.y_stride = y_.row_bytes();
                }
                kernel_(job);
            }
        });
        execute({}, slices - 1, [&](int64_t begin, int64_t end, int) {
            const int64_t stride = y_.rows().stride();
            for (int64_t i = begin; i < end; i++) {
                add_({y_.row(0), sums.data() + i * slice_bytes, y_.row(0), whole_.n, whole_.m,
                      stride, y_.row_bytes(), stride});
            }
        });
    }

    // Sums the products of slices along k, so that the buffers stay small however long k is.
    void run_buffered(const Linear& direct, Range rows, Range columns, char* memory) const {
        char* x = memory;
        char* weight = memory + kBufferBytes;
        char* total = memory + 2 * kBufferBytes;
        char* slice = memory + 3 * kBufferBytes;
        for (int64_t first = 0; first == 0 || first < direct.k; first += kBufferColumns) {
            const Range depth = {first, std::min(kBufferColumns, direct.k - first)};
            Linear job = direct;
            job.k = depth.count;
            x_.read(rows, depth, x);
            job.x = x;
            job.x_stride = depth.count * x_.item_size();
            if (buffers_weight_) {
                weight_.read(columns, depth, weight);
                job.weight = weight;
                job.weight_stride = depth.count * weight_.item_size();
            } else {
                job.weight += first * (job.transposed ? job.weight_stride : weight_.item_size());
            }
            job.y = first == 0 ? total : slice;
            job.y_stride = columns.count * y_.item_size();
            if (first > 0) job.bias = nullptr;
            kernel_(job);
            if (first > 0) add_({total, slice, total, job.m * job.n});
        }
        y_.write(rows, columns, total);
    }

    RowArray x_;
    RowArray weight_;
    RowArray y_;
    void (*kernel_)(const Linear&);
    MapKernel add_ = active_kernels().elementwise.with_array[kAdd][GG_TYPE_F32];
    int64_t bias_size_;
    Linear whole_ = {};
    bool buffers_weight_;
    bool buffers_;
};

constexpr Signature kLinear = {"linear",
                               {"x", "weight", "bias", "out"},
                               2,
                               2,
                               3,
                               R"(linear($module, x, weight, /, bias=None, *, out=None)
--

x @ weight.T + bias in float32, with no widened copy of the weight.

x is float32 of shape (..., k). weight, of shape (n, k), and bias, of shape (n,), are float32,
float16 or bfloat16. A transposed view of a (k, n) array needs no copy. The error is within
(k + 2) * 2^-24 * (sum(|x * w|) + |bias|).

>>> gg.cpu.linear([1, 2], np.float16([[3, 4], [5, 6]]), [0.5, 0.5]).tolist()
[11.5, 17.5]
)"};

Ref linear(const Call& call) {
    Operand x = input(call, "x", call[0], only(GG_TYPE_F32));
    Operand weight = input(call, "weight", call[1], computable());
    if (x.ndim == 0 || weight.ndim != 2 || weight.shape[1] != x.shape[x.ndim - 1]) {
        fail(PyExc_ValueError,
             "linear: x has shape %R and weight has shape %R; expected (..., k) and (n, k). For a "
             "weight stored as (k, n), pass weight.T",
             x.dimensions().tuple().get(), weight.dimensions().tuple().get());
    }
    Operand bias =
        vector_argument(call, "bias", call.optional(2), weight.shape[0], "weight's rows");
    OwnedShape shape;
    shape.append(x.shape, x.ndim - 1);
    shape.append(weight.shape, 1);
    Result result(call, call.optional(3), {GG_TYPE_F32}, shape, nullptr);
    result.protect(x, false);
    result.protect(weight, false);
    prepare_vector(bias, bias.type, result);
    if (result.count > 0) Product(x, weight, bias, result).run();
    return result.finish();
}

}  // namespace

void define_linear(PyObject* module) { define<kLinear, linear>(module); }

}  // namespace gg
