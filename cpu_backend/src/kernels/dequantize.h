// ggml's quantised blocks to float32. base/src/blocks.c lists each block's fields.
//
// A block's function hands runs of 16 or 32 values to emit(first, count, value), where
// value(j, extent) is the vector that starts j values into the run.
#pragma once

#include "kernels/loop.h"

namespace gg {
namespace {

inline uint32_t byte_at(const char* p) { return read<uint8_t>(p); }
inline uint32_t le16_at(const char* p) { return byte_at(p) | byte_at(p + 1) << 8; }
inline F32 f16_at(const char* p) { return Float16::from_code(static_cast<uint16_t>(le16_at(p))); }
inline F32 times(F32 d, uint32_t factor) { return mul(d, to_float(splat_bits(factor))); }
inline F32 centred(U32 quant, uint32_t middle) { return to_float(sub(quant, splat_bits(middle))); }

// `width` bits of each byte, from bit `shift` up.
template <class Extent>
U32 field(const char* p, int64_t shift, int width, Extent extent) {
    const U32 shifted = shr(load8(p, extent), static_cast<int>(shift));
    return shift + width == 8 ? shifted : keep_bits(shifted, (1U << width) - 1);
}

// Calls body(0) to body(kCount - 1), unrolled so that shifts are constants.
template <int kCount, class Body>
void repeat(Body body) {
#pragma GCC unroll 16
    for (int64_t i = 0; i < kCount; i++) body(i);
}

// Q4_0, Q4_1, Q5_0 and Q5_1.
template <int kBits, bool kHasMinimum>
struct SmallBlock {
    static constexpr int64_t kValues = 32;
    static constexpr int64_t kHigh = kHasMinimum ? 4 : 2;
    static constexpr int64_t kLow = kHigh + (kBits == 5 ? 4 : 0);
    static constexpr int64_t kBytes = kLow + 16;

    template <class Emit>
    static void read_block(const char* b, Emit emit) {
        static constexpr uint16_t kLaneBits[16] = {1,   2,   4,    8,    16,   32,   64,    128,
                                                   256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
        const F32 d = f16_at(b);
        const F32 m = kHasMinimum ? f16_at(b + 2) : zero();
        repeat<2>([&](int64_t half) {
            const U32 high = splat_bits(le16_at(b + kHigh + 2 * half));
            emit(16 * half, 16, [&](int64_t j, auto extent) {
                U32 quant = field(b + kLow + j, 4 * half, 4, extent);
                if constexpr (kBits == 5) {
                    const U32 bit = load16(reinterpret_cast<const char*>(kLaneBits + j), extent);
                    quant = add(quant, where(equal_int(bit_and(high, bit), bit), splat_bits(16)));
                }
                if constexpr (kHasMinimum) return fma(d, to_float(quant), m);
                return mul(d, centred(quant, 1U << (kBits - 1)));
            });
        });
    }
};

struct Q8Block {
    static constexpr int64_t kValues = 32;
    static constexpr int64_t kBytes = 34;

    template <class Emit>
    static void read_block(const char* b, Emit emit) {
        const F32 d = f16_at(b);
        emit(0, 32, [&](int64_t j, auto extent) {
            return mul(d, to_float(load8_signed(b + 2 + j, extent)));
        });
    }
};

// The two-bit fields of a group of 16, as Q2_K, Q3_K and Q6_K lay them out.
template <class Extent>
U32 two_bits(const char* p, int64_t group, Extent extent) {
    return field(p + group / 8 * 32 + group % 2 * 16, group % 8 / 2 * 2, 2, extent);
}

struct Q2KBlock {
    static constexpr int64_t kValues = 256;
    static constexpr int64_t kBytes = 84;

    template <class Emit>
    static void read_block(const char* b, Emit emit) {
        const F32 d = f16_at(b + 80);
        const F32 m = f16_at(b + 82);
        repeat<16>([&](int64_t group) {
            const F32 scale = times(d, byte_at(b + group) & 15);
            const F32 minimum = times(m, byte_at(b + group) >> 4);
            emit(16 * group, 16, [&](int64_t j, auto extent) {
                return fms(scale, to_float(two_bits(b + 16 + j, group, extent)), minimum);
            });
        });
    }
};

struct Q3KBlock {
    static constexpr int64_t kValues = 256;
    static constexpr int64_t kBytes = 110;

