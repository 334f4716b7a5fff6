// A matrix of importance H, ordered, damped and factored as kernels/quantize/panel.h describes.
#pragma once

#include "array/row_array.h"
#include "kernels/quantize/table.h"
#include "ops/caller.h"

namespace gg {

// It lies in one array of floats that it doesn't own, so Python can keep it between calls.
class Factor {
public:
    static int64_t floats_for(int64_t width);

    Factor(char* memory, int64_t width);

    // Refuses an H that isn't finite, or is far from positive semi-definite. `tokens` is how many
    // inputs H is the mean of, or 0 to take it as exact.
    void compute(Caller& caller, const View& moments, double tokens);
    // Whether its indices can be followed.
    bool is_sound() const;

    // Squares along a side of C.
    int64_t side() const { return width / kSide; }
    // For row >= column. A row's squares lie together.
    Square& square(int64_t row, int64_t column) const {
        return squares_[row * (row + 1) / 2 + column];
    }
    // C C' is the damped H divided by this.
    float scale() const { return *scale_; }

    // Adds to `sums` what the squares of `strips` from `first` on give to square `index` of strips
    // C.
    void add_column(const Square* strips, int64_t first, int64_t index, Square& sums) const;
    // Divides kSide rows, whose columns are in the order of the places, by C C'. It gives up if the
    // caller is interrupted, and needs a KernelScope.
    void solve(Caller& caller, Square* b, Square& sums) const;

    int64_t width;
    float* diagonal;  // of H
    float* damping;   // what was added to it, in the scale of C
    int32_t* order;   // the column at each place

private:
    void read_diagonal(Caller& caller, const RowArray& rows);
    void read_square(const RowArray& moments, int64_t row, int64_t column, Square* buffers) const;
    void bring_forward(int64_t index);
    void sort_run(int64_t index, Square& buffer);
    void substitute(Square* b, int64_t index, Square& sums) const;
    bool decompose(Caller& caller, const RowArray& moments);

    const SquareKernels& kernels_;
    Square* squares_;
    float* scale_;
};

}  // namespace gg
