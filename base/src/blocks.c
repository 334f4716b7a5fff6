/* Each function gives value i of a block, whose fields are listed with their sizes in bytes.
 * d and m are fp16. Only a value's last operation can round, so fusing it changes nothing. */
#include "blocks.h"

static float fp16_at(const uint8_t *p) { return gg_fp16_to_fp32((gg_fp16_t)(p[0] | p[1] << 8)); }

static int int8_at(const uint8_t *p) { return *p < 128 ? *p : *p - 256; }

/* Field i of `width` bits. Fields fill the low bits of `run` bytes, then their next bits, and so
 * on, before they move to the next run. */
static int field(const uint8_t *bytes, int i, int width, int run) {
    const int per_run = run * 8 / width;
    const int byte = bytes[i / per_run * run + i % run];
    return (byte >> (i % per_run / run * width)) & ((1 << width) - 1);
}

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

void gg_dequantize_block(const uint8_t *block, gg_type type, float *values) {
    static float (*const value_of[])(const uint8_t *, int) = {q4_0, q4_1, q5_0, q5_1, q8_0,
                                                              q2_k, q3_k, q4_k, q5_k, q6_k};
    const int count = (int)gg_type_block_values(type);

    for (int i = 0; i < count; i++) values[i] = value_of[type - GG_TYPE_Q4_0](block, i);
}
