/* What one core can do at most: read memory, and multiply. limits.py builds it.
 * Each function leaves in `out` a count of what it did. */
#include <stdint.h>

/* A vector that is wider than the CPU's would be kept on the stack. */
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif
typedef int32_t vector __attribute__((vector_size(4 * LANES), aligned(4)));

/* Sums n integers, which are whole lines. */
void read_loop(const int32_t* words, int64_t n, float* out) {
    vector sums = {0};
    for (int64_t i = 0; i < n; i += 16) {
        __builtin_prefetch(words + i + 2048);
#pragma GCC unroll 4
        for (int at = 0; at < 16; at += LANES) sums += *(const vector*)(words + i + at);
    }
    int64_t total = 0;
    for (int lane = 0; lane < LANES; ++lane) total += sums[lane];
    *out = (float)total;
}

#ifdef __x86_64__
/* Runs `step` on twelve independent sums, `turns` times. `one` squared is a lane's products. */
#define PEAK(name, isa, bytes, Sum, one, step)                                  \
    __attribute__((target(isa))) void name(int64_t turns, float* out) {         \
        typedef Sum vector __attribute__((vector_size(bytes)));                 \
        typedef int32_t words __attribute__((vector_size(bytes)));              \
        const words factor = (words){0} + (one);                                \
        vector sums[12] = {{0}}, total = {0};                                   \
        for (int64_t turn = 0; turn < turns; ++turn) {                          \
            _Pragma("GCC unroll 12") for (int i = 0; i < 12; ++i) {             \
                __asm__ volatile(step : "+x"(sums[i]) : "x"(factor) : "xmm15"); \
            }                                                                   \
        }                                                                       \
        _Pragma("GCC unroll 12") for (int i = 0; i < 12; ++i) total += sums[i]; \
        *out = (float)total[0] * (bytes / 4);                                   \
    }

PEAK(float32_avx2, "avx2", 32, float, 0x3F800000, "vfmadd231ps %1, %1, %0")
PEAK(float32_avx512, "avx512f", 64, float, 0x3F800000, "vfmadd231ps %1, %1, %0")
PEAK(bf16_avx512_bf16, "avx512f", 64, float, 0x3F803F80, "vdpbf16ps %1, %1, %0")
PEAK(int8_avx512_vnni, "avx512f", 64, int32_t, 0x01010101, "vpdpbusd %1, %1, %0")
PEAK(int8_avx_vnni, "avx2", 32, int32_t, 0x01010101, "%{vex%} vpdpbusd %1, %1, %0")
PEAK(int8_avx2, "avx2", 32, int32_t, 2, "vpmaddubsw %1, %1, %%ymm15; vpaddd %%ymm15, %0, %0")
#endif
