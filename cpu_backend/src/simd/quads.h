// The vector layer's words for quads: the four bytes of a U32's lane, the first lowest.
//
//   splat_quad     the four bytes at an address, in every lane
//   signed_byte    byte i of each lane, widened
//   sub_bytes      wraps
//   look_up_bytes  table[byte], for bytes below 16
//   dot_full       sums + the products of two quads. x is within ±127, and a code is any signed
//                  byte plus kFullCodeBias
//   dot_small      the same for codes from 0 to 127. If kPairedSums, a sum is two halves of 16 bits
//                  that wrap: the lower for bytes 0 and 1, and the upper for bytes 2 and 3
//   small_total    dot_small's sums as 32-bit integers
//   dot_widened    if kPairedSums: dot_small, with sums of 32 bits. Both then also take a code of
//                  128, and an x of -128
//   dot_bf16       if kHasBf16Dot
//   gather_words   table[index_of(lane)]
//   even_lanes     of one float vector and then of another; odd_lanes likewise
//
// kByteTileRows by kByteTileVectors sums fit the registers. SVE has none of this, and runs NEON's.
#pragma once

#include "simd/simd.h"

// The plain variant is compiled with the same macros as the CPU's baseline, so its name must tell.
#define GG_QUADS_scalar 1
#define GG_QUADS_OF(isa) GG_QUADS_##isa
#define GG_QUADS_ARE_PLAIN(isa) GG_QUADS_OF(isa)

#if GG_QUADS_ARE_PLAIN(GG_ISA)
#include "simd/quads/scalar.h"
#elif defined(__AVX512F__)
#include "simd/quads/avx512.h"
#elif defined(__AVX2__)
#include "simd/quads/avx2.h"
#elif defined(__SSE2__)
#include "simd/quads/sse2.h"
#else
#include "simd/quads/neon.h"
#endif

namespace gg {
namespace {

// A U32's bits with operators: as its lanes, and as their bytes.
using Words32 = uint32_t __attribute__((vector_size(sizeof(U32))));
using Words8 = int8_t __attribute__((vector_size(sizeof(U32))));

template <class To, class From>
To same_bits(From from) {
    static_assert(sizeof(To) == sizeof(From));
    return read<To>(&from);
}

#ifdef __AVX512BF16__
constexpr bool kHasBf16Dot = true;
#else
constexpr bool kHasBf16Dot = false;
#endif

// Where these aren't spelled, no kernel calls them.
template <class Sums>
Sums dot_bf16(Sums sums, U32 a, U32 b);
template <class Vector>
Vector dot_widened(Vector sums, Vector codes, Vector x);

// Indices that were stored a moment ago take twice as long.
template <class IndexOf>
Words32 gather_words(const uint32_t* table, IndexOf index_of) {
#if defined(__AVX2__)
    // Loads and blends. The gather instructions are slower on AMD, and on Intel with new microcode.
    const auto eight = [&](int first) {
        const auto one = [&](int i) {
            return _mm256_set1_epi32(static_cast<int>(table[index_of(first + i)]));
        };
        const auto two = [&](int i) { return _mm256_blend_epi32(one(i), one(i + 1), 0xAA); };
        const auto four = [&](int i) { return _mm256_blend_epi32(two(i), two(i + 2), 0xCC); };
        return _mm256_blend_epi32(four(0), four(4), 0xF0);
    };
#if defined(__AVX512F__)
    return Words32(_mm512_inserti64x4(_mm512_castsi256_si512(eight(0)), eight(8), 1));
#else
    return Words32(eight(0));
#endif
#else
    constexpr int kLanes = lanes();
    Words32 found = {};
#pragma GCC unroll 4
    for (int lane = 0; lane < kLanes; lane++) found[lane] = table[index_of(lane)];
    return found;
#endif
}

}  // namespace
}  // namespace gg
