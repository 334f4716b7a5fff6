/* A value is d times an odd factor times a level, and none of those products rounds. Fields are
 * listed with their sizes in bytes, and d is fp16. */
#include "codebook_blocks.h"

#include "codebooks.h"
#include "fields.h"

/* `width` bits from bit `first` on. */
static int bits_at(const uint8_t *bytes, int first, int width) {
    int number = 0;
    for (int i = 0; i < width; i++) number |= field(bytes, first + i, 1, 1) << i;
    return number;
}

static int rank(uint32_t entry, int i) { return (int)(entry >> 4 * i & 15); }

static float product(float d, int factor, float level) {
    return d * (float)(2 * factor + 1) * level;
}

static float with_sign(float level, int is_negative) { return is_negative ? -level : level; }

/* Sign i of eight, of which seven are stored. The last makes the count of minuses even. */
static int even_sign(int seven, int i) {
    int parity = 0;
    for (int j = 0; j < 7; j++) parity ^= seven >> j & 1;
    return i < 7 ? seven >> i & 1 : parity;
}

/* -1, 0 or 1, moved up or down by an eighth. */
static float iq1_level(int index, int i, int moves_down) {
    return (float)(rank(IQ1_S_CODEBOOK[index], i % 8) - 1) + with_sign(0.125F, moves_down);
}

/* d 2, indices' low 32, and for each 32 values 16 bits: four indices' high 3, factor 3, move 1 */
float gg_iq1_s_value(const uint8_t *b, int i) {
    const uint8_t *rest = b + 34 + (int64_t)i / 32 * 2;
    const int index = bits_at(rest, i / 8 % 4 * 3, 3) << 8 | b[2 + i / 8];
    return product(fp16_at(b), bits_at(rest, 12, 3), iq1_level(index, i, bits_at(rest, 15, 1)));
}

/* indices' low 32; for each 8 values 4 bits: an index's high 3, move 1; and for each 64 values
 * 16 bits: four factors of 3, and 4 of d */
float gg_iq1_m_value(const uint8_t *b, int i) {
    const uint8_t d[] = {(uint8_t)(b[49] >> 4 | (b[51] & 0xF0)),
                         (uint8_t)(b[53] >> 4 | (b[55] & 0xF0))};
    const int rest = field(b + 32, i / 8, 4, 1);
    const int factor = bits_at(b + 48, i / 64 * 16 + i / 16 % 4 * 3, 3);
    return product(fp16_at(d), factor, iq1_level((rest & 7) << 8 | b[i / 8], i, rest >> 3));
}

static float iq2_level(uint32_t entry, int i, int is_negative) {
    static const float levels[] = {1, 3.125F, 5.375F};
    return with_sign(levels[rank(entry, i % 8)], is_negative);
}

/* For 32 values, 4 bytes: four times 7 signs, and a factor of 4 bits. */
static int xxs_sign(const uint8_t *four, int i) {
    return even_sign(bits_at(four, i / 8 % 4 * 7, 7), i % 8);
}
static int xxs_factor(const uint8_t *four) { return four[3] >> 4; }

/* d 2, and for each 32 values: indices 4, signs and factor 4 */
float gg_iq2_xxs_value(const uint8_t *b, int i) {
    const uint8_t *own = b + 2 + (int64_t)i / 32 * 8;
    const float level = iq2_level(IQ2_XXS_CODEBOOK[own[i / 8 % 4]], i, xxs_sign(own + 4, i));
    return product(fp16_at(b), xxs_factor(own + 4), level);
}

/* d 2; for each 8 values 16 bits: index 9, signs 7; factors 8 */
float gg_iq2_xs_value(const uint8_t *b, int i) {
    const uint8_t *own = b + 2 + (int64_t)i / 8 * 2;
    const int sign = even_sign(bits_at(own, 9, 7), i % 8);
    const float level = iq2_level(IQ2_XS_CODEBOOK[bits_at(own, 0, 9)], i, sign);
    return product(fp16_at(b), field(b + 66, i / 16, 4, 1), level);
}

/* d 2, indices' low 32, signs 32, indices' high 8, factors 8 */
float gg_iq2_s_value(const uint8_t *b, int i) {
    const int index = field(b + 66, i / 8, 2, 1) << 8 | b[2 + i / 8];
    const float level = iq2_level(IQ2_S_CODEBOOK[index], i, field(b + 34, i, 1, 1));
    return product(fp16_at(b), field(b + 74, i / 16, 4, 1), level);
}

/* d 2, indices 64, signs and factors 32 */
float gg_iq3_xxs_value(const uint8_t *b, int i) {
    static const float levels[] = {1, 3, 5, 7, 9, 11, 13, 15.5F};
    const uint8_t *four = b + 66 + (int64_t)i / 32 * 4;
    const float level = levels[rank(IQ3_XXS_CODEBOOK[b[2 + i / 4]], i % 4)];
    return product(fp16_at(b), xxs_factor(four), with_sign(level, xxs_sign(four, i)));
}

/* d 2, indices' low 64, indices' high 8, signs 32, factors 4 */
float gg_iq3_s_value(const uint8_t *b, int i) {
    const int index = field(b + 66, i / 4, 1, 1) << 8 | b[2 + i / 4];
    const float level = (float)(2 * rank(IQ3_S_CODEBOOK[index], i % 4) + 1);
    return product(fp16_at(b), field(b + 106, i / 32, 4, 1),
                   with_sign(level, field(b + 74, i, 1, 1)));
}
