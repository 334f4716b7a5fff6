/* gg cpu: base's answers at the speed of the machine, on the instructions found at run time.
 *
 * No function needs set-up, and all run on the calling thread until it calls gg_cpu_set_threads.
 * A count of zero or less does nothing. dst may be src where both have one width; no other overlap
 * is allowed. A typed pointer needs its type's alignment, and a void pointer none. */
#ifndef GG_CPU_H
#define GG_CPU_H

#include <gg/base.h>
#include <stddef.h>

#if defined(_WIN32) && defined(GG_CPU_BUILD)
#define GG_CPU_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define GG_CPU_API __attribute__((visibility("default")))
#else
#define GG_CPU_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The instruction set in use: "scalar", "sse2", "avx2", "avx512", "neon" or "sve". */
GG_CPU_API const char *gg_cpu_isa(void);
/* What this CPU and OS can run, best first from index 0. NULL past the end. */
GG_CPU_API const char *gg_cpu_available_isa(int64_t index);
/* For the whole process. GG_ERROR_ARGUMENT unless the name is an available one. */
GG_CPU_API gg_status gg_cpu_set_isa(const char *name);

/* The most threads, from 1 to 1024, that the calling thread's later calls use. It starts at 1. */
GG_CPU_API gg_status gg_cpu_set_threads(int64_t n);

GG_CPU_API void gg_cpu_fp32_to_fp16(const float *src, gg_fp16_t *dst, int64_t n);
GG_CPU_API void gg_cpu_fp16_to_fp32(const gg_fp16_t *src, float *dst, int64_t n);
GG_CPU_API void gg_cpu_fp32_to_bf16(const float *src, gg_bf16_t *dst, int64_t n);
GG_CPU_API void gg_cpu_bf16_to_fp32(const gg_bf16_t *src, float *dst, int64_t n);

/* The same bits and statuses as gg_cast. */
GG_CPU_API gg_status gg_cpu_cast(const void *src, gg_type from, void *dst, gg_type to,
                                 gg_overflow mode, int64_t n);

/* Row i of dst, which is dense, becomes row ids[i] of the table, whose rows lie row_bytes apart. */
GG_CPU_API gg_status gg_cpu_get_rows(const void *table, gg_type from, int64_t rows, int64_t cols,
                                     int64_t row_bytes, const int64_t *ids, void *dst, gg_type to,
                                     int64_t n_ids);

/* Rows that lie row_bytes apart, to dense blocks. importance is NULL, or a weight for each column.
 * Unless refused is NULL, it gets row * cols + column of a value that is refused, or else -1. */
GG_CPU_API gg_status gg_cpu_quantize(const void *src, gg_type from, int64_t rows, int64_t cols,
                                     int64_t row_bytes, const float *importance, void *dst,
                                     gg_type format, int64_t *refused);

/* The same, for the least e H e' of each row's error e. moments is H: cols by cols, and dense. */
GG_CPU_API gg_status gg_cpu_quantize_moments(const void *src, gg_type from, int64_t rows,
                                             int64_t cols, int64_t row_bytes, const float *moments,
                                             void *dst, gg_type format, int64_t *refused);

GG_CPU_API void gg_cpu_gelu_f32(const float *src, float *dst, int64_t n);
GG_CPU_API void gg_cpu_gelu_erf_f32(const float *src, float *dst, int64_t n);
GG_CPU_API void gg_cpu_gelu_quick_f32(const float *src, float *dst, int64_t n);
GG_CPU_API void gg_cpu_silu_f32(const float *src, float *dst, int64_t n);
GG_CPU_API void gg_cpu_gelu_table_f32(const float *src, float *dst, int64_t n);

/* dst = value */
GG_CPU_API void gg_cpu_vec_set_f32(float *dst, float value, int64_t n);
/* z = x + y */
GG_CPU_API void gg_cpu_vec_add_f32(const float *x, const float *y, float *z, int64_t n);
/* z = x + value */
GG_CPU_API void gg_cpu_vec_add1_f32(const float *x, float *z, float value, int64_t n);
/* y += x */
GG_CPU_API void gg_cpu_vec_acc_f32(const float *x, float *y, int64_t n);
/* y += value */
GG_CPU_API void gg_cpu_vec_acc1_f32(float *y, float value, int64_t n);
/* z = x * y */
GG_CPU_API void gg_cpu_vec_mul_f32(const float *x, const float *y, float *z, int64_t n);
/* z = x - y */
GG_CPU_API void gg_cpu_vec_sub_f32(const float *x, const float *y, float *z, int64_t n);
/* z = x / y */
GG_CPU_API void gg_cpu_vec_div_f32(const float *x, const float *y, float *z, int64_t n);

