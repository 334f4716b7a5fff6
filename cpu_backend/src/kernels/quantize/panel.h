// What the kernels and the operator share, to quantise under a matrix H.
//
// With the columns in a chosen order, H = C C' for a lower triangular C, and a row's e H e' is the
// sum of the squares of e C. Term j of that depends only on the errors from place j on. So the
// places are rounded from the last to the first, each to the level that best cancels what the
// later ones have carried to its term.
#pragma once

#include <cstdint>

namespace gg {

// Rows that are rounded together, and places in a square of C. A square's columns are a run of
// neighbours, in which each 16 stay together, so a group's scale is chosen just as it is rounded.
constexpr int kSide = 32;
constexpr int kLeastGroup = 16;

// A number for each of kSide rows.
struct Strip {
    float row[kSide];
};

struct Square {
    Strip column[kSide];
};

// One way to round the rows.
struct Attempt {
    Strip* targets;  // by column: the values that are rounded to their nearest levels
    Strip* errors;   // by place
    Strip* groups;   // the scale and the offset that are stored for each, in turn
};

// kSide rows, each in a lane.
struct Panel {
    int64_t width;
    const float* diagonal;  // by column
    const int32_t* order;   // the column at each place
    Strip* units;           // of each block, as an attempt has them for its groups
    Attempt plain;          // under the diagonal alone, so its targets are the values
    Attempt swept;
    char* scratch;  // kQuantizeScratchBytes
};

struct SweepKernels {
    // Makes the plain attempt, and starts the other from its scales.
    void (*start)(const Panel& panel);
    // Rounds the kSide places from `first`, whose square of C is `diagonal`. `terms` has what the
    // later places carry to them, and gains their own errors' part.
    void (*round)(const Panel& panel, int64_t first, const Square& diagonal, Square& terms);
    // Writes kSide dense rows of blocks. Those where `gains` is above zero are the swept ones.
    void (*write)(const Panel& panel, const Strip& gains, char* blocks);
};

struct SquareKernels {
    // `next` is fetched meanwhile.
    using Product = void (*)(const Square& a, const Square& b, const Square* next, Square& sums);

    Product add_product;     // sums += a b
    Product add_transposed;  // sums += a b'
    // Of kSide by kSide values. Strides count floats.
    void (*transpose)(const float* from, int64_t from_stride, float* to, int64_t to_stride);
};

}  // namespace gg
