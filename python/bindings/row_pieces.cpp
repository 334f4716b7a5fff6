#include "row_pieces.h"

#include <algorithm>

namespace gg {

RowPieces::RowPieces(const RowArray& from, gg_type type, const RowArray* to)
    : from_(from),
      to_(to),
      block_values_(gg_type_block_values(type)),
      block_elements_(gg_type_block_bytes(type) / from.item_size()),
      values_(from.width() / block_elements_ * block_values_) {}

void RowPieces::convert(int64_t from_row, int64_t to_row, int64_t piece, bool stream,
                        Kernel kernel) const {
    alignas(64) char source[kPieceValues * sizeof(double)];
    alignas(64) char result[kPieceValues * sizeof(double)];
    const int64_t first = piece * kPieceValues;
    Rows job = {source, nullptr, result, std::min(kPieceValues, values_ - first)};
    if (from_.has_dense_rows()) {
        job.x = from_.row(from_row) + elements(first) * from_.item_size();
    } else {
        from_.read({from_row, 1}, {elements(first), elements(job.n)}, source);
    }
    if (to_ != nullptr && to_->has_dense_rows()) {
        job.z = to_->row(to_row) + first * to_->item_size();
        job.stream = stream;
    }
    kernel(job);
    if (to_ != nullptr && job.z == result) to_->write({to_row, 1}, {first, job.n}, result);
}

void RowPieces::convert_all(const Schedule& schedule, Kernel kernel) const {
    const int64_t pieces = pieces_per_row();
    execute(schedule, from_.rows().count() * pieces, [&](int64_t begin, int64_t end, int) {
        for (int64_t i = begin; i < end; i++) {
            convert(i / pieces, i / pieces, i % pieces, schedule.stream, kernel);
        }
    });
}

void convert_blocks(const View& blocks, gg_type type, const View& out, Kernel kernel) {
    const int leading_axes = blocks.dense && out.dense ? 0 : blocks.ndim - 1;
    const RowArray from(blocks, leading_axes);
    const RowArray to(out, leading_axes);
    const int64_t bytes = blocks.count + out.count * out.item_size;
    RowPieces(from, type, &to).convert_all(schedule(2 * moving(bytes), bytes), kernel);
}

}  // namespace gg