/* z = x + y and so on, done in float32 and rounded to z_type. x and y have any float types but
 * GG_TYPE_F64. nx and ny are equal, or one of them is 1, and z has as many values as the larger. */
GG_CPU_API gg_status gg_cpu_add(const void *x, gg_type x_type, int64_t nx, const void *y,
                                gg_type y_type, int64_t ny, void *z, gg_type z_type);
GG_CPU_API gg_status gg_cpu_sub(const void *x, gg_type x_type, int64_t nx, const void *y,
                                gg_type y_type, int64_t ny, void *z, gg_type z_type);
GG_CPU_API gg_status gg_cpu_mul(const void *x, gg_type x_type, int64_t nx, const void *y,
                                gg_type y_type, int64_t ny, void *z, gg_type z_type);
GG_CPU_API gg_status gg_cpu_div(const void *x, gg_type x_type, int64_t nx, const void *y,
                                gg_type y_type, int64_t ny, void *z, gg_type z_type);

/* dst (outer, inner) = src (outer, n, inner) reduced along n. src has any float type but
 * GG_TYPE_F64, and overlaps nothing. With n of 0, a sum is 0 and a mean NaN; max and min refuse. */
GG_CPU_API gg_status gg_cpu_sum(const void *src, gg_type type, float *dst, int64_t outer, int64_t n,
                                int64_t inner);
GG_CPU_API gg_status gg_cpu_mean(const void *src, gg_type type, float *dst, int64_t outer,
                                 int64_t n, int64_t inner);
GG_CPU_API gg_status gg_cpu_max(const void *src, gg_type type, void *dst, int64_t outer, int64_t n,
                                int64_t inner);
GG_CPU_API gg_status gg_cpu_min(const void *src, gg_type type, void *dst, int64_t outer, int64_t n,
                                int64_t inner);

/* The functions below take dense matrices of GG_TYPE_F32, GG_TYPE_F16 or GG_TYPE_BF16. */

typedef enum gg_weight_layout {
    GG_WEIGHT_NK = 0, /* n rows of k, as in torch.nn.Linear */
    GG_WEIGHT_KN = 1, /* k rows of n, as in GPT-2 */
    GG_WEIGHT_INVALID = 0x7FFFFFFF
} gg_weight_layout;

/* y (m, n) = x (m, k) times the weight, plus the bias (n), which may be NULL. y overlaps nothing.
 * The weight may also be of an fp8 type, or with GG_WEIGHT_NK, of a block format. */
GG_CPU_API gg_status gg_cpu_linear(const float *x, const void *weight, gg_type weight_type,
                                   gg_weight_layout layout, const void *bias, gg_type bias_type,
                                   float *y, int64_t m, int64_t n, int64_t k);

/* The same for an x of any of the three types, and rows that lie the given bytes apart. */
typedef struct gg_linear_args {
    size_t size;        /* sizeof(gg_linear_args) */
    const void *x;      /* (m, k) of x_type */
    const void *weight; /* (n, k) or (k, n) of weight_type, by layout */
    const void *bias;   /* (n) of bias_type, or NULL */
    float *y;           /* (m, n) */
    int64_t x_row_bytes, weight_row_bytes, y_row_bytes;
    int64_t m, n, k;
    gg_type x_type, weight_type, bias_type;
    gg_weight_layout layout;
} gg_linear_args;

GG_CPU_API gg_status gg_cpu_linear_strided(const gg_linear_args *args);

/* A weight in a private layout. It never changes, so threads may share it. */
typedef struct gg_packed gg_packed;

typedef enum gg_compute {
    GG_COMPUTE_F32 = 0,  /* any weight, and x as it is */
    GG_COMPUTE_BF16 = 1, /* float weights; they and x are rounded to bf16 */
    GG_COMPUTE_INT8 = 2, /* quantised weights; each 32 values of x are rounded to int8 */
    GG_COMPUTE_INVALID = 0x7FFFFFFF
} gg_compute;

/* Copies a weight of any type but GG_TYPE_F64, whose rows lie row_bytes apart, to a new *packed. */
GG_CPU_API gg_status gg_cpu_pack(const void *weight, gg_type type, gg_weight_layout layout,
                                 int64_t row_bytes, int64_t n, int64_t k, gg_compute compute,
                                 gg_packed **packed);
