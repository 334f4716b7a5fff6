/* Reading the fields of a block, which are little-endian. */
#ifndef GG_FIELDS_H
#define GG_FIELDS_H

#include <gg/base.h>

static inline float fp16_at(const uint8_t *p) {
    return gg_fp16_to_fp32((gg_fp16_t)(p[0] | p[1] << 8));
}

/* Field i of `width` bits. Fields fill the low bits of `run` bytes, then their next bits, and so
 * on, before they move to the next run. */
static inline int field(const uint8_t *bytes, int i, int width, int run) {
    const int per_run = run * 8 / width;
    const int byte = bytes[i / per_run * run + i % run];
    return (byte >> (i % per_run / run * width)) & ((1 << width) - 1);
}

#endif
