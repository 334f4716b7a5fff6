// What an instruction set offers: tables of kernels, and the arguments that they take.
//
// This header is compiled for every instruction set, so its functions are static. Kernels check
// nothing, expect the default floating-point environment, and take any alignment. Strides are in
// bytes.
#pragma once

#include <gg/base.h>

#include <cstdint>

namespace gg {

// Tables are indexed by gg_type, whose first values are these.
constexpr int kComputeTypes = 3;  // F32, F16, BF16
constexpr int kFloatTypes = 6;    // and F64, E4M3FN, E5M2
constexpr int kBlockTypes = 10;   // counted from GG_TYPE_Q4_0

// About what memory delivers to one core in the time that it takes to answer.
constexpr int64_t kBytesAhead = 1024;

// `rows` runs of `n` adjacent elements: z = f(x, y). z may be exactly x or y. Kernels loop over
// rows themselves, because a call costs as much as 64 elements.
struct Rows {
    const char* x;
    const char* y;
    char* z;
    int64_t n;
    int64_t rows = 1;
    int64_t x_stride = 0;
    int64_t y_stride = 0;
    int64_t z_stride = 0;
    bool stream = false;  // write past the cache where possible; the caller then fences
    // How far past an element of x lies one that will be read soon. A hint for prefetching, or 0.
    int64_t x_ahead = 0;
};

using MapKernel = void (*)(const Rows&);

// What a cast did to its values.
struct Loss {
    int64_t changed = 0;  // includes the next two
    int64_t flushed = 0;
    int64_t overflowed = 0;
    double largest_error = 0;  // among those that didn't overflow
};

struct CastKernels {
    MapKernel ieee[kFloatTypes][kFloatTypes];  // [from][to]
    MapKernel saturate[kFloatTypes][kFloatTypes];
    // The index of the first value that overflows, or n. Null where none can.
    int64_t (*first_overflow[kFloatTypes][kFloatTypes])(const char* src, int64_t n);
    // Adds to `loss` the differences between src and its cast dst.
    void (*count_loss[kComputeTypes][kComputeTypes])(const char* src, const char* dst, int64_t n,
                                                     Loss& loss);
    MapKernel dequantize[kBlockTypes];  // to float32; n counts values
};

enum Activation : uint8_t { kGelu, kGeluErf, kGeluQuick, kSilu, kActivations };
enum Arithmetic : uint8_t { kAdd, kMul, kArithmetics };

struct ElementwiseKernels {
    int64_t (*lanes)();
    MapKernel activation[kActivations][kComputeTypes];
    MapKernel gelu_table;
    MapKernel with_array[kArithmetics][kComputeTypes];
    MapKernel with_number[kArithmetics][kComputeTypes];  // y is one element for each row
    MapKernel fill[kFloatTypes];                         // z = the one element at y
};

// y (m, n) = x (m, k) times weight, plus bias. x and y are float32, with adjacent columns.
struct Linear {
    const char* x;
    int64_t x_stride;
    const char* weight;
    int64_t weight_stride;
    bool transposed;   // the weight is k rows of n, not n rows of k
    const char* bias;  // or null
    gg_type bias_type;
    char* y;
    int64_t y_stride;
    int64_t m, n, k;
    float* scratch;  // kLinearScratchBytes, aligned to 64
};

constexpr int64_t kLinearScratchBytes = int64_t{768} * 1024;

// Whether x has enough rows to repay widening the weights into scratch. If not, scratch may be
// null.
static constexpr bool needs_scratch(const Linear& job) {
    return job.m >= (job.transposed ? 4 : 20);
}

static constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

// For rows of this many bytes with gaps between them, how many rows ahead to prefetch. It is 0 for
// rows so long that the rest of the same row is what matters.
static constexpr int64_t rows_ahead(int64_t row_bytes) {
    return row_bytes > 8 * kBytesAhead ? 0 : divide_up(2 * kBytesAhead, row_bytes + 64);
}

struct Softmax {
    Rows rows;
    float scale;
    // Row i sees first_visible + i columns, within 0 and n. Pass n for no mask.
    int64_t first_visible;
};

struct Norm {
    Rows rows;
    const char* weight;  // or null
    const char* bias;    // or null
    float eps;
    bool center;  // layer norm if set, else RMS norm
};

struct ReductionKernels {
    // An output's bits depend on k, the layout and needs_scratch, but not on where it lies in y.
    void (*linear[kComputeTypes])(const Linear&);  // [weight]
    void (*softmax[kComputeTypes])(const Softmax&);
    void (*norm[kComputeTypes][kComputeTypes])(const Norm&);  // [x][weight and bias]
};

struct Kernels {
    const char* name;
    const CastKernels& cast;
    const ElementwiseKernels& elementwise;
    const ReductionKernels& reduction;
};

}  // namespace gg
