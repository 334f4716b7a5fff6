/* bfloat16 is the top half of a float32, so only the mantissa needs work. */
#include <gg/base.h>

#include "float_format.h"

static inline gg_bf16_t narrow(float x) {
    const uint32_t bits = float_to_bits(x);
    const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    return (gg_bf16_t)(is_nan ? (bits >> 16) | 0x40 : shift_and_round(bits, 16));
}

static inline float widen(gg_bf16_t x) { return bits_to_float((uint32_t)x << 16); }

gg_bf16_t gg_fp32_to_bf16(float x) { return narrow(x); }

float gg_bf16_to_fp32(gg_bf16_t x) { return widen(x); }

void gg_fp32_to_bf16_row(const float *src, gg_bf16_t *dst, int64_t n) {
    for (int64_t i = 0; i < n; i++) dst[i] = narrow(src[i]);
}

void gg_bf16_to_fp32_row(const gg_bf16_t *src, float *dst, int64_t n) {
    for (int64_t i = 0; i < n; i++) dst[i] = widen(src[i]);
}
