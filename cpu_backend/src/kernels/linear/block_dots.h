// One row of x, and a weight of blocks or of e4m3. Each block is unpacked just before it is used.
#pragma once

#include "kernels/linear/common.h"
#include "math/blocks.h"
#include "simd/e4m3.h"
#include "simd/halves.h"

namespace gg {
namespace {

// Loads widen and broadcast for less than the shuffles that a compiler would put in their place.
template <class Array>
void through_memory(Array& array) {
    __asm__("" : "+m"(array));
}

// A reader unpacks kValues weights from the kBytes at p. add_run then adds to `sum` the products of
// 32 of them with x(0) to x(31).
template <class Block>
struct BlockReader {
    static constexpr int64_t kValues = Block::kValues;
    static constexpr int64_t kBytes = Block::kBytes;

    alignas(kByteLanes) char levels[kValues];
    alignas(kByteLanes) float scales[kValues == 32 ? 1 : kMostGroups];
    alignas(kByteLanes) float minimums[kValues == 32 ? 1 : kMostGroups];

    void unpack(const char* p) {
        if constexpr (Block::kStoresLevels) {
            char unused[kValues];
            Block::unpack(p, {unused, scales, minimums});
        } else {
            Block::unpack(p, {levels, scales, minimums});
            through_memory(levels);
        }
        if constexpr (!Block::kStoresLevels) through_memory(scales);
        if constexpr (Block::kHasMinimum) through_memory(minimums);
    }

    template <class X>
    F32 add_run(const char* p, int64_t run, X x, F32 sum) const {
        const char* bytes = Block::kStoresLevels ? p + Block::kCodesAt : levels + 32 * run;
        const auto level = [=](int64_t i) { return to_float(load8_signed(bytes + i, Whole{})); };
#pragma GCC unroll 2
        for (int64_t first = 0; first < 32; first += Block::kGroup) {
            const int64_t group = run * (32 / Block::kGroup) + first / Block::kGroup;
            const F32 scale = splat(scales[group]);
            if constexpr (Block::kHasMinimum) {
                // Summed apart, scales and minimums could cancel. So each weight is made first.
#pragma GCC unroll 4
                for (int64_t i = first; i < first + Block::kGroup; i += lanes()) {
                    sum = fma(x(i), fma(scale, level(i), splat(minimums[group])), sum);
                }
            } else {
                F32 unscaled = mul(x(first), level(first));
#pragma GCC unroll 4
                for (int64_t i = first + lanes(); i < first + Block::kGroup; i += lanes()) {
                    unscaled = fma(x(i), level(i), unscaled);
                }
                sum = fma(scale, unscaled, sum);
            }
        }
        return sum;
    }
};

struct E4M3Reader {
    static constexpr int64_t kValues = 64;
    static constexpr int64_t kBytes = 64;

    alignas(kCacheLine) char halves[2 * kValues];

    void unpack(const char* p) {
#pragma GCC unroll 8
        for (int64_t i = 0; i < kValues; i += kHalfLanes) {
            write<Halves>(halves + 2 * i, e4m3_as_f16(load_signed_bytes(p + i)));
        }
        through_memory(halves);
    }

    template <class X>
    F32 add_run(const char* /*p*/, int64_t run, X x, F32 sum) const {
#pragma GCC unroll 4
        for (int64_t i = 0; i < 32; i += lanes()) {
            sum =
                fma(mul(x(i), splat(256)), Float16::load(halves + 64 * run + 2 * i, Whole{}), sum);
        }
        return sum;
    }
};

// Readers multiply in an order that can overflow where the product itself doesn't. This one can't.
[[gnu::cold]] GG_KERNEL inline float careful_dot(const Linear& job, const char* weight,
                                                 int64_t count) {
    constexpr int64_t kPiece = 256;
    char values[kPiece * Float32::kSize];
    F32 sum = zero();
    for (int64_t first = 0; first < count; first += kPiece) {
        const int64_t n = smaller(kPiece, count - first);
        job.widen({weight + bytes_of(job.weight_type, first), nullptr, values, n});
        for (int64_t i = 0; i < n; i += lanes()) {
            sum = fma(Float32::load(job.x + (first + i) * Float32::kSize, Whole{}),
                      Float32::load(values + i * Float32::kSize, Whole{}), sum);
        }
    }
    return sum_lanes(sum);
}

// Adds the products of x's first job.k / kValues blocks to y. Rows of the weight are taken from
// far apart, since one core draws more from several places in memory than from one.
template <class Reader>
GG_KERNEL void add_block_dots(const Linear& job) {
    constexpr int kColumns = 4;
    const int64_t gap = divide_up(job.n, kColumns);
    const int64_t blocks = job.k / Reader::kValues;
    const int64_t ahead = weight_ahead(job, blocks * Reader::kBytes);
    for (int64_t column = 0; column < gap; column++) {
        const char* weights[kColumns];
        F32 sums[kColumns];
        for (int64_t c = 0; c < kColumns; c++) {
            weights[c] = job.weight + smaller(column + c * gap, job.n - 1) * job.weight_stride;
            sums[c] = zero();
        }
        const char* x = job.x;
        for (int64_t at = 0; at < blocks * Reader::kBytes; at += Reader::kBytes) {
            Reader readers[kColumns];
#pragma GCC unroll 4
            for (int64_t c = 0; c < kColumns; c++) {
                for (int64_t line = 0; line < Reader::kBytes; line += kCacheLine) {
                    prefetch(weights[c] + at, ahead + line);
                }
                readers[c].unpack(weights[c] + at);
            }
#pragma GCC unroll 1
            for (int64_t run = 0; run < Reader::kValues / 32; run++, x += 32 * Float32::kSize) {
                const auto factor = [=](int64_t i) {
                    return Float32::load(x + i * Float32::kSize, Whole{});
                };
#pragma GCC unroll 4
                for (int64_t c = 0; c < kColumns; c++) {
                    sums[c] = readers[c].add_run(weights[c] + at, run, factor, sums[c]);
                }
            }
        }
        float totals[kColumns];
#pragma GCC unroll 4
        for (int64_t c = 0; c < kColumns; c++) totals[c] = sum_lanes(sums[c]);
        for (int64_t c = 0, at = column; c < kColumns && at < job.n; c++, at += gap) {
            if (!__builtin_isfinite(totals[c])) {
                totals[c] =
                    careful_dot(job, job.weight + at * job.weight_stride, blocks * Reader::kValues);
            }
            char* y = job.y + at * Float32::kSize;
            write(y, read<float>(y) + totals[c]);
        }
    }
}

}  // namespace
}  // namespace gg
