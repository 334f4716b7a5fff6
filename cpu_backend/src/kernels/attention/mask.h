// Reads masks of every type as one: a float32 to add, with -inf for a hidden key.
#pragma once

#include "kernels/attention/partial.h"

namespace gg {
namespace {

struct BooleanMask {
    static constexpr int64_t kSize = 1;

    template <class Extent>
    static F32 load(const char* p, Extent extent) {
        return select(equal_int(load8(p, extent), splat_bits(0)), splat(kHidden), zero());
    }
};

inline Mask lanes_below(int64_t count) {
    static constexpr float kIndices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return less(load_floats(kIndices), splat(static_cast<float>(count)));
}

// The lanes of v from `count` on become `filler`.
inline F32 first_lanes(F32 v, int64_t count, float filler) {
    return select(lanes_below(count), v, splat(filler));
}

template <class Format>
GG_KERNEL void widen_mask(const char* src, const HeadGroup& mask, int64_t count, float* bias) {
    for_each_loaded<Format::kSize>(
        src, mask.column_stride, mask.swapped, count,
        [](const char* p, auto extent) { return Format::load(p, extent); },
        [=](int64_t i, F32 v) { store_floats(bias + i, v); });
}

// Sets the row's bias and how much it sees, for the `count` keys from `first_key`.
inline void read_mask(const Attention& job, int64_t first_key, int64_t count, float* bias,
                      AttentionRow& row) {
    // A finite float64 stays finite, so that it hides no more than it would in float64.
    constexpr decltype(&widen_mask<Float32>) kWiden[] = {
        nullptr,
        widen_mask<BooleanMask>,
        widen_mask<Float64<false, true>>,
        widen_mask<Float32>,
        widen_mask<Float16>,
        widen_mask<BFloat16>,
    };
    kWiden[static_cast<int>(job.mask_type)](row.mask + first_key * job.mask.column_stride, job.mask,
                                            count, bias);
    const auto differs = [&](int64_t i, int64_t end, float value) {
        const F32 v = first_lanes(load_floats(bias + i), end - i, value);
        return any(equal_int(where(equal(v, splat(value)), splat_bits(1)), splat_bits(0)));
    };
    int64_t seen = count;
    while (seen > 0 && !differs((seen - 1) / lanes() * lanes(), seen, kHidden)) {
        seen = (seen - 1) / lanes() * lanes();
    }
    while (seen > 0 && bias[seen - 1] == kHidden) seen--;
    int64_t plain = 0;
    while (plain < seen && !differs(plain, seen, 0)) plain += lanes();
    row.seen = seen;
    row.bias = plain < seen ? bias : nullptr;
}

}  // namespace
}  // namespace gg
