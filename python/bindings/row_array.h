// An array seen as a list of rows: its leading axes number them, and the others make up each one.
#pragma once

#include "view.h"

namespace gg {

// Some axes of an array, merged where they can be, and numbered in C order.
class AxisGroup {
public:
    AxisGroup(const View& view, int first_axis, int end_axis);

    int64_t count() const { return count_; }
    int64_t offset(int64_t index) const;
    // From `index` on, this many lie stride() apart.
    int64_t run_from(int64_t index) const { return lengths_[0] - index % lengths_[0]; }
    int64_t stride() const { return strides_[0]; }
    bool is_one_run() const { return ndim_ == 1; }

private:
    int ndim_ = 0;
    int64_t count_ = 1;
    int64_t lengths_[kMaxDims];  // innermost first
    int64_t strides_[kMaxDims];
};

class RowArray {
public:
    RowArray(const View& view, int leading_axes)
        : view_(view), rows_(view, 0, leading_axes), columns_(view, leading_axes, view.ndim) {}

    const AxisGroup& rows() const { return rows_; }
    int64_t width() const { return columns_.count(); }
    int64_t item_size() const { return view_.item_size; }
    int64_t row_bytes() const { return width() * view_.item_size; }
    char* row(int64_t index) const { return view_.data + rows_.offset(index); }

    // Whether kernels can use the rows where they lie.
    bool has_dense_rows() const {
        return !view_.swapped &&
               (width() <= 1 || (columns_.is_one_run() && columns_.stride() == view_.item_size));
    }
    // And all of them in one call.
    bool is_matrix() const { return has_dense_rows() && rows_.is_one_run(); }

    struct Range {
        int64_t first;
        int64_t count;
    };
    Range whole_row() const { return {0, width()}; }

    // These copy between part of the array and a dense buffer in this machine's byte order.
    void read(Range rows, Range columns, char* buffer) const { copy(rows, columns, buffer, true); }
    void write(Range rows, Range columns, char* buffer) const {
        copy(rows, columns, buffer, false);
    }

private:
    void copy(Range rows, Range columns, char* buffer, bool to_buffer) const;

    View view_;
    AxisGroup rows_;
    AxisGroup columns_;
};

}  // namespace gg
