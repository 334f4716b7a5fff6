// Converts rows of any layout piece by piece. A piece is a whole number of blocks of any type.
#pragma once

#include <gg/base.h>

#include "row_array.h"
#include "walk.h"

namespace gg {

class RowPieces {
public:
    // `to` may be null, for a kernel that only reads.
    RowPieces(const RowArray& from, gg_type type, const RowArray* to);

    int64_t values_per_row() const { return values_; }
    int64_t pieces_per_row() const { return divide_up(values_, kPieceValues); }

    void convert(int64_t from_row, int64_t to_row, int64_t piece, bool stream, Kernel kernel) const;

    // Every row to the row of the same number, in order if there is one thread.
    void convert_all(const Schedule& schedule, Kernel kernel) const;

private:
    static constexpr int64_t kPieceValues = 4096;

    // How many of the source's array elements hold this many values.
    int64_t elements(int64_t values) const { return values / block_values_ * block_elements_; }

    const RowArray& from_;
    const RowArray* to_;
    int64_t block_values_;
    int64_t block_elements_;
    int64_t values_;
};

// Fills `out`, which has the blocks' shape in values.
void convert_blocks(const View& blocks, gg_type type, const View& out, Kernel kernel);

}  // namespace gg
