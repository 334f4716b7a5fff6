#include <gg/base.h>
#include <stddef.h>

typedef struct type_info {
    const char *name;
    int block_values;
    int block_bytes;
} type_info;

static const type_info types[] = {
    [GG_TYPE_F32] = {"float32", 1, 4},          [GG_TYPE_F16] = {"float16", 1, 2},
    [GG_TYPE_BF16] = {"bfloat16", 1, 2},        [GG_TYPE_F64] = {"float64", 1, 8},
    [GG_TYPE_E4M3FN] = {"float8_e4m3fn", 1, 1}, [GG_TYPE_E5M2] = {"float8_e5m2", 1, 1},
    [GG_TYPE_Q4_0] = {"Q4_0", 32, 18},          [GG_TYPE_Q4_1] = {"Q4_1", 32, 20},
    [GG_TYPE_Q5_0] = {"Q5_0", 32, 22},          [GG_TYPE_Q5_1] = {"Q5_1", 32, 24},
    [GG_TYPE_Q8_0] = {"Q8_0", 32, 34},          [GG_TYPE_Q2_K] = {"Q2_K", 256, 84},
    [GG_TYPE_Q3_K] = {"Q3_K", 256, 110},        [GG_TYPE_Q4_K] = {"Q4_K", 256, 144},
    [GG_TYPE_Q5_K] = {"Q5_K", 256, 176},        [GG_TYPE_Q6_K] = {"Q6_K", 256, 210},
};

static type_info info(gg_type type) {
    const type_info unknown = {NULL, 0, 0};
    return (size_t)type < sizeof types / sizeof types[0] ? types[type] : unknown;
}

const char *gg_type_name(gg_type type) { return info(type).name; }

int64_t gg_type_block_values(gg_type type) { return info(type).block_values; }

int64_t gg_type_block_bytes(gg_type type) { return info(type).block_bytes; }
