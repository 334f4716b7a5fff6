// What the kernels and the operator share, to quantise under a matrix H.
//
// With the columns in a chosen order, H = C C' for a lower triangular C, and a row's e H e' is the
// sum of the squares of e C. Term j of that depends only on the errors from place j on. So the
// places are rounded from the last to the first, each to the level that best cancels what the
// later ones have carried to its term.
#pragma once

#include <cstdint>

namespace gg {

constexpr int kSide = 32;  // rows that are rounded together, and places in a square of C

// Of each 16 columns, the 8 of most importance lead: they lie side by side in the upper half of the
// places, and their group's scale is chosen as they are rounded. The other 8 follow, in the lower
// half, in the order of their own importance.
constexpr int kLeastGroup = 16;
constexpr int kLeads = kLeastGroup / 2;

// A number for each of kSide rows.
struct Strip {
    float row[kSide];
};

struct Square {
    Strip column[kSide];
};

// What is known of a column of H.
struct Column {
    float damping;    // what was added to its diagonal
    float stiffness;  // the square of C's diagonal
    float sureness;   // from 0 to 1: how well its own value foretells its error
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
    const float* diagonal;     // by column
    const Column* columns;     // by column
    const int32_t* order;      // the column at each place
    const int32_t* followers;  // the columns that follow the leads from place width / 2 on
    Strip* units;              // of each block, as an attempt has them for its groups
    Attempt plain;             // under the diagonal alone, so its targets are the values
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