/* The same for a stack of weights that lie expert_bytes apart, for gg_cpu_expert_linear. */
GG_CPU_API gg_status gg_cpu_pack_experts(const void *weight, gg_type type, gg_weight_layout layout,
                                         int64_t expert_bytes, int64_t row_bytes, int64_t experts,
                                         int64_t n, int64_t k, gg_compute compute,
                                         gg_packed **packed);
/* These two take NULL too. */
GG_CPU_API void gg_cpu_packed_free(gg_packed *packed);
GG_CPU_API int64_t gg_cpu_packed_bytes(const gg_packed *packed);

/* As gg_cpu_linear, with the weight's n and k, and rows that lie the given bytes apart. */
GG_CPU_API gg_status gg_cpu_linear_packed(const void *x, gg_type x_type, int64_t x_row_bytes,
                                          const gg_packed *weight, const void *bias,
                                          gg_type bias_type, float *y, int64_t y_row_bytes,
                                          int64_t m);

/* Row (t, c) of y = row (t, c) of x times the weight of expert ids[t][c], plus its bias. Strides
 * are those of the first two axes, in bytes. y overlaps nothing. */
typedef struct gg_expert_linear_args {
    size_t size;             /* sizeof(gg_expert_linear_args) */
    const void *x;           /* (tokens, top, k) of x_type; a stride of 0 broadcasts */
    const void *weight;      /* (experts, n, k) or (experts, k, n) of weight_type; or NULL */
    const gg_packed *packed; /* (experts, n, k), in place of the weight; or NULL */
    const int64_t *ids;      /* (tokens, top), dense */
    const void *bias;        /* (experts, n) of bias_type, dense; or NULL */
    float *y;                /* (tokens, top, n) */
    int64_t x_strides[2], weight_strides[2], y_strides[2];
    int64_t tokens, top, experts, n, k;
    gg_type x_type, weight_type, bias_type;
    gg_weight_layout layout;
} gg_expert_linear_args;

GG_CPU_API gg_status gg_cpu_expert_linear(const gg_expert_linear_args *args);

/* Each row's softmax of scale * src. If causal, row i sees cols - rows + i + 1 columns. */
GG_CPU_API gg_status gg_cpu_softmax(const void *src, void *dst, gg_type type, float scale,
                                    int causal, int64_t rows, int64_t cols);

/* weight and bias have cols values of weight_type, and each may be NULL. */
GG_CPU_API gg_status gg_cpu_layer_norm(const void *src, const void *weight, const void *bias,
                                       gg_type weight_type, void *dst, gg_type type, float eps,
                                       int64_t rows, int64_t cols);
GG_CPU_API gg_status gg_cpu_rms_norm(const void *src, const void *weight, gg_type weight_type,
                                     void *dst, gg_type type, float eps, int64_t rows,
                                     int64_t cols);

/* out = softmax(scale * q k^T + mask) v. Each array is (batch, heads, rows, columns). Its strides
 * are the first three axes', in bytes, and the elements of a row are adjacent. */
typedef struct gg_attention_args {
    size_t size;      /* sizeof(gg_attention_args) */
    const void *q;    /* (batch, heads, queries, key_size) of q_type */
    const void *k;    /* (batch, kv_heads, keys, key_size) of kv_type */
    const void *v;    /* (batch, kv_heads, keys, value_size) of kv_type */
    const void *mask; /* (batch, heads, queries, keys), or NULL; a stride of 0 broadcasts */
    void *out;        /* (batch, heads, queries, value_size) of q_type; it may be q */
    int64_t q_strides[3], k_strides[3], v_strides[3], mask_strides[3], out_strides[3];
    int64_t batch, heads, kv_heads, queries, keys, key_size, value_size;
    gg_type q_type, kv_type; /* the second may also be GG_TYPE_Q8_0 or GG_TYPE_Q4_0 */
    gg_type mask_type;       /* of a mask that is added, which may also be GG_TYPE_F64 */
    int boolean_mask;        /* the mask is bytes instead, of which 0 hides */
    int causal;              /* query i sees keys - queries + i + 1 keys */
    float scale;             /* it has no default: the usual one is 1 / sqrt(key_size) */
    int64_t window;          /* with causal, a query sees at most this many keys; 0 for no limit */
    const float *sinks;      /* (heads) logits that join the softmax and have no value, or NULL */
    float softcap; /* each scaled score s becomes softcap * tanh(s / softcap); 0 for no cap */
} gg_attention_args;

