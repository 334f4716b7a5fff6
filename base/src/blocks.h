/* ggml's quantised blocks. */
#ifndef GG_BLOCKS_H
#define GG_BLOCKS_H

#include <gg/base.h>

enum { MAX_BLOCK_VALUES = 256 };

/* Writes the values of one block. The rounding mode must be to nearest. */
void gg_dequantize_block(const uint8_t *block, gg_type type, float *values);

#endif
