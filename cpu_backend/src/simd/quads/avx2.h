// Bytes on AVX2, with AVX-VNNI or without.
#pragma once

#include "simd/avx2.h"

namespace gg {
namespace {

constexpr int kByteTileVectors = 2;

inline F32 across_halves(F32 v) { return as_float(_mm256_permute4x64_epi64(bits(v), 0xD8)); }
inline F32 even_lanes(F32 a, F32 b) { return across_halves(_mm256_shuffle_ps(a, b, 0x88)); }
inline F32 odd_lanes(F32 a, F32 b) { return across_halves(_mm256_shuffle_ps(a, b, 0xDD)); }

inline U32 splat_quad(const char* p) { return splat_bits(read<uint32_t>(p)); }
inline U32 signed_byte(U32 v, int i) { return _mm256_srai_epi32(shl(v, 24 - 8 * i), 24); }
inline U32 sub_bytes(U32 a, U32 b) { return _mm256_sub_epi8(a, b); }
inline U32 look_up_bytes(const char* table, U32 index) {
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(get128(table)), index);
}

#ifdef __AVXVNNI__
constexpr int kByteTileRows = 6;
constexpr bool kPairedSums = false;
constexpr int kFullCodeBias = 128;

inline U32 dot_full(U32 sums, U32 codes, U32 x) {
    // GCC copies the sums around the intrinsic.
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes), "x"(x));
    return sums;
}
inline U32 dot_small(U32 sums, U32 codes, U32 x) { return dot_full(sums, codes, x); }
inline U32 small_total(U32 sums) { return sums; }
#else
constexpr int kByteTileRows = 4;
constexpr bool kPairedSums = true;
constexpr int kFullCodeBias = 0;

// in_register keeps GCC from regrouping a chain of sums into a tree, which needs too many
// registers.
inline U32 dot_small(U32 sums, U32 codes, U32 x) {
    return in_register(_mm256_add_epi16(sums, _mm256_maddubs_epi16(codes, x)));
}
inline U32 small_total(U32 sums) { return _mm256_madd_epi16(sums, _mm256_set1_epi16(1)); }
inline U32 dot_widened(U32 sums, U32 codes, U32 x) {
    return in_register(add(sums, small_total(_mm256_maddubs_epi16(codes, x))));
}
// The codes' signs move to x, so that no pair saturates.
inline U32 dot_full(U32 sums, U32 codes, U32 x) {
    return dot_widened(sums, _mm256_abs_epi8(codes), _mm256_sign_epi8(x, codes));
}
#endif

}  // namespace
}  // namespace gg
