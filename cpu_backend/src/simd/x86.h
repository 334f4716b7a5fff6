// What the x86 headers share: operations on 16 bytes.
#pragma once

// GCC 12 warns of the undefined vectors in its own AVX-512 header.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "simd/extent.h"

namespace gg {
namespace {

constexpr bool kStreams = true;

inline __m128i get64(const char* p) { return _mm_cvtsi64_si128(read<int64_t>(p)); }
inline __m128i get128(const char* p) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(p));
}
inline void put64(char* p, __m128i v) { write<int64_t>(p, _mm_cvtsi128_si64(v)); }
inline void put(char* p, __m128i v, Whole) { _mm_storeu_si128(reinterpret_cast<__m128i*>(p), v); }
inline void put(char* p, __m128i v, Streamed) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(p), v);
}

// Keeps a conversion from being merged with its store, a form that Intel's cores run at half speed.
template <class Vector>
Vector in_register(Vector v) {
    __asm__("" : "+x"(v));
    return v;
}

inline float sum_lanes(__m128 v) {
    const __m128 pairs = _mm_add_ps(v, _mm_movehl_ps(v, v));
    return _mm_cvtss_f32(_mm_add_ss(pairs, _mm_shuffle_ps(pairs, pairs, 1)));
}
inline float max_lane(__m128 v) {
    const __m128 pairs = _mm_max_ps(v, _mm_movehl_ps(v, v));
    return _mm_cvtss_f32(_mm_max_ss(pairs, _mm_shuffle_ps(pairs, pairs, 1)));
}

}  // namespace
}  // namespace gg
