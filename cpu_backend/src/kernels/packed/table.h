// Products with a packed weight: what the three families of them offer.
//
// The weight is a row of panels, each of kPanelRows of its rows. A panel is a row of blocks: ggml's
// for a quantised type, and kPlainBlock values for a float type. A block has the fields of its
// type, in their order and the CPU's byte order, but each field stands kPanelRows times in a row,
// once for each row. Fields are a float, a pair of bf16, a scale, or four bytes of codes. Only
// the bits of some codes and signs move: see odd_codes.h and ops/packing/panel_layout.cpp.
//
// So a vector's lanes are outputs, and x is broadcast. No sum crosses lanes, which is why its order
// is the same on any width of vector and for any number of rows of x. Padding is zero.
#pragma once

#include <gg/base.h>

#include <cstdint>

namespace gg {

constexpr int64_t kPanelRows = 16;
constexpr int64_t kPlainBlock = 32;
constexpr int64_t kWidestTile = 64;

// A strip of m rows of k adjacent values, and where their prepared form goes.
struct PackedInput {
    const char* x;
    int64_t x_stride;
    gg_type type;  // F32, F16 or BF16
    int64_t m, k;
    char* prepared;
};

// y (m, n) = x times the weight's rows from a panel on, plus bias.
struct PackedProduct {
    const char* prepared;
    int64_t strip_rows;
    const char* panels;
    int64_t panel_bytes;
    const char* bias;  // or null
    gg_type bias_type;
    char* y;  // float32, with adjacent columns
    int64_t y_stride;
    int64_t m, n, k;
    char* scratch;  // packed_scratch_bytes(m), aligned to 64
    bool far_prefetch = false;
};

constexpr int64_t kExpandedBytes = int64_t{64} * 1024;

static constexpr int64_t packed_scratch_bytes(int64_t m) {
    return m == 1 ? 0 : kExpandedBytes + (m + 1) * kWidestTile * 4;
}

// One way to multiply one type of weight. Rows are prepared in strips of one height, apart
// from the last, and can be multiplied in parts that begin at a strip.
struct PackedMethod {
    int64_t most_strip_rows;
    int64_t prepared_bytes;               // for each 32 values of a row, or part of 32
    void (*prepare)(const PackedInput&);  // methods with the same one can share its work
    void (*multiply)(const PackedProduct&);
    // Whether a panel's products could miss the error bound. Null if none can.
    bool (*misses_bound)(const char* panel, int64_t bytes) = nullptr;
    // A range of the weight's rows wastes no work if it is a multiple of this.
    int64_t column_step = kWidestTile;
};

// `method` gives null for a type that the family doesn't take.
struct PackedFloat32Kernels {
    const PackedMethod* (*method)(gg_type weight);
    void (*prepare_as_bf16)(const PackedInput&);  // serves any of its methods
};

struct PackedInt8Kernels {
    const PackedMethod* (*method)(gg_type weight);
};

struct PackedBf16Kernels {
    const PackedMethod* (*method)(gg_type weight);  // takes none without the instructions
};

}  // namespace gg
