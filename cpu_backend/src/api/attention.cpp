#include "ops/attention.h"

#include "api/call.h"

using namespace gg;

namespace {

LocalView strided(const void* data, gg_type type, LocalView::Numbers lengths,
                  const int64_t (&strides)[3]) {
    return LocalView(data, type, lengths, {strides[0], strides[1], strides[2]});
}

gg_status gated(Gate kind, const void* gate, const void* up, void* dst, gg_type type, int64_t rows,
                int64_t cols, int64_t src_row_bytes, int64_t dst_row_bytes) {
    const LocalView x(gate, type, {rows, cols}, {src_row_bytes});
    const LocalView y(up, type, {rows, cols}, {src_row_bytes});
    const LocalView z(dst, type, {rows, cols}, {dst_row_bytes});
    return call<ops::gated>(kind, x, y, Given(z, {&x, &y}));
}

}  // namespace

gg_status gg_cpu_attention(const gg_attention_args* args) {
    if (args == nullptr || args->size != sizeof *args) return GG_ERROR_ARGUMENT;
    const gg_attention_args& a = *args;
    const LocalView q =
        strided(a.q, a.q_type, {a.batch, a.heads, a.queries, a.key_size}, a.q_strides);
    const LocalView k =
        strided(a.k, a.kv_type, {a.batch, a.kv_heads, a.keys, a.key_size}, a.k_strides);
    const LocalView v =
        strided(a.v, a.kv_type, {a.batch, a.kv_heads, a.keys, a.value_size}, a.v_strides);
    const LocalView out =
        strided(a.out, a.q_type, {a.batch, a.heads, a.queries, a.value_size}, a.out_strides);
    const LocalView::Numbers scores = {a.batch, a.heads, a.queries, a.keys};
    const LocalView::Numbers steps = {a.mask_strides[0], a.mask_strides[1], a.mask_strides[2]};
    const LocalView mask = a.boolean_mask != 0
                               ? LocalView(a.mask, Integers::kBoolean, 1, scores, steps)
                               : LocalView(a.mask, a.mask_type, scores, steps);
    const LocalView sinks(a.sinks, GG_TYPE_F32, {a.heads});
    const double scale = widened(a.scale), softcap = widened(a.softcap);
    const ops::AttentionOptions options = {if_given(mask),
                                           if_given(sinks),
                                           a.causal != 0,
                                           &scale,
                                           a.window != 0 ? &a.window : nullptr,
                                           softcap != 0 ? &softcap : nullptr};
    return call<ops::attention>(q, k, v, options, Given(out, {&q, &k, &v}));
}

gg_status gg_cpu_gated_delta(const gg_gated_delta_args* args) {
    if (args == nullptr || args->size != sizeof *args) return GG_ERROR_ARGUMENT;
    const gg_gated_delta_args& a = *args;
    const LocalView::Numbers keys = {a.batch, a.key_heads, a.tokens, a.key_size};
    const LocalView::Numbers values = {a.batch, a.heads, a.tokens, a.value_size};
    const LocalView::Numbers gates = {a.batch, a.heads, a.tokens};
    const LocalView q = strided(a.q, a.key_type, keys, a.q_strides);
    const LocalView k = strided(a.k, a.key_type, keys, a.k_strides);
    const LocalView v = strided(a.v, a.value_type, values, a.v_strides);
    const LocalView decay = strided(a.decay, GG_TYPE_F32, gates, a.decay_strides);
    const LocalView beta = strided(a.beta, GG_TYPE_F32, gates, a.beta_strides);
    const LocalView state = strided(a.state, GG_TYPE_F32,
                                    {a.batch, a.heads, a.key_size, a.value_size}, a.state_strides);
    const LocalView out = strided(a.out, a.value_type, values, a.out_strides);
    const double scale = widened(a.scale);
    return call<ops::gated_delta>(ops::DeltaInputs{q, k, v, decay, beta}, state, &scale,
                                  Given(out, {&q, &k, &v, &decay, &beta, &state}));
}

gg_status gg_cpu_rope(const gg_rope_args* args) {
    if (args == nullptr || args->size != sizeof *args) return GG_ERROR_ARGUMENT;
    const gg_rope_args& a = *args;
    const auto view = [&](const void* data, gg_type type, int64_t width, const int64_t* strides) {
        return LocalView(data, type, {a.tokens, a.heads, width}, {strides[0], strides[1]});
    };
    const LocalView x = view(a.src, a.type, a.cols, a.src_strides);
    const LocalView z = view(a.dst, a.type, a.cols, a.dst_strides);
    const LocalView cos = view(a.cos, GG_TYPE_F32, a.pairs, a.table_strides);
    const LocalView sin = view(a.sin, GG_TYPE_F32, a.pairs, a.table_strides);
    return call<ops::rope>(x, cos, sin, a.interleaved != 0, Given(z, {&x, &cos, &sin}));
}

gg_status gg_cpu_swiglu(const void* gate, const void* up, void* dst, gg_type type, int64_t rows,
                        int64_t cols, int64_t src_row_bytes, int64_t dst_row_bytes) {
    return gated(kSwiglu, gate, up, dst, type, rows, cols, src_row_bytes, dst_row_bytes);
}

gg_status gg_cpu_geglu(const void* gate, const void* up, void* dst, gg_type type, int64_t rows,
                       int64_t cols, int64_t src_row_bytes, int64_t dst_row_bytes) {
    return gated(kGeglu, gate, up, dst, type, rows, cols, src_row_bytes, dst_row_bytes);
}
