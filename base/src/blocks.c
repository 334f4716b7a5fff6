/* Each function gives value i of a block, whose fields are listed with their sizes in bytes.
 * d and m are fp16. Only a value's last operation can round, so fusing it changes nothing. */
#include "codebook_blocks.h"
#include "fields.h"
#include "types.h"

static int int8_at(const uint8_t *p) { return *p < 128 ? *p : *p - 256; }

/* d 2, low 16 */
static float q4_0(const uint8_t *b, int i) {
    return fp16_at(b) * (float)(field(b + 2, i, 4, 16) - 8);
}

/* d 2, m 2, low 16 */
static float q4_1(const uint8_t *b, int i) {
    return fp16_at(b) * (float)field(b + 4, i, 4, 16) + fp16_at(b + 2);
}

/* high 4, low 16 */
static int five_bits(const uint8_t *b, int i) {
    return field(b, i, 1, 1) << 4 | field(b + 4, i, 4, 16);
}

/* d 2, five_bits 20 */
static float q5_0(const uint8_t *b, int i) {
    return fp16_at(b) * (float)(five_bits(b + 2, i) - 16);
}

/* d 2, m 2, five_bits 20 */
static float q5_1(const uint8_t *b, int i) {
    return fp16_at(b) * (float)five_bits(b + 4, i) + fp16_at(b + 2);
}

/* d 2, signed bytes 32 */
static float q8_0(const uint8_t *b, int i) { return fp16_at(b) * (float)int8_at(b + 2 + i); }

/* scales and minimums 16, quants 64, d 2, m 2 */
static float q2_k(const uint8_t *b, int i) {
    const float scale = fp16_at(b + 80) * (float)(b[i / 16] & 15);
    const float minimum = fp16_at(b + 82) * (float)(b[i / 16] >> 4);
    return scale * (float)field(b + 16, i, 2, 32) - minimum;
}

/* high 32, low 64, scales' low 8, scales' high 4, d 2 */
static float q3_k(const uint8_t *b, int i) {
    const int scale = field(b + 104, i / 16, 2, 4) << 4 | field(b + 96, i / 16, 4, 8);
    const int quant = field(b, i, 1, 32) << 2 | field(b + 32, i, 2, 32);
    return fp16_at(b + 108) * (float)(scale - 32) * (float)(quant - 4);
}

/* d 2, m 2, and 12 bytes that hold a 6-bit scale and minimum for each group of 32 */
static float scaled_k(const uint8_t *b, int i, int quant) {
    const uint8_t *s = b + 4 + i / 32 % 4;
    const int scale = i < 128 ? s[0] & 63 : (s[0] >> 6) << 4 | (s[8] & 15);
    const int minimum = i < 128 ? s[4] & 63 : (s[4] >> 6) << 4 | s[8] >> 4;
    return fp16_at(b) * (float)scale * (float)quant - fp16_at(b + 2) * (float)minimum;
}

/* scaled_k 16, low 128 */
static float q4_k(const uint8_t *b, int i) { return scaled_k(b, i, field(b + 16, i, 4, 32)); }

/* scaled_k 16, high 32, low 128 */
static float q5_k(const uint8_t *b, int i) {
    return scaled_k(b, i, field(b + 16, i, 1, 32) << 4 | field(b + 48, i, 4, 32));
}

/* low 128, high 64, signed scales 16, d 2 */
static float q6_k(const uint8_t *b, int i) {
    const int quant = field(b + 128, i, 2, 32) << 4 | field(b, i, 4, 64);
    return fp16_at(b + 208) * (float)int8_at(b + 192 + i / 16) * (float)(quant - 32);
}

static float nonlinear_level(int code) {
    static const float levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};
    return levels[code];
}

/* d 2, codes 16 */
static float iq4_nl(const uint8_t *b, int i) {
    return fp16_at(b) * nonlinear_level(field(b + 2, i, 4, 16));
}

/* d 2, scales' high 2, scales' low 4, codes 128 */
static float iq4_xs(const uint8_t *b, int i) {
    const int scale = field(b + 2, i / 32, 2, 1) << 4 | field(b + 4, i / 32, 4, 1);
    return fp16_at(b) * (float)(scale - 32) * nonlinear_level(field(b + 8, i, 4, 16));
}

