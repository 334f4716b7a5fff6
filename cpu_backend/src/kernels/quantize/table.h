// The quantisers: float32 values in, blocks out.
#pragma once

#include "kernels/quantize/panel.h"
#include "kernels/table.h"

namespace gg {

constexpr float kLargestHalf = 65504;

// The values that are best handed to a quantiser at a time: a tile of any format.
constexpr int64_t kQuantizePiece = 4096;

// What a quantiser needs of its own, aligned to a cache line.
constexpr int64_t kQuantizeScratchBytes = 64 << 10;

// The values must be finite, and within the format's reach. `importance` is null, or has a weight
// for each value. Both are aligned as floats.
using Quantizer = void (*)(const float* values, const float* importance, int64_t block_count,
                           char* blocks, char* scratch);

struct QuantizeKernels {
    // Whether no magnitude exceeds `limit`, and none is NaN. `count` is a multiple of 32.
    bool (*all_within)(const float* values, int64_t count, float limit);
    Quantizer quantize[kTypeSlots];  // null for a type that isn't written
    SweepKernels sweep[kTypeSlots];
    SquareKernels squares;
};

}  // namespace gg
