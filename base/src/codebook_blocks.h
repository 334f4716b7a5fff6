/* The formats whose values come from a codebook, eight or four at a time. Each function gives value
 * i of a block, as those of blocks.c do. */
#ifndef GG_CODEBOOK_BLOCKS_H
#define GG_CODEBOOK_BLOCKS_H

#include <stdint.h>

float gg_iq1_s_value(const uint8_t *block, int i);
float gg_iq1_m_value(const uint8_t *block, int i);
float gg_iq2_xxs_value(const uint8_t *block, int i);
float gg_iq2_xs_value(const uint8_t *block, int i);
float gg_iq2_s_value(const uint8_t *block, int i);
float gg_iq3_xxs_value(const uint8_t *block, int i);
float gg_iq3_s_value(const uint8_t *block, int i);

#endif