GG_CPU_API gg_status gg_cpu_attention(const gg_attention_args *args);

/* For each token in turn, S = exp(decay) S and S += k beta (v - k^T S), and out = scale q^T S.
 * Strides are those of the first three axes, in bytes, and the elements of a row are adjacent. */
typedef struct gg_gated_delta_args {
    size_t size;               /* sizeof(gg_gated_delta_args) */
    const void *q, *k;         /* (batch, key_heads, tokens, key_size) of key_type */
    const void *v;             /* (batch, heads, tokens, value_size) of value_type */
    const float *decay, *beta; /* (batch, heads, tokens) */
    float *state;              /* (batch, heads, key_size, value_size); it overlaps nothing */
    void *out;                 /* (batch, heads, tokens, value_size) of value_type; it may be v */
    int64_t q_strides[3], k_strides[3], v_strides[3], decay_strides[3], beta_strides[3];
    int64_t state_strides[3], out_strides[3];
    int64_t batch, heads, key_heads, tokens, key_size, value_size;
    gg_type key_type, value_type;
    float scale; /* it has no default: the usual one is 1 / sqrt(key_size) */
} gg_gated_delta_args;

GG_CPU_API gg_status gg_cpu_gated_delta(const gg_gated_delta_args *args);

/* Turns the first `pairs` pairs of each row, and copies the rest. Strides are those of a token and
 * of a head, in bytes. */
typedef struct gg_rope_args {
    size_t size;            /* sizeof(gg_rope_args) */
    const void *src;        /* (tokens, heads, cols) */
    const float *cos, *sin; /* (tokens, heads, pairs); a stride of 0 broadcasts */
    void *dst;
    int64_t src_strides[2], table_strides[2], dst_strides[2];
    int64_t tokens, heads, cols, pairs;
    gg_type type;
    int interleaved; /* pair i is elements 2i and 2i + 1, not i and i + pairs */
} gg_rope_args;

GG_CPU_API gg_status gg_cpu_rope(const gg_rope_args *args);

/* dst = silu(gate) * up, and gelu(gate) * up. The rows of gate and of up lie src_row_bytes apart.
 */
GG_CPU_API gg_status gg_cpu_swiglu(const void *gate, const void *up, void *dst, gg_type type,
                                   int64_t rows, int64_t cols, int64_t src_row_bytes,
                                   int64_t dst_row_bytes);
GG_CPU_API gg_status gg_cpu_geglu(const void *gate, const void *up, void *dst, gg_type type,
                                  int64_t rows, int64_t cols, int64_t src_row_bytes,
                                  int64_t dst_row_bytes);

/* Each row's k largest values in order, and their indices. Ties go to the lower index, and NaN
 * comes last. src has any float type but GG_TYPE_F64. values, of that type, and indices are
 * (rows, k); with fewer than k columns, the rest of each row is left as it was. */
GG_CPU_API gg_status gg_cpu_top_k(const void *src, gg_type type, int64_t src_row_bytes,
                                  void *values, int64_t *indices, int64_t rows, int64_t cols,
                                  int64_t k);

typedef enum gg_metric {
    GG_METRIC_DOT = 0,
    GG_METRIC_COSINE = 1,
    GG_METRIC_L2 = 2, /* the squared distance, smallest first */
    GG_METRIC_INVALID = 0x7FFFFFFF
} gg_metric;

typedef struct gg_search_args {
    size_t size;                /* sizeof(gg_search_args) */
    const void *queries;        /* (m, d) of query_type */
    const void *table;          /* (n, d) of any table_type but GG_TYPE_F64, or NULL */
    const gg_packed *packed;    /* (n, d), in place of the table, for GG_METRIC_DOT; or NULL */
    const unsigned char *where; /* n bytes, of which 0 leaves a row out; or NULL */
    float *scores;              /* (m, k) */
    int64_t *ids;               /* (m, k) */
    int64_t query_row_bytes, table_row_bytes;
    int64_t m, n, d, k;
    gg_type query_type, table_type;
    gg_metric metric;
} gg_search_args;

/* Each query's best rows, in the order of gg_cpu_top_k. *found becomes the smaller of k and the
 * number of rows allowed, and so many are written to each row of scores and of ids. */
GG_CPU_API gg_status gg_cpu_search(const gg_search_args *args, int64_t *found);

#ifdef __cplusplus
}
#endif

#endif
