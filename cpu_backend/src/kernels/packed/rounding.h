// Rounding x to int8, in blocks of 32 with a scale each.
#pragma once

#include "kernels/packed/panels.h"

namespace gg {
namespace {

template <int kGroup>
struct RoundedGroup {
    char codes[kGroup];
    uint32_t start;  // for the integer sums: it takes away what the codes' offset adds
    float scale;
    float sum;  // of the codes
};

// With this added, a float is whole, and its low bits are that integer.
constexpr float kRounder = 0x1.8p23F;

// What a weight's integer sums start from.
struct Starts {
    int offset;   // its codes are this much too large
    bool paired;  // they meet x in paired sums
    bool biased;  // the sums start from kRounder's bits
};

template <int kCount, class Vector, class Combine>
F32 fold(int first, Vector vector, Combine combine) {
    if constexpr (kCount == 1) {
        return vector(first);
    } else {
        const F32 a = fold<kCount / 2>(first, vector, combine);
        const F32 b = fold<kCount / 2>(first + kCount / 2, vector, combine);
        return combine(even_lanes(a, b), odd_lanes(a, b));
    }
}

// Lane i, below kCount, has all the lanes of vector(first + i) combined.
template <int kCount, class Vector, class Combine>
F32 combine_each(int first, Vector vector, Combine combine) {
    F32 v = fold<kCount>(first, vector, combine);
    for (int done = kCount; done < lanes(); done *= 2)
        v = combine(even_lanes(v, v), odd_lanes(v, v));
    return v;
}

// A run of one row's blocks. Each stage goes over them all before the next begins, since a block's
// stages together take longer than a CPU looks ahead.
template <int kGroup>
class RoundedBlocks {
public:
    static constexpr int64_t kMostBlocks = 64;
    static constexpr int kGroups = 32 / kGroup;

    explicit RoundedBlocks(Starts how) : how_(how) {}

    // The next run, which it fetches, lies `ahead` bytes on.
    template <class Format>
    void round(const char* x, int64_t count, int64_t ahead) {
        count_ = count;
        find_largest<Format>(x);
        find_scales();
        find_codes<Format>(x, ahead);
        find_starts();
    }

    // The records lie `height` apart.
    void write(RoundedGroup<kGroup>* record, int64_t height) const {
        for (int64_t i = 0, end = count_ * kGroups; i < end; i++, record += height) {
            __builtin_memcpy(record->codes, codes_ + i * kGroup, kGroup);
            record->start = starts_[i];
            record->scale = scales_[i / kGroups];
            record->sum = sums_[i];
        }
    }

private:
    static constexpr int kVectors = 32 / lanes();
    static constexpr int kGroupVectors = kGroup / lanes();
    static constexpr int kBatch = smaller(4, lanes());  // blocks whose lanes are combined together

    static F32 get(const float* p) {
        return Float32::load(reinterpret_cast<const char*>(p), Whole{});
    }
    static void set(float* p, F32 v) { Float32::store(reinterpret_cast<char*>(p), v, Whole{}); }

    // Blocks past the end repeat the last.
    template <class Format>
    const char* block_at(const char* x, int64_t block) const {
        return x + smaller(block, count_ - 1) * 32 * Format::kSize;
    }
    template <class Format>
    static F32 values(const char* block, int64_t v) {
        return Format::load(block + v * lanes() * Format::kSize, Whole{});
    }

    template <class Format>
    void find_largest(const char* x) {
        const auto greater = [](F32 a, F32 b) { return as_float(max_int(bits(a), bits(b))); };
        for (int64_t first = 0; first < count_; first += kBatch) {
            const auto magnitudes = [&](int i) {
                const char* block = block_at<Format>(x, first + i);
                F32 most = zero();
                unrolled<kVectors>([&](int v) {
                    const F32 magnitude = as_float(magnitude_bits(values<Format>(block, v)));
                    most = v == 0 ? magnitude : greater(most, magnitude);
                });
                return most;
            };
            set(scales_ + first, combine_each<kBatch>(0, magnitudes, greater));
        }
    }

    // A NaN or an infinity gives a scale that is NaN, and codes that don't matter.
    void find_scales() {
        for (int64_t i = 0; i < count_; i += lanes()) {
            const F32 largest = get(scales_ + i);
            set(scales_ + i, add(div(largest, splat(127)), sub(largest, largest)));
            // A tiny block's inverse would overflow.
            const F32 boost = select(less(largest, splat(0x1p-64F)), splat(0x1p64F), splat(1));
            set(boosts_ + i, boost);
            set(inverses_ + i, div(splat(127), at_least(splat(0x1p-100F), mul(largest, boost))));
        }
    }

