// Bytes on AVX-512, with VNNI or without.
#pragma once

#include "simd/avx512.h"

namespace gg {
namespace {

inline U32 even_indices() {
    return _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
}
inline F32 even_lanes(F32 a, F32 b) { return _mm512_permutex2var_ps(a, even_indices(), b); }
inline F32 odd_lanes(F32 a, F32 b) {
    return _mm512_permutex2var_ps(a, add(even_indices(), splat_bits(1)), b);
}

inline U32 splat_quad(const char* p) { return splat_bits(read<uint32_t>(p)); }
inline U32 signed_byte(U32 v, int i) { return _mm512_srai_epi32(shl(v, 24 - 8 * i), 24); }
inline U32 sub_bytes(U32 a, U32 b) { return _mm512_sub_epi8(a, b); }
inline U32 look_up_bytes(const char* table, U32 index) {
    return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(get128(table)), index);
}

#ifdef __AVX512VNNI__
// Seven loads for twelve products. With the eight of 6 by 2, Ice Lake loses a tenth.
constexpr int kByteTileRows = 4;
constexpr int kByteTileVectors = 3;
constexpr bool kPairedSums = false;
constexpr int kFullCodeBias = 128;

inline U32 dot_full(U32 sums, U32 codes, U32 x) {
    // GCC copies the sums around the intrinsic.
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(x));
    return sums;
}
inline U32 dot_small(U32 sums, U32 codes, U32 x) { return dot_full(sums, codes, x); }
inline U32 small_total(U32 sums) { return sums; }
#else
constexpr int kByteTileRows = 6;
constexpr int kByteTileVectors = 2;
constexpr bool kPairedSums = true;
constexpr int kFullCodeBias = 0;

// Keeps GCC from regrouping a chain of sums into a tree, which needs too many registers.
inline U32 in_order(U32 sums) {
    __asm__("" : "+v"(sums));
    return sums;
}
inline U32 dot_small(U32 sums, U32 codes, U32 x) {
    return in_order(_mm512_add_epi16(sums, _mm512_maddubs_epi16(codes, x)));
}
inline U32 small_total(U32 sums) { return _mm512_madd_epi16(sums, _mm512_set1_epi16(1)); }
inline U32 dot_widened(U32 sums, U32 codes, U32 x) {
    return in_order(add(sums, small_total(_mm512_maddubs_epi16(codes, x))));
}
// The codes' signs move to x, so that no pair saturates.
inline U32 dot_full(U32 sums, U32 codes, U32 x) {
    const U32 signed_x = _mm512_mask_sub_epi8(x, _mm512_movepi8_mask(codes), splat_bits(0), x);
    return dot_widened(sums, _mm512_abs_epi8(codes), signed_x);
}
#endif

#ifdef __AVX512BF16__
// sums + the products of two pairs of bf16. Subnormals count as zero.
inline F32 dot_bf16(F32 sums, U32 a, U32 b) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}
#endif

}  // namespace
}  // namespace gg
