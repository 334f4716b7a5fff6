// Vectors of bytes, for taking ggml's blocks apart. They have operators, and kByteLanes lanes even
// under SVE. Blocks come in runs of 32 values, and `at` is a vector's place in its run.
#pragma once

#include "simd/simd.h"

#if defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace gg {
namespace {

#if defined(__AVX2__)
constexpr int64_t kByteLanes = 32;
#else
constexpr int64_t kByteLanes = 16;
#endif

using Bytes = uint8_t __attribute__((vector_size(kByteLanes)));

// `width` bits of each byte, moved from bit `from` up to bit `to` up. x86 can't shift bytes.
inline Bytes bit_field(Bytes v, int64_t from, int width, int64_t to = 0) {
    using Pairs = uint16_t __attribute__((vector_size(kByteLanes)));
    const auto pairs = reinterpret_cast<Pairs>(v);
    const auto distance = static_cast<int>(from - to);
    const auto mask = static_cast<uint8_t>(((1 << width) - 1) << to);
    return reinterpret_cast<Bytes>(distance >= 0 ? pairs >> distance : pairs << -distance) & mask;
}

// look_up       table[index], for indices below 16
// split_nibbles the low halves of 16 bytes, and then their high halves
// spread_bits   `value` for each set bit of 4 bytes, lowest first, and otherwise 0
#if defined(__AVX2__)
inline __m256i twice(const void* p) {
    return _mm256_broadcastsi128_si256(get128(static_cast<const char*>(p)));
}
inline Bytes look_up(const int8_t* table, Bytes index) {
    return reinterpret_cast<Bytes>(
        _mm256_shuffle_epi8(twice(table), reinterpret_cast<__m256i>(index)));
}
inline Bytes split_nibbles(const char* p, int64_t /*at*/) {
    const __m256i shifts = _mm256_setr_epi64x(0, 0, 4, 4);
    return reinterpret_cast<Bytes>(_mm256_srlv_epi64(twice(p), shifts)) & 15;
}
inline Bytes spread_bits(const char* p, int64_t /*at*/, uint8_t value) {
#if defined(__AVX512BW__)
    const __m256i values = _mm256_set1_epi8(static_cast<char>(value));
    return reinterpret_cast<Bytes>(_mm256_maskz_mov_epi8(read<uint32_t>(p), values));
#else
    constexpr int64_t kOnes = 0x0101010101010101;
    const __m256i own_byte = _mm256_setr_epi64x(0, kOnes, 2 * kOnes, 3 * kOnes);
    const __m256i copies = _mm256_shuffle_epi8(_mm256_set1_epi32(read<int32_t>(p)), own_byte);
    const __m256i own_bit = _mm256_set1_epi64x(static_cast<int64_t>(0x8040201008040201));
    return reinterpret_cast<Bytes>(_mm256_cmpeq_epi8(copies & own_bit, own_bit)) & value;
#endif
}
#else
#if defined(__aarch64__)
inline Bytes look_up(const int8_t* table, Bytes index) {
    return reinterpret_cast<Bytes>(
        vqtbl1q_s8(vld1q_s8(table), reinterpret_cast<uint8x16_t>(index)));
}
#else
// Out of line, or each use would keep a few hundred bytes of the stack.
GG_KERNEL inline Bytes look_up(const int8_t* table, Bytes index) {
    Bytes found = {};
    for (int i = 0; i < kByteLanes; i++) found[i] = table[index[i]];
    return found;
}
#endif
inline Bytes split_nibbles(const char* p, int64_t at) {
    return bit_field(read<Bytes>(p), at / 4, 4);
}
inline Bytes spread_bits(const char* p, int64_t at, uint8_t value) {
    using Words = uint64_t __attribute__((vector_size(kByteLanes)));
    constexpr uint64_t kOnes = 0x0101010101010101;
    const Words copies = {read<uint8_t>(p + at / 8) * kOnes, read<uint8_t>(p + at / 8 + 1) * kOnes};
    const Bytes own_bit = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    return reinterpret_cast<Bytes>((reinterpret_cast<Bytes>(copies) & own_bit) == own_bit) & value;
}
#endif

}  // namespace
}  // namespace gg
