// Floats with a narrower exponent than float32's, converted without a dedicated instruction.
#pragma once

#include "simd/simd.h"

namespace gg {
namespace {

constexpr uint32_t kInfinityBits = 0x7F800000;
constexpr uint32_t kQuietBit = 0x00400000;

// A narrow format's landmarks. A "code" is in the narrow format, and "bits" are a float32's.
template <int kExponent, int kMantissa, bool kInfinity>
struct Layout {
    static constexpr bool kHasInfinity = kInfinity;
    static constexpr int kDropped = 23 - kMantissa;
    static constexpr int kSignShift = 31 - kExponent - kMantissa;
    static constexpr uint32_t kSignCode = 1U << (kExponent + kMantissa);
    static constexpr uint32_t kOverflowCode = kSignCode - (kInfinity ? 1U << kMantissa : 1);
    static constexpr uint32_t kRebias = (128U - (1U << (kExponent - 1))) << 23;
    static constexpr uint32_t kMinNormalBits = kRebias + (1U << 23);
    static constexpr uint32_t kLargestBits = ((kOverflowCode - 1) << kDropped) + kRebias;
    // The first value that rounds up past the largest. A tie does so only from an odd code.
    static constexpr uint32_t kOverflowBits =
        kLargestBits + (1U << (kDropped - 1)) + kOverflowCode % 2;
    // Magnitudes from here on are not overflow: NaN, and infinity if it can be kept.
    static constexpr uint32_t kSpecialBits = kInfinityBits + (kInfinity ? 0 : 1);
};

template <class L>
U32 encode(F32 x) {
    const U32 magnitude = magnitude_bits(x);
    const U32 clamped = min_int(magnitude, splat_bits(L::kLargestBits + (1U << L::kDropped)));
    const U32 exponent = max_int(keep_bits(clamped, kInfinityBits), splat_bits(L::kMinNormalBits));
    // Adding a power of two whose last place is the target's rounds to a count of such places.
    const U32 magic = add(exponent, splat_bits(L::kDropped << 23));
    const U32 places = sub(bits(add(as_float(clamped), as_float(magic))), magic);
    U32 code = add(places, shr(sub(exponent, splat_bits(L::kMinNormalBits)), L::kDropped));
    if constexpr (L::kHasInfinity) {
        const U32 quiet = shr(bit_or(magnitude, splat_bits(kQuietBit)), L::kDropped);
        code = select(either_nan(x, x), keep_bits(quiet, L::kSignCode - 1), code);
    }
    return bit_or(code, shr(sign_bits(x), L::kSignShift));
}

template <class L>
F32 decode(U32 code) {
    const U32 magnitude = keep_bits(code, L::kSignCode - 1);
    const F32 normal = as_float(add(shl(magnitude, L::kDropped), splat_bits(L::kRebias)));
    // A subnormal has no leading one. Taking it away gives less exactly where that applies, and no
    // float32 subnormal arises, which some CPUs are slow with.
    const F32 subnormal = fms(normal, splat(2), as_float(splat_bits(L::kMinNormalBits)));
    U32 value = bits(at_most(subnormal, normal));
    const auto set_above = [&](uint32_t limit, uint32_t wanted) {
        const Mask above = less_int(splat_bits(limit), magnitude);
        value = bit_or(value, where(above, splat_bits(wanted)));
    };
    set_above(L::kOverflowCode - 1, kInfinityBits);
    if constexpr (L::kHasInfinity) set_above(L::kOverflowCode, kQuietBit);
    return as_float(bit_or(value, keep_bits(shl(code, L::kSignShift), 0x80000000)));
}

template <class L>
Mask overflows(F32 x) {
    const U32 magnitude = magnitude_bits(x);
    return both(less_int(splat_bits(L::kOverflowBits - 1), magnitude),
                less_int(magnitude, splat_bits(L::kSpecialBits)));
}

template <class L>
F32 saturate(F32 x) {
    return select(overflows<L>(x), as_float(bit_or(sign_bits(x), splat_bits(L::kLargestBits))), x);
}

}  // namespace
}  // namespace gg
