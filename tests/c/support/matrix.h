// Rows with padding between them, against a guard page, for the kernels that reduce over a row.
#pragma once

#include <vector>

#include "support/guarded_buffer.h"

namespace gg::test {

class Matrix {
public:
    // `gap` and `padding` are in bytes, so an odd one misaligns the rows.
    Matrix(const Array& dense, int64_t rows, Edge edge, int64_t padding = 0, int64_t gap = 0);

    char* data() const { return copy_.data(); }
    int64_t stride() const { return row_bytes_ + padding_; }

    // Those of the first three axes, where its rows are (batch, heads, rows).
    void set_strides(int64_t (&strides)[3], int64_t heads, int64_t rows) const {
        strides[0] = heads * rows * stride();
        strides[1] = rows * stride();
        strides[2] = stride();
    }

    // The rows as they are now. Fails if the padding has changed.
    Array read() const;

private:
    gg_type type_;
    int64_t rows_, row_bytes_, padding_;
    GuardedCopy copy_;
};

// What an output holds before the call.
Array all_nan(gg_type type, int64_t size);
std::vector<double> to_doubles(const Array& array);
bool same_bits(const Array& a, const Array& b);

// Each result must be within its bound of the exact one, and half an ULP more in a 16-bit type.
void check_close(const Array& got, const std::vector<double>& exact,
                 const std::vector<double>& bounds);

}  // namespace gg::test
