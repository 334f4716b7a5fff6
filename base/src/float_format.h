/* The one definition of conversion between binary float formats, in integer arithmetic.
 *
 *   float64   s eeeeeeeeeee mmmmmmmmmm... (52)     bfloat16  s eeeeeeee mmmmmmm
 *   float32   s eeeeeeee mmmmmmmmmm... (23)        e5m2      s eeeee mm
 *   float16   s eeeee mmmmmmmmmm                   e4m3fn    s eeee mmm
 *
 * e4m3fn has no infinity: its top exponent holds numbers, and all ones is its only NaN. */
#ifndef GG_FLOAT_FORMAT_H
#define GG_FLOAT_FORMAT_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct float_format {
    int exponent_bits;
    int mantissa_bits;
    bool has_infinity;
} float_format;

#define FORMAT_F64 ((float_format){11, 52, true})
#define FORMAT_F32 ((float_format){8, 23, true})
#define FORMAT_F16 ((float_format){5, 10, true})
#define FORMAT_BF16 ((float_format){8, 7, true})
#define FORMAT_E5M2 ((float_format){5, 2, true})
#define FORMAT_E4M3FN ((float_format){4, 3, false})

static inline uint32_t float_to_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float bits_to_float(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline uint64_t bit(int position) { return UINT64_C(1) << position; }
static inline uint64_t sign_bit(float_format f) { return bit(f.exponent_bits + f.mantissa_bits); }
static inline int exponent_bias(float_format f) { return (1 << (f.exponent_bits - 1)) - 1; }

/* The code just past the largest finite magnitude: infinity, or else NaN. */
static inline uint64_t overflow_code(float_format f) {
    return sign_bit(f) - (f.has_infinity ? bit(f.mantissa_bits) : 1);
}

/* value / 2^count, to nearest with ties to even. */
static inline uint64_t shift_and_round(uint64_t value, int count) {
    if (count <= 0) return value << -count;
    if (count > 62) return 0;
    return (value + (bit(count - 1) - 1) + ((value >> count) & 1)) >> count;
}

/* A finite magnitude's code in `to`, as if the exponent there had no upper end. */
static inline uint64_t round_magnitude(uint64_t magnitude, float_format from, float_format to) {
    const uint64_t leading_one = bit(from.mantissa_bits);
    uint64_t significand = magnitude & (leading_one - 1);
    int exponent = (int)(magnitude >> from.mantissa_bits);
    int dropped = from.mantissa_bits - to.mantissa_bits;

    if (magnitude == 0) return 0;
    if (exponent > 0) {
        significand |= leading_one;
    } else {
        for (exponent = 1; significand < leading_one; exponent--) significand <<= 1;
    }
    exponent += exponent_bias(to) - exponent_bias(from);
    if (exponent < 1) {
        dropped += 1 - exponent;
        exponent = 1;
    }
    /* The leading one adds itself to the exponent field, and so does a carry out of rounding. */
    return ((uint64_t)(exponent - 1) << to.mantissa_bits) + shift_and_round(significand, dropped);
}

/* Keeps the top of the payload and sets the quiet bit, as hardware does. */
static inline uint64_t convert_nan(uint64_t magnitude, float_format from, float_format to) {
    const uint64_t payload = magnitude & (bit(from.mantissa_bits) - 1);
    const uint64_t kept = payload << (52 - from.mantissa_bits) >> (52 - to.mantissa_bits);
    return overflow_code(to) | bit(to.mantissa_bits - 1) | kept;
}

typedef struct converted {
    uint64_t bits;
    bool overflowed; /* if so, bits - 1 is the saturated result */
} converted;

static inline converted convert(uint64_t bits, float_format from, float_format to) {
    const uint64_t magnitude = bits & (sign_bit(from) - 1);
    converted result = {overflow_code(to), false};

    if (magnitude < overflow_code(from)) {
        const uint64_t rounded = round_magnitude(magnitude, from, to);
        result.overflowed = rounded >= overflow_code(to);
        if (!result.overflowed) result.bits = rounded;
    } else if (from.has_infinity && magnitude == overflow_code(from)) {
        result.overflowed = !to.has_infinity;
    } else {
        result.bits = convert_nan(magnitude, from, to);
    }
    result.bits |= (bits >> (from.exponent_bits + from.mantissa_bits)) * sign_bit(to);
    return result;
}

#endif