/* A float of four bits, in halves. As in ggml, no code is -0. */
static float fp4_halves(int code) {
    static const float halves[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    return halves[code];
}

/* exponent 1, codes 16. As in ggml, no exponent is a NaN. */
static float mxfp4(const uint8_t *b, int i) {
    float value = fp4_halves(field(b + 1, i, 4, 16));
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (bits == 0) return value;
    /* Times 2^(b[0] - 128), in integers: a subnormal or an overflow would follow the caller's
     * flags. */
    const int exponent = (int)(bits >> 23 & 0xFF) + b[0] - 128;
    const uint32_t sign = bits & 0x80000000U, fraction = bits & 0x007FFFFFU;
    if (exponent < 1) {
        bits = sign | (fraction | 0x00800000U) >> (1 - exponent);
    } else if (exponent < 255) {
        bits = sign | (uint32_t)exponent << 23 | fraction;
    } else {
        bits = sign | 0x7F800000U;
    }
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* e4m3 scales 4, codes 32. As in ggml, a scale's sign is ignored, 0x7F is 0 and 0xFF is 480. */
static float nvfp4(const uint8_t *b, int i) {
    const int scale = b[i / 16] == 0x7F ? 0 : b[i / 16] & 0x7F;
    const int in_512ths = scale < 8 ? scale : (8 + scale % 8) << (scale / 8 - 1);
    return (float)in_512ths / 1024 * fp4_halves(field(b + 4, i, 4, 8));
}

/* d 2, signs 16 */
static float q1_0(const uint8_t *b, int i) {
    return fp16_at(b) * (float)(2 * field(b + 2, i, 1, 1) - 1);
}

/* d 2, codes 16 */
static float q2_0(const uint8_t *b, int i) {
    return fp16_at(b) * (float)(field(b + 2, i, 2, 1) - 1);
}

/* codes 64, d 2 */
static float tq2_0(const uint8_t *b, int i) {
    return fp16_at(b + 64) * (float)(field(b, i, 2, 32) - 1);
}

/* Each of `run` bytes is a fraction of 256, written in base 3. All their first digits come before
 * their second ones. */
static int trit(const uint8_t *bytes, int i, int run) {
    int fraction = bytes[i % run];
    for (int digit = 0; digit < i / run; digit++) fraction = fraction * 3 % 256;
    return fraction * 3 / 256;
}

/* 160 trits 32, 80 trits 16, 16 trits 4, d 2 */
static float tq1_0(const uint8_t *b, int i) {
    const int code = i < 160   ? trit(b, i, 32)
                     : i < 240 ? trit(b + 32, i - 160, 16)
                               : trit(b + 48, i - 240, 4);
    return fp16_at(b + 52) * (float)(code - 1);
}

static type_record blocks(const char *name, int values, int bytes,
                          float (*value_at)(const uint8_t *, int)) {
    return (type_record){name, values, bytes, value_at, FORMAT_F32};
}

/* With no default, a type that is left out fails the build. */
type_record gg_block_record(gg_type type) {
    switch (type) {
        case GG_TYPE_Q4_0:
            return blocks("Q4_0", 32, 18, q4_0);
        case GG_TYPE_Q4_1:
            return blocks("Q4_1", 32, 20, q4_1);
        case GG_TYPE_Q5_0:
            return blocks("Q5_0", 32, 22, q5_0);
        case GG_TYPE_Q5_1:
            return blocks("Q5_1", 32, 24, q5_1);
        case GG_TYPE_Q8_0:
            return blocks("Q8_0", 32, 34, q8_0);
        case GG_TYPE_Q2_K:
            return blocks("Q2_K", 256, 84, q2_k);
        case GG_TYPE_Q3_K:
            return blocks("Q3_K", 256, 110, q3_k);
        case GG_TYPE_Q4_K:
            return blocks("Q4_K", 256, 144, q4_k);
        case GG_TYPE_Q5_K:
            return blocks("Q5_K", 256, 176, q5_k);
        case GG_TYPE_Q6_K:
            return blocks("Q6_K", 256, 210, q6_k);
        case GG_TYPE_IQ4_NL:
            return blocks("IQ4_NL", 32, 18, iq4_nl);
        case GG_TYPE_IQ4_XS:
            return blocks("IQ4_XS", 256, 136, iq4_xs);
        case GG_TYPE_MXFP4:
            return blocks("MXFP4", 32, 17, mxfp4);
        case GG_TYPE_IQ1_S:
            return blocks("IQ1_S", 256, 50, gg_iq1_s_value);
        case GG_TYPE_IQ1_M:
            return blocks("IQ1_M", 256, 56, gg_iq1_m_value);
        case GG_TYPE_IQ2_XXS:
            return blocks("IQ2_XXS", 256, 66, gg_iq2_xxs_value);
        case GG_TYPE_IQ2_XS:
            return blocks("IQ2_XS", 256, 74, gg_iq2_xs_value);
        case GG_TYPE_IQ2_S:
            return blocks("IQ2_S", 256, 82, gg_iq2_s_value);
        case GG_TYPE_IQ3_XXS:
            return blocks("IQ3_XXS", 256, 98, gg_iq3_xxs_value);
        case GG_TYPE_IQ3_S:
            return blocks("IQ3_S", 256, 110, gg_iq3_s_value);
        case GG_TYPE_TQ1_0:
            return blocks("TQ1_0", 256, 54, tq1_0);
        case GG_TYPE_TQ2_0:
            return blocks("TQ2_0", 256, 66, tq2_0);
        case GG_TYPE_Q1_0:
            return blocks("Q1_0", 128, 18, q1_0);
        case GG_TYPE_Q2_0:
            return blocks("Q2_0", 64, 18, q2_0);
        case GG_TYPE_NVFP4:
            return blocks("NVFP4", 64, 36, nvfp4);
        case GG_TYPE_F32:
        case GG_TYPE_F16:
        case GG_TYPE_BF16:
        case GG_TYPE_F64:
        case GG_TYPE_E4M3FN:
        case GG_TYPE_E5M2:
        case GG_TYPE_INVALID:
            break;
    }
    return blocks(NULL, 0, 0, NULL);
}
