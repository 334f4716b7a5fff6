// gg.cpu's attention, gated_delta, rope and gated activations.
#include "cpu/run.h"

namespace gg {
namespace {

constexpr Signature kAttention =
    R"(attention($module, q, k, v, /, *, mask=None, causal=False, scale=None, window=None, softcap=None, sinks=None, out=None)
--

softmax(scale * q @ k.T + mask) @ v for each head, in float32 arithmetic and with q's type.

q is (..., heads, queries, d), k is (..., kv_heads, keys, d) and v is (..., kv_heads, keys, dv).
Neighbouring query heads share a key head. `scale` defaults to 1 / sqrt(d). With `causal`, the
queries are the last positions. `mask` broadcasts to (..., heads, queries, keys), and is boolean
(true attends) or added. A hidden key has no effect, and a query that sees none gives zeros.

With `window` and `causal`, a query sees its own position and the window - 1 before it. `softcap` c
turns each scaled score s into c * tanh(s / c), before the mask. `sinks` has a logit for each head,
which joins the softmax and has no value. k and v may both be gg.Quantized, in Q8_0 or Q4_0.

Within 2e-5 * max|v|, besides the rounding of the scores. A query's bits don't depend on the others.

>>> ones, values = np.ones((1, 3, 1), np.float32), np.float32([[[1], [2], [3]]])
>>> gg.cpu.attention(ones, ones, values, causal=True).ravel().tolist()
[1.0, 1.5, 2.0]
)";

Operand mask_input(const Call& call, PyObject* value) {
    if (value == nullptr) return {};
    // A list would be read as numbers, and True added to the scores as 1.
    const bool plain = PyList_Check(value) || PyTuple_Check(value) || PyBool_Check(value);
    const Ref array = plain ? Ref(PyArray_FROM_O(value)) : Ref::share(value);
    Operand mask = any_array(call, "mask", array.get(), {ops::kMasks});
    if (mask.integers == Integers::kBoolean || is_in(mask.type, ops::kMasks)) return mask;
    if (mask.integers != Integers::kNo) {
        fail(PyExc_TypeError,
             "attention: mask is %S; expected bool, or floats to add. If 1 attends and 0 hides, "
             "pass mask.astype(bool)",
             PyArray_DESCR(mask.array.array()));
    }
    return input(call, "mask", array.get(), {ops::kMasks});
}

// One that is past int64 becomes the nearest that isn't.
int64_t window_option(PyObject* value) {
    if (value == nullptr) return 0;
    if (PyBool_Check(value) || !PyIndex_Check(value)) {
        fail(PyExc_TypeError, "attention: window is %R; expected an integer, or None", value);
    }
    const Py_ssize_t window = PyNumber_AsSsize_t(value, nullptr);
    if (window == -1 && PyErr_Occurred()) throw PythonError{};
    return window;
}

Ref attention(const Call& call) {
    Operand q = input(call, "q", call[0]);
    Operand k = input(call, "k", call[1], {ops::kCaches});
    Operand v = input(call, "v", call[2], {ops::kCaches});
    Operand mask = mask_input(call, call.optional(3));
    const double scale = number_option(call, "scale", call.optional(5), 0);
    const int64_t window = window_option(call.optional(6));
    const double softcap = number_option(call, "softcap", call.optional(7), 0);
    Operand sinks = input(call, "sinks", call.optional(8));
    const ops::AttentionOptions options = {mask,
                                           sinks,
                                           flag_option(call[4]),
                                           call.optional(5) ? &scale : nullptr,
                                           call.optional(6) ? &window : nullptr,
                                           call.optional(7) ? &softcap : nullptr};
    Result result(call, call.optional(9), {&q}, {&k, &v, &mask, &sinks});
    run(call.function, operators->attention, q, k, v, options, result);
    return result.finish();
}

constexpr Signature kGatedDelta =
    R"(gated_delta($module, q, k, v, decay, beta, state, /, *, scale=None, out=None)
--

The gated delta rule, Qwen3.5's linear attention. It updates `state` in place.

q and k are (..., key_heads, tokens, d), v is (..., heads, tokens, dv), decay and beta are
(..., heads, tokens), and state is float32, (..., heads, d, dv). Neighbouring heads share a key head.
For each token in turn, S *= exp(decay) and S += outer(k, beta * (v - k @ S)). The result is
scale * q @ S, in float32 arithmetic and with v's type. `scale` defaults to 1 / sqrt(d).

The bits are the same for a sequence fed whole, in pieces or token by token.

>>> ones, state = np.ones((1, 2, 1), np.float32), np.zeros((1, 1, 1), np.float32)
>>> gg.cpu.gated_delta(ones, ones, 8 * ones, [[0, 0]], [[0.5, 0.5]], state).ravel().tolist()
[4.0, 6.0]
)";

