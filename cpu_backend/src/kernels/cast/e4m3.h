// e4m3 to bf16 in lanes of bytes, of which a vector holds more than of floats.
#pragma once

#include "kernels/cast/convert.h"
#include "simd/bytes.h"

namespace gg {
namespace {

// A code's bf16 is its magnitude moved up four bits, plus an amount that is the same for all normal
// numbers. These are that amount's two bytes for NaN, for 0 to 7, and for the rest.
struct Amounts {
    int8_t low[16];
    int8_t high[16];
};

constexpr Amounts make_amounts() {
    constexpr uint16_t kResults[] = {0x7FF0, 0,      0x3B00, 0x3B80, 0x3BC0,
                                     0x3C00, 0x3C20, 0x3C40, 0x3C60, 0x3C80};
    Amounts amounts = {};
    for (int i = 0; i < 10; i++) {
        const int moved = (i + 0x7F) % 0x80 << 4;
        amounts.low[i] = static_cast<int8_t>(kResults[i] - moved);
        amounts.high[i] = static_cast<int8_t>((kResults[i] >> 8) - (moved >> 8));
    }
    return amounts;
}
constexpr Amounts kAmounts = make_amounts();

inline void widen_codes(const char* src, char* __restrict dst, Bytes normal) {
    const auto codes = read<Bytes>(src);
    const Bytes next = (codes + 1) & 0x7F;
    const Bytes kind = next > normal ? normal : next;
    const Bytes low = bit_field(codes, 0, 4, 4) + look_up(kAmounts.low, kind);
    const Bytes high = (bit_field(codes, 4, 3) + look_up(kAmounts.high, kind)) | (codes & 0x80);
    for (int64_t i = 0; i < kByteLanes; i++) {
        dst[2 * i] = static_cast<char>(low[i]);
        dst[2 * i + 1] = static_cast<char>(high[i]);
    }
}

// For the little-endian instruction sets that can look bytes up. A stream waits for memory anyway.
GG_KERNEL inline void e4m3_to_bf16(const Rows& arguments) {
    Rows job = arguments;
    // Were it a constant, GCC would compare and blend in place of taking a minimum.
    const volatile uint8_t last_kind = 9;
    const Bytes normal = Bytes{} + last_kind;
    const int64_t whole = job.stream ? 0 : job.n / kByteLanes * kByteLanes;
    for (int64_t row = 0; row < job.rows; row++) {
        const char* x = job.x + row * job.x_stride;
        char* z = job.z + row * job.z_stride;
#pragma GCC unroll 2
        for (int64_t i = 0; i < whole; i += kByteLanes) widen_codes(x + i, z + 2 * i, normal);
    }
    job.x += whole;
    job.z += 2 * whole;
    job.n -= whole;
    if (job.n > 0) convert<Float8E4M3, BFloat16, false>(job);
}

}  // namespace
}  // namespace gg
