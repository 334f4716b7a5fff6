#include "ops/product/packed_rows.h"

#include "dispatch/dispatch.h"
#include "runtime/cache.h"
#include "runtime/schedule.h"

namespace gg::ops {
namespace {

// The weight is fetched and expanded once for each run of rows, which this many rows repay. More
// are taken while they fit the second cache, and fewer if they would take too much memory.
constexpr int64_t kEnoughRows = 264;
constexpr int64_t kMostRows = 1056;
constexpr int64_t kCachedBytes = int64_t{512} << 10;
constexpr int64_t kMostBytes = int64_t{4608} << 10;

// The size of the fewest nearly equal parts of at most `most`.
int64_t even_share(int64_t count, int64_t most) {
    return count <= most ? count : divide_up(count, divide_up(count, most));
}

int64_t rows_at_once(int64_t rows, int64_t row_bytes, int64_t step) {
    // Without values there are no tiles, and the kernel for one row gives the bias.
    if (rows == 1 || row_bytes == 0) return 1;
    const int64_t wanted = std::clamp(kCachedBytes / row_bytes, kEnoughRows, kMostRows);
    const int64_t most = std::clamp<int64_t>(kMostBytes / row_bytes, 1, wanted);
    return std::min({rows, most, round_up(even_share(rows, most), step)});
}

}  // namespace

PackedMethod method_of(const gg_packed& weight) {
    const Kernels& kernels = active_kernels();
    if (weight.compute == GG_COMPUTE_INT8 && !weight.needs_float32) {
        return *kernels.packed_int8.method(weight.type);
    }
    PackedMethod method = *kernels.packed_float32.method(weight.type);
    if (weight.compute == GG_COMPUTE_BF16) {
        if (const PackedMethod* dots = kernels.packed_bf16.method(weight.type)) return *dots;
        method.prepare = kernels.packed_float32.prepare_as_bf16;
    }
    return method;
}

PackedRows::PackedRows(const gg_packed& weight, const RowArray& x)
    : weight_(weight),
      x_(x),
      method_(method_of(weight)),
      strip_rows_(even_share(x.rows(), method_.most_strip_rows)),
      row_bytes_(divide_up(weight.shape[1], kPlainBlock) * method_.prepared_bytes),
      capacity_(rows_at_once(x.rows(), row_bytes_, row_step())),
      prepared_(capacity_ * row_bytes_) {}

int64_t PackedRows::buffer_bytes() const {
    return x_.is_matrix() ? 0 : std::min(strip_rows_, capacity_) * x_.row_bytes();
}

void PackedRows::prepare_strips(Range rows, char* prepared, char* buffer) const {
    for (int64_t row = 0; row < rows.count; row += strip_rows_) {
        const Range strip = {rows.first + row, std::min(strip_rows_, rows.count - row)};
        PackedInput input = {x_.row(strip.first), x_.stride(), x_.view().type,
                             strip.count,         x_.width(),  prepared + row * row_bytes_};
        if (!x_.is_matrix()) {
            x_.read(strip, {0, x_.width()}, buffer);
            input.x = buffer;
            input.x_stride = x_.row_bytes();
        }
        method_.prepare(input);
    }
}

void PackedRows::prepare(Caller& caller, Range rows) {
    if (row_bytes_ == 0) return;
    const Schedule plan(caller, 0.1 * static_cast<double>(rows.count * x_.width()));
    plan.run(divide_up(rows.count, strip_rows_), buffer_bytes(),
             [&](int64_t begin, int64_t end, char* buffer) {
                 const int64_t first = begin * strip_rows_;
                 const int64_t count = std::min(end * strip_rows_, rows.count) - first;
                 prepare_strips({rows.first + first, count}, prepared_.data() + first * row_bytes_,
                                buffer);
             });
}

void PackedRows::multiply_strips(const char* prepared, int64_t rows, Range columns,
                                 const Target& target, char* scratch) const {
    const char* bias =
        target.bias ? target.bias + bytes_of(target.bias_type, columns.first) : nullptr;
    method_.multiply({prepared, strip_rows_,
                      weight_.panels.get() + columns.first / kPanelRows * weight_.panel_bytes,
                      weight_.panel_bytes, bias, target.bias_type, target.y, target.stride, rows,
                      columns.count, weight_.shape[1], scratch, favours_far_prefetch()});
}

void PackedRows::multiply(Range rows, Range columns, const Target& target, char* scratch) const {
    multiply_strips(prepared_.data() + rows.first * row_bytes_, rows.count, columns, target,
                    scratch);
}

int64_t PackedRows::own_bytes(int64_t rows) const {
    return scratch_bytes() + rows * row_bytes_ + buffer_bytes();
}

void PackedRows::multiply_own(Range rows, const Target& target, char* scratch) const {
    char* prepared = scratch + scratch_bytes();
    prepare_strips(rows, prepared, prepared + rows.count * row_bytes_);
    multiply_strips(prepared, rows.count, {0, weight_.shape[0]}, target, scratch);
}

double PackedRows::nanoseconds(int64_t rows) const {
    constexpr double kBytesPerNanosecond = 30;
    constexpr double kNanosecondsPerByteOfX = 0.003;  // for each row of the weight
    const double products = kNanosecondsPerByteOfX * static_cast<double>(rows * row_bytes_) *
                            static_cast<double>(weight_.shape[0]);
    return static_cast<double>(weight_.bytes) / kBytesPerNanosecond + products;
}

}  // namespace gg::ops
