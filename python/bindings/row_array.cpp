#include "row_array.h"

#include <algorithm>

namespace gg {

AxisGroup::AxisGroup(const View& view, int first_axis, int end_axis) {
    lengths_[0] = 1;
    strides_[0] = 0;
    for (int axis = end_axis - 1; axis >= first_axis; axis--) {
        const int64_t length = view.shape[axis];
        count_ *= length;
        if (length <= 1) continue;
        if (ndim_ > 0 && view.strides[axis] == strides_[ndim_ - 1] * lengths_[ndim_ - 1]) {
            lengths_[ndim_ - 1] *= length;
        } else {
            lengths_[ndim_] = length;
            strides_[ndim_++] = view.strides[axis];
        }
    }
    ndim_ = std::max(ndim_, 1);
}

int64_t AxisGroup::offset(int64_t index) const {
    int64_t bytes = 0;
    for (int i = 0; i < ndim_ - 1; index /= lengths_[i++])
        bytes += index % lengths_[i] * strides_[i];
    return bytes + index * strides_[ndim_ - 1];
}

void RowArray::copy(Range rows, Range columns, char* buffer, bool to_buffer) const {
    constexpr int64_t kTileHeight = 32;  // so that a transposed copy stays in the cache
    const int64_t size = view_.item_size;
    for (int64_t r = 0, height = 0; r < rows.count; r += height) {
        height = std::min({rows.count - r, rows_.run_from(rows.first + r), kTileHeight});
        for (int64_t c = 0, width = 0; c < columns.count; c += width) {
            width = std::min(columns.count - c, columns_.run_from(columns.first + c));
            const Patch array = {row(rows.first + r) + columns_.offset(columns.first + c),
                                 rows_.stride(), columns_.stride()};
            const Patch dense = {buffer + (r * columns.count + c) * size, columns.count * size,
                                 size};
            copy_patch(to_buffer ? array : dense, to_buffer ? dense : array, height, width, size,
                       view_.swapped);
        }
    }
}

}  // namespace gg
