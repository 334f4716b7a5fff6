// One instruction set's activations, arithmetic and fills.
#include "kernels/gelu_table.h"
#include "kernels/loop.h"
#include "math/activations.h"

namespace gg {
namespace {

template <class Format, F32 (*kFunction)(F32)>
GG_KERNEL void activate(const Rows& job) {
    map_unary<Format, Format>(job, [](F32 x) { return kFunction(x); });
}

GG_KERNEL void gelu_table(const Rows& job) {
    const float* table = gelu_results();
    map_unary<Float32, Float32>(job, [=](F32 x) { return gelu_by_table(x, table); });
}

// Rounding to float32 first never changes a 16-bit sum or product: it has over twice the bits.
template <class Format, F32 (*kOperation)(F32, F32)>
GG_KERNEL void with_array(const Rows& job) {
    map_rows<Format, Format>(job, [](const char* x, const char* y) {
        return [=](int64_t i, auto extent) {
            const int64_t at = i * Format::kSize;
            return kOperation(Format::load(x + at, extent), Format::load(y + at, extent));
        };
    });
}

template <class Format, F32 (*kOperation)(F32, F32)>
GG_KERNEL void with_number(const Rows& job) {
    map_rows<Format, Format>(job, [](const char* x, const char* y) {
        const float number = Format::load_one(y);
        return [=](int64_t i, auto extent) {
            return kOperation(Format::load(x + i * Format::kSize, extent), splat(number));
        };
    });
}

// Narrow elements are written as 32-bit words of copies.
template <int64_t kSize>
GG_KERNEL void fill(const Rows& job) {
    char copies[4];
    for (int64_t i = 0; i < 4; i += kSize) memcpy(copies + i, job.y, kSize);
    const auto word = read<uint32_t>(copies);
    const Rows words = {nullptr, nullptr, job.z,        job.n * kSize / 4, job.rows,
                        0,       0,       job.z_stride, job.stream};
    map_rows<Nothing, Float32>(words, [=](const char*, const char*) {
        return [=](int64_t, auto) { return as_float(splat_bits(word)); };
    });
    for (int64_t i = words.n * 4; i < job.n * kSize; i += kSize) {
        for (int64_t row = 0; row < job.rows; row++) {
            memcpy(job.z + row * job.z_stride + i, copies, kSize);
        }
    }
}

// No vector of 32-bit copies holds a double, so this loop is left to the compiler.
void fill_doubles(const Rows& arguments) {
    const Rows job = arguments;
    const auto word = read<uint64_t>(job.y);
    for (int64_t row = 0; row < job.rows; row++) {
        for (int64_t i = 0; i < job.n; i++) write(job.z + row * job.z_stride + 8 * i, word);
    }
}

int64_t count_lanes() { return lanes(); }

template <class... Formats>
constexpr ElementwiseKernels table_of() {
    return {
        count_lanes,
        {{activate<Formats, gelu>...},
         {activate<Formats, gelu_erf>...},
         {activate<Formats, gelu_quick>...},
         {activate<Formats, silu>...}},
        gelu_table,
        {{with_array<Formats, add>...}, {with_array<Formats, mul>...}},
        {{with_number<Formats, add>...}, {with_number<Formats, mul>...}},
        {fill<4>, fill<2>, fill<2>, fill_doubles, fill<1>, fill<1>},
    };
}

}  // namespace

namespace GG_ISA {
extern constexpr ElementwiseKernels kElementwiseKernels = table_of<Float32, Float16, BFloat16>();
}  // namespace GG_ISA
}  // namespace gg
