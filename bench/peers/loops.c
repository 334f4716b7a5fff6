/* The two ways to GELU that a vector kernel replaces: one element at a time. loops.py builds it. */
#include <math.h>
#include <stdint.h>

static float gelu(float x) {
    return 0.5f * x * (1.0f + tanhf(0.7978845608f * x * (1.0f + 0.044715f * x * x)));
}

void tanhf_loop(const float* src, float* dst, int64_t n) {
    for (int64_t i = 0; i < n; ++i) {
        dst[i] = gelu(src[i]);
    }
}

#ifdef __F16C__
#include <immintrin.h>

static uint16_t table[1 << 16];

__attribute__((constructor)) static void fill_table(void) {
    for (int bits = 0; bits < 1 << 16; ++bits) {
        table[bits] = _cvtss_sh(gelu(_cvtsh_ss((uint16_t)bits)), _MM_FROUND_TO_NEAREST_INT);
    }
}

void table_loop(const float* src, float* dst, int64_t n) {
    for (int64_t i = 0; i < n; ++i) {
        const float x = src[i];
        if (x <= -10.0f) {
            dst[i] = 0.0f;
        } else if (x >= 10.0f) {
            dst[i] = x;
        } else {
            dst[i] = _cvtsh_ss(table[_cvtss_sh(x, _MM_FROUND_TO_NEAREST_INT)]);
        }
    }
}
#endif