Ref gated_delta(const Call& call) {
    Operand q = input(call, "q", call[0]);
    Operand k = input(call, "k", call[1]);
    Operand v = input(call, "v", call[2]);
    Operand decay = input(call, "decay", call[3]);
    Operand beta = input(call, "beta", call[4]);
    const Operand state = destination(call, call[5], {only(GG_TYPE_F32)}, "state");
    const double scale = number_option(call, "scale", call.optional(6), 0);
    if (call.optional(7)) {
        Operand out = destination(call, call[7], {only(v.type), v.type});
        if (keep_apart(out, state)) {
            fail(PyExc_ValueError, "gated_delta: out and state share memory; pass separate arrays");
        }
    }
    for (Operand* operand : {&q, &k, &v, &decay, &beta}) keep_apart(*operand, state);
    Result result(call, call.optional(7), {&v}, {&q, &k, &decay, &beta});
    run(call.function, operators->gated_delta, ops::DeltaInputs{q, k, v, decay, beta}, state,
        call.optional(6) ? &scale : nullptr, result);
    return result.finish();
}

constexpr Signature kRope = R"(rope($module, x, cos, sin, /, *, interleaved=False, out=None)
--

Turn pairs (a, b) of the last axis into (a cos - b sin, a sin + b cos), in float32.

cos and sin are float32 with r values in their last axis, and their other axes broadcast to x's.
Pair i is elements i and i + r, or 2i and 2i + 1 if `interleaved`. Elements from 2r on are copied.

>>> gg.cpu.rope([1, 2, 3, 4], [0, 1], [1, 0]).tolist()
[-3.0, 2.0, 1.0, 4.0]
)";

Ref rope(const Call& call) {
    Operand x = input(call, "x", call[0]);
    Operand cos = input(call, "cos", call[1], {only(GG_TYPE_F32)});
    Operand sin = input(call, "sin", call[2], {only(GG_TYPE_F32)});
    Result result(call, call.optional(4), {&x}, {&cos, &sin});
    run(call.function, operators->rope, x, cos, sin, flag_option(call[3]), result);
    return result.finish();
}

constexpr Signature kSwigluSignature = R"(swiglu($module, gate, up, /, *, out=None)
--

silu(gate) * up, in float32 and rounded once to the operands' one type, with broadcasting.

>>> round(float(gg.cpu.swiglu(1.0, 2.0)), 5)
1.46212
)";

constexpr Signature kGegluSignature = R"(geglu($module, gate, up, /, *, out=None)
--

gelu(gate) * up, in float32 and rounded once to the operands' one type, with broadcasting.

>>> round(float(gg.cpu.geglu(1.0, 2.0)), 5)
1.68238
)";

template <Gate kKind>
Ref gated(const Call& call) {
    Operand gate = input(call, "gate", call[0]);
    Operand up = input(call, "up", call[1], {kComputable, gate.type});
    Result result(call, call.optional(2), {&gate, &up});
    run(call.function, operators->gated, kKind, gate, up, result);
    return result.finish();
}

const Part kPart([](PyObject* module) {
    define<kAttention, attention>(module);
    define<kGatedDelta, gated_delta>(module);
    define<kRope, rope>(module);
    define<kSwigluSignature, gated<kSwiglu>>(module);
    define<kGegluSignature, gated<kGeglu>>(module);
});

}  // namespace
}  // namespace gg
