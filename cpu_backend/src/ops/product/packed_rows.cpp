#include "ops/product/packed_rows.h"

#include "ops/product/packed_plan.h"
#include "runtime/cache.h"
#include "runtime/schedule.h"

namespace gg::ops {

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

void PackedRows::add(const gg_packed& weight) {
    constexpr double kNanosecondsPerByte = 1.0 / 30;
    constexpr double kNanosecondsPerByteOfX = 0.003;  // for each row of the weight
    const PackedMethod method = method_of(weight);
    const int64_t bytes = divide_up(weight.k(), kPlainBlock) * method.prepared_bytes;
    const Weight* same = std::find_if(weights_, weights_ + count_, [&](const Weight& earlier) {
        return earlier.method.prepare == method.prepare;
    });
    const bool is_new = same == weights_ + count_;
    weights_[count_++] = {&weight, method, is_new, is_new ? row_bytes_ : same->form_at, bytes};
    if (is_new) row_bytes_ += bytes;
    strip_rows_ = std::min(strip_rows_, even_share(x_.rows(), method.most_strip_rows));
    fetching_ += kNanosecondsPerByte * static_cast<double>(weight.bytes);
    each_row_ += kNanosecondsPerByteOfX * static_cast<double>(bytes * weight.n());
}

void PackedRows::prepare(Range rows, Held held, int64_t first, char* buffer) const {
    for (int64_t row = 0; row < rows.count; row += strip_rows_) {
        const Range strip = {rows.first + row, std::min(strip_rows_, rows.count - row)};
        PackedInput input = {x_.row(strip.first), x_.stride(), x_.view().type,
                             strip.count,         x_.width(),  nullptr};
        if (!x_.is_matrix()) {
            x_.read(strip, {0, x_.width()}, buffer);
            input.x = buffer;
            input.x_stride = x_.row_bytes();
        }
        for (const Weight* w = weights_; w < weights_ + count_; w++) {
            input.prepared = held.data + held.capacity * w->form_at + (first + row) * w->form_bytes;
            if (w->prepares) w->method.prepare(input);
        }
    }
}

void PackedRows::prepare(Caller& caller, Range rows, Held held) const {
    if (row_bytes_ == 0) return;
    const Schedule plan(caller, 0.1 * static_cast<double>(rows.count * x_.width()));
    plan.run(divide_up(rows.count, strip_rows_), buffer_bytes(rows.count),
             [&](int64_t begin, int64_t end, char* scratch) {
                 const int64_t first = begin * strip_rows_;
                 const int64_t count = std::min(end * strip_rows_, rows.count) - first;
                 prepare({rows.first + first, count}, held, first, scratch);
             });
}

void PackedRows::multiply(int weight, Held held, Range rows, Range columns, const Sums& sums,
                          char* scratch) const {
    const Weight& w = weights_[weight];
    w.method.multiply({held.data + held.capacity * w.form_at + rows.first * w.form_bytes,
                       strip_rows_, w.packed->panel(columns.first / kPanelRows),
                       w.packed->panel_bytes, sums.bias, sums.bias_type, sums.data, sums.stride,
                       rows.count, columns.count, w.packed->k(), scratch, favours_far_prefetch()});
}

}  // namespace gg::ops