    template <class Format>
    void find_codes(const char* x, int64_t ahead) {
        // The two sums of a pair share a float, whose 24 bits hold both.
        static constexpr float kHalves[16] = {1, 1, 4096, 4096, 1, 1, 4096, 4096,
                                              1, 1, 4096, 4096, 1, 1, 4096, 4096};
        for (int64_t first = 0; first < count_; first += kBatch) {
            F32 sums[kBatch * kGroups];
            unrolled<kBatch * kVectors / 4>([&](int run) {
                U32 bytes[4];
                unrolled<4>([&](int i) {
                    const int v = 4 * run + i;
                    const int64_t block = first + v / kVectors;
                    const int64_t at = v % kVectors * lanes() * Format::kSize;
                    if (at % kCacheLine == 0) prefetch(block_at<Format>(x, block), ahead + at);
                    const F32 value = values<Format>(block_at<Format>(x, block), v % kVectors);
                    const F32 code = fma(mul(value, splat(boosts_[block])), splat(inverses_[block]),
                                         splat(kRounder));
                    bytes[i] = keep_bits(bits(code), 0xFF);
                    const F32 whole = sub(code, splat(kRounder));
                    F32& sum = sums[v / kGroupVectors];
                    sum = v % kGroupVectors == 0 ? whole : add(sum, whole);
                });
                store8x4(codes_ + 32 * first + 4 * lanes() * run, bytes[0], bytes[1], bytes[2],
                         bytes[3], Whole{});
            });
            const auto sum = [&](int i) {
                return kPairedSums ? mul(sums[i], get(kHalves)) : sums[i];
            };
            const auto plus = [](F32 a, F32 b) { return add(a, b); };
            unrolled<kGroups>([&](int part) {
                set(sums_ + first * kGroups + int64_t{part} * kBatch,
                    combine_each<kBatch>(part * kBatch, sum, plus));
            });
        }
    }

    void find_starts() {
        const F32 factor = splat(static_cast<float>(-how_.offset));
        const F32 rounder = splat(kRounder);
        const F32 bias = how_.biased ? zero() : rounder;
        const auto start = [&](F32 sum) {
            return sub(bits(fma(sum, factor, rounder)), bits(bias));
        };
        for (int64_t i = 0; i < count_ * kGroups; i += lanes()) {
            const F32 sum = get(sums_ + i);
            U32 starts = start(sum);
            if constexpr (kPairedSums) {
                const F32 upper = sub(fma(sum, splat(0x1p-12F), rounder), rounder);
                const F32 lower = fnma(upper, splat(4096), sum);
                set(sums_ + i, add(lower, upper));
                starts = how_.paired
                             ? bit_or(shl(start(upper), 16), keep_bits(start(lower), 0xFFFF))
                             : start(add(lower, upper));
            }
            store32(reinterpret_cast<char*>(starts_ + i), starts, Whole{});
        }
    }

    // Whole vectors are stored, so some arrays have room for one more.
    alignas(kCacheLine) char codes_[32 * kMostBlocks];
    float boosts_[kMostBlocks];
    float inverses_[kMostBlocks];
    uint32_t starts_[kMostBlocks * kGroups];
    float sums_[kMostBlocks * kGroups + lanes()];
    float scales_[kMostBlocks + lanes()];
    int64_t count_ = 0;
    Starts how_;
};

template <int kGroup>
GG_KERNEL void round_strip(const PackedInput& arguments, Starts how) {
    using Blocks = RoundedBlocks<kGroup>;
    const PackedInput input = arguments;  // a copy, which stores can't alias
    Blocks blocks(how);
    const int64_t count = input.k / 32;
    for (int64_t row = 0; row < input.m; row++) {
        auto* records = reinterpret_cast<RoundedGroup<kGroup>*>(input.prepared) + row;
        for (int64_t first = 0; first < count; first += Blocks::kMostBlocks) {
            const int64_t run = smaller(count - first, Blocks::kMostBlocks);
            with_input_format(input.type, [&](auto format) {
                constexpr int64_t kBlockBytes = 32 * decltype(format)::kSize;
                const int64_t at = first * kBlockBytes;
                const int64_t ahead = first + run < count ? run * kBlockBytes : input.x_stride - at;
                const char* x = input.x + row * input.x_stride + at;
                blocks.template round<decltype(format)>(x, run, ahead);
            });
            blocks.write(records + first * Blocks::kGroups * input.m, input.m);
        }
    }
}

// Formats that take x in the same form get the same function, which is how they come to share it.
template <int kGroup, int kOffset, bool kPaired, bool kBiased>
void round_for(const PackedInput& input) {
    round_strip<kGroup>(input, {kOffset, kPaired, kBiased});
}

}  // namespace
}  // namespace gg
