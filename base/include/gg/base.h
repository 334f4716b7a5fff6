/* gg base: the storage formats, and the right answer for every conversion.
 *
 * ISO C99 with no state. Conversions round once, to nearest with ties to even, whatever the
 * caller's rounding mode. A count of zero or less does nothing. */
#ifndef GG_BASE_H
#define GG_BASE_H

#include <stdint.h>

#if defined(_WIN32) && defined(GG_BASE_BUILD)
#define GG_BASE_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define GG_BASE_API __attribute__((visibility("default")))
#else
#define GG_BASE_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef uint16_t gg_fp16_t;
typedef uint16_t gg_bf16_t;

typedef enum gg_type {
    GG_TYPE_F32 = 0,
    GG_TYPE_F16 = 1,
    GG_TYPE_BF16 = 2,
    GG_TYPE_F64 = 3,
    GG_TYPE_E4M3FN = 4,
    GG_TYPE_E5M2 = 5,
    /* ggml's blocks. They are little-endian on every machine. */
    GG_TYPE_Q4_0 = 32,
    GG_TYPE_Q4_1 = 33,
    GG_TYPE_Q5_0 = 34,
    GG_TYPE_Q5_1 = 35,
    GG_TYPE_Q8_0 = 36,
    GG_TYPE_Q2_K = 37,
    GG_TYPE_Q3_K = 38,
    GG_TYPE_Q4_K = 39,
    GG_TYPE_Q5_K = 40,
    GG_TYPE_Q6_K = 41,
    GG_TYPE_IQ4_NL = 42,
    GG_TYPE_IQ4_XS = 43,
    GG_TYPE_MXFP4 = 44,
    GG_TYPE_IQ1_S = 45,
    GG_TYPE_IQ1_M = 46,
    GG_TYPE_IQ2_XXS = 47,
    GG_TYPE_IQ2_XS = 48,
    GG_TYPE_IQ2_S = 49,
    GG_TYPE_IQ3_XXS = 50,
    GG_TYPE_IQ3_S = 51,
    GG_TYPE_TQ1_0 = 52,
    GG_TYPE_TQ2_0 = 53,
    GG_TYPE_Q1_0 = 54,
    GG_TYPE_Q2_0 = 55,
    GG_TYPE_NVFP4 = 56,
    GG_TYPE_INVALID = 0x7FFFFFFF /* fixes the enum's width, and is never a type */
} gg_type;

/* What becomes of a finite value that rounds past the target's largest. */
typedef enum gg_overflow {
    GG_OVERFLOW_IEEE = 0,     /* infinity, or NaN in e4m3fn */
    GG_OVERFLOW_SATURATE = 1, /* the largest finite value */
    GG_OVERFLOW_RAISE = 2,    /* GG_ERROR_OVERFLOW */
    GG_OVERFLOW_INVALID = 0x7FFFFFFF
} gg_overflow;

/* After any status but GG_OK, the output is untouched. */
typedef enum gg_status {
    GG_OK = 0,
    GG_ERROR_TYPE = 1,     /* a type that the function doesn't take */
    GG_ERROR_ARGUMENT = 2, /* a null pointer, an unknown mode or name, a part of a block */
    GG_ERROR_INDEX = 3,    /* an id outside the table */
    GG_ERROR_OVERFLOW = 4, /* see GG_OVERFLOW_RAISE */
    GG_ERROR_MEMORY = 5    /* no memory for scratch */
} gg_status;

/* "float32", "Q4_K" and so on, or NULL for an unknown type. */
GG_BASE_API const char *gg_type_name(gg_type type);
/* A block is the least that can be stored: one value, for the float types. 0 if unknown. */
GG_BASE_API int64_t gg_type_block_values(gg_type type);
GG_BASE_API int64_t gg_type_block_bytes(gg_type type);

GG_BASE_API gg_fp16_t gg_fp32_to_fp16(float x);
GG_BASE_API float gg_fp16_to_fp32(gg_fp16_t x);
GG_BASE_API void gg_fp32_to_fp16_row(const float *src, gg_fp16_t *dst, int64_t n);
GG_BASE_API void gg_fp16_to_fp32_row(const gg_fp16_t *src, float *dst, int64_t n);

GG_BASE_API gg_bf16_t gg_fp32_to_bf16(float x);
GG_BASE_API float gg_bf16_to_fp32(gg_bf16_t x);
GG_BASE_API void gg_fp32_to_bf16_row(const float *src, gg_bf16_t *dst, int64_t n);
GG_BASE_API void gg_bf16_to_fp32_row(const gg_bf16_t *src, float *dst, int64_t n);

/* Converts n values of any type to any float type. For blocks, n is a whole number of them, and
 * their float32 values are what is converted. dst may be src where both have one width. */
GG_BASE_API gg_status gg_cast(const void *src, gg_type from, void *dst, gg_type to,
                              gg_overflow mode, int64_t n);

#ifdef __cplusplus
}
#endif

#endif
