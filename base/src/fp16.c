#include <gg/base.h>

#include "float_format.h"

static inline gg_fp16_t narrow(float x) {
    return (gg_fp16_t)convert(float_to_bits(x), FORMAT_F32, FORMAT_F16).bits;
}

static inline float widen(gg_fp16_t x) {
    return bits_to_float((uint32_t)convert(x, FORMAT_F16, FORMAT_F32).bits);
}

gg_fp16_t gg_fp32_to_fp16(float x) { return narrow(x); }

float gg_fp16_to_fp32(gg_fp16_t x) { return widen(x); }

void gg_fp32_to_fp16_row(const float *src, gg_fp16_t *dst, int64_t n) {
    for (int64_t i = 0; i < n; i++) dst[i] = narrow(src[i]);
}

void gg_fp16_to_fp32_row(const gg_fp16_t *src, float *dst, int64_t n) {
    for (int64_t i = 0; i < n; i++) dst[i] = widen(src[i]);
}
