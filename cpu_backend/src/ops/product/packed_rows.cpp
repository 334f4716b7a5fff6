#include "ops/product/packed_rows.h"

#include "runtime/schedule.h"

namespace gg::ops {

void PackedRows::add(const gg_packed& weight) {
    const PackedMatrix matrix(weight, 0);
    const int64_t bytes = matrix.prepared_row_bytes();
    const Weight* same = std::find_if(weights_, weights_ + count_, [&](const Weight& earlier) {
        return earlier.matrix.method.prepare == matrix.method.prepare;
    });
    const bool is_new = same == weights_ + count_;
    weights_[count_++] = {matrix, is_new, is_new ? row_bytes_ : same->form_at, bytes};
    if (is_new) row_bytes_ += bytes;
    strip_rows_ = std::min(strip_rows_, matrix.strip_rows(x_.rows()));
    fetching_ += matrix.fetching();
    each_row_ += matrix.each_row();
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
            if (w->prepares) w->matrix.method.prepare(input);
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
    w.matrix.multiply(held.data + held.capacity * w.form_at + rows.first * w.form_bytes, rows.count,
                      strip_rows_, columns, sums, scratch);
}

}  // namespace gg::ops