    template <class Emit>
    static void read_block(const char* b, Emit emit) {
        const F32 d = f16_at(b + 108);
        repeat<16>([&](int64_t group) {
            const uint32_t low = byte_at(b + 96 + group % 8) >> (group / 8 * 4) & 15;
            const uint32_t high = byte_at(b + 104 + group % 4) >> (group / 4 * 2) & 3;
            const F32 scale = times(d, (high << 4 | low) - 32);
            emit(16 * group, 16, [&](int64_t j, auto extent) {
                const U32 top = field(b + group % 2 * 16 + j, group / 2, 1, extent);
                const U32 quant = bit_or(shl(top, 2), two_bits(b + 32 + j, group, extent));
                return mul(scale, centred(quant, 4));
            });
        });
    }
};

// Q4_K and Q5_K.
template <int kBits>
struct ScaledKBlock {
    static constexpr int64_t kValues = 256;
    static constexpr int64_t kLow = kBits == 5 ? 48 : 16;
    static constexpr int64_t kBytes = kLow + 128;

    // A scale if `which` is 0, and a minimum if it is 1.
    static uint32_t six_bits(const char* b, int64_t group, int64_t which) {
        const uint32_t first = byte_at(b + 4 + 4 * which + group % 4);
        if (group < 4) return first & 63;
        return (first >> 6) << 4 | (byte_at(b + 8 + group) >> (4 * which) & 15);
    }

    template <class Emit>
    static void read_block(const char* b, Emit emit) {
        const F32 d = f16_at(b);
        const F32 m = f16_at(b + 2);
        repeat<8>([&](int64_t group) {
            const F32 scale = times(d, six_bits(b, group, 0));
            const F32 minimum = times(m, six_bits(b, group, 1));
            emit(32 * group, 32, [&](int64_t j, auto extent) {
                U32 quant = field(b + kLow + group / 2 * 32 + j, group % 2 * 4, 4, extent);
                if constexpr (kBits == 5) {
                    quant = bit_or(quant, shl(field(b + 16 + j, group, 1, extent), 4));
                }
                return fms(scale, to_float(quant), minimum);
            });
        });
    }
};

struct Q6KBlock {
    static constexpr int64_t kValues = 256;
    static constexpr int64_t kBytes = 210;

    template <class Emit>
    static void read_block(const char* b, Emit emit) {
        const F32 d = f16_at(b + 208);
        repeat<16>([&](int64_t group) {
            const F32 scale = times(d, int32_t{read<int8_t>(b + 192 + group)});
            const char* low = b + group / 8 * 64 + group % 4 * 16;
            emit(16 * group, 16, [&](int64_t j, auto extent) {
                const U32 high = shl(two_bits(b + 128 + j, group, extent), 4);
                const U32 quant = bit_or(high, field(low + j, group % 8 / 4 * 4, 4, extent));
                return mul(scale, centred(quant, 32));
            });
        });
    }
};

template <class Block, class Extent>
void dequantize_row(const char* __restrict x, char* __restrict z, int64_t n, int64_t ahead,
                    Extent whole) {
    prefetch(x, ahead);
    for (int64_t i = 0; i < n; i += Block::kValues, x += Block::kBytes) {
        for (int64_t at = Block::kBytes; at > 0; at -= kCacheLine) prefetch(x + at, ahead - 1);
        Block::read_block(x, [&](int64_t first, int64_t count, auto value) {
            const auto store = [&](int64_t j, auto extent) {
                Float32::store(z + (i + first + j) * Float32::kSize, value(j, extent), extent);
            };
            for_each_vector(0, count, store, whole);
        });
    }
}

template <class Block>
GG_KERNEL void dequantize(const Rows& job) {
    const int64_t ahead = bytes_ahead(job);
    for (int64_t row = 0; row < job.rows; row++) {
        const char* x = job.x + row * job.x_stride;
        char* z = job.z + row * job.z_stride;
        if (kStreams && job.stream && misalignment(z, kStreamAlignment) == 0) {
            dequantize_row<Block>(x, z, job.n, ahead, Streamed{});
        } else {
            dequantize_row<Block>(x, z, job.n, ahead, Whole{});
        }
    }
}

}  // namespace
}  // namespace gg
