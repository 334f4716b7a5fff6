// gg.cpu.linear and expert_linear, and the private forms that fuse a layer's steps.
#include <vector>

#include "cpu/packed.h"
#include "cpu/run.h"

namespace gg {
namespace {

constexpr Signature kLinear =
    R"(linear($module, x, weight, /, bias=None, *, out=None, dtype='float32')
--

x @ weight.T + bias in float32, with no widened copy of the weight.

x, of shape (..., k), and bias, of shape (n,), are float32, float16 or bfloat16. weight, of shape
(n, k), may also be of a float8 type or a gg.Quantized. A transposed view of a (k, n) array needs no
copy. Unless products underflow, the error is within (k + 2) * 2^-24 * (sum(|x * w|) + |bias|).

weight may also be a gg.cpu.Packed, which is faster: see gg.cpu.pack. With a dtype of float16 or
bfloat16, the float32 result is rounded once.

>>> gg.cpu.linear([1, 2], np.float16([[3, 4], [5, 6]]), [0.5, 0.5]).tolist()
[11.5, 17.5]
)";

struct AffineOperands {
    const gg_packed* packed;
    Operand stored, bias;

    AffineOperands(const Call& call, const char* name, PyObject* weight, PyObject* its_bias)
        : packed(weight ? packed_weight(weight) : nullptr),
          stored(input(call, name, packed ? nullptr : weight, {kWeights})),
          bias(input(call, "bias", its_bias)) {}

    ops::Affine views() const { return {&stored, packed, &bias}; }
};

Dtype result_dtype(const Call& call, PyObject* value) {
    return value ? parse_dtype(call.function, value) : Dtype{GG_TYPE_F32};
}

Ref linear(const Call& call) {
    Operand x = input(call, "x", call[0]);
    AffineOperands weight(call, "weight", call[1], call.optional(2));
    const Dtype dtype = result_dtype(call, call[4]);
    Result result(call, call.optional(3), {}, {&x, &weight.stored, &weight.bias});
    result.swapped = dtype.swapped;
    const ops::Product product = {weight.views(), &result, dtype.type};
    run(call.function, operators->linear, x, &product, 1);
    return result.finish();
}

constexpr Signature kExpertLinear =
    R"(expert_linear($module, x, weight, ids, /, bias=None, *, out=None)
--

linear of each row of x with the expert that its id chooses: the product of a mixture of experts.

weight is (experts, n, k), of any kind that linear takes, and bias (experts, n). ids is (..., top).
x is (..., top, k), or (..., 1, k) to serve every choice. The result is float32, (..., top, n),
within linear's bound. With a gg.cpu.Packed weight, which is faster, each row has linear's bits.
Only the chosen experts are read.

>>> weight = np.float16([[[1, 0]], [[0, 1]], [[1, 1]]])  # 3 experts of (1, 2)
>>> gg.cpu.expert_linear([[3, 4]], weight, [2, 0]).tolist()
[[7.0], [3.0]]
)";

Ref expert_linear(const Call& call) {
    Operand x = input(call, "x", call[0]);
    AffineOperands weight(call, "weight", call[1], call.optional(3));
    const Shape shape = weight.packed ? weight.packed->dimensions() : weight.stored.dimensions();
    Operand ids = ids_input(call, call[2], shape.ndim > 0 ? shape.dims[0] : 0, "weight", "experts");
    Result result(call, call.optional(4), {}, {&x, &weight.stored, &weight.bias, &ids});
    run(call.function, operators->expert_linear, x, weight.views(), ids, result);
    return result.finish();
}

constexpr Signature kFusedLinear =
    R"(_fused_linear($module, x, weight, /, bias=None, *, activation=None, up=None, up_bias=None, residual=None, out=None, dtype='float32')
--

residual + activation(linear(x, weight, bias)) * linear(x, up, up_bias), with those calls' bits.

activation is "relu" or the name of one of gg.cpu's. With `up`, both weights are packed. `out` may
be the residual.
)";

Activation parse_activation(PyObject* value) {
    if (value == nullptr) return kActivations;
    const auto is = [&](const char* name) {
        return PyUnicode_Check(value) && PyUnicode_CompareWithASCIIString(value, name) == 0;
    };
#define GG_MATCH(name, enumerator, doc) \
    if (is(#name)) return enumerator;
    GG_ACTIVATIONS(GG_MATCH)
    if (is("relu")) return kRelu;
    fail(PyExc_ValueError, R"(_fused_linear: activation is %R; expected one such as "silu")",
         value);
}

Ref fused_linear(const Call& call) {
    Operand x = input(call, "x", call[0]);
    AffineOperands weight(call, "weight", call[1], call.optional(2));
    AffineOperands up(call, "up", call.optional(4), call.optional(5));
    if (up.bias.present() && !call.optional(4))
        fail(PyExc_TypeError, "_fused_linear: up_bias needs up");
    Operand residual = input(call, "residual", call.optional(6));
    const Dtype dtype = result_dtype(call, call[8]);
    Result result(call, call.optional(7), {&residual},
                  {&x, &weight.stored, &weight.bias, &up.bias});
    result.swapped = dtype.swapped;
    const ops::Product product = {weight.views(), &result,
                                  dtype.type,     parse_activation(call.optional(3)),
                                  up.views(),     &residual};
    run(call.function, operators->linear, x, &product, 1);
    return result.finish();
}

constexpr Signature kLinears = R"(_linears($module, x, weights, biases, /)
--

A tuple of linear(x, weight, bias) for a few packed weights, which share the work on x.
)";

Ref linears(const Call& call) {
    struct Layer {
        AffineOperands weight;
        Result result;
    };
    const Operand x = input(call, "x", call[0]);
    const Ref weights(PySequence_Tuple(call[1])), biases(PySequence_Tuple(call[2]));
    const Py_ssize_t count = PyTuple_GET_SIZE(weights.get());
    if (PyTuple_GET_SIZE(biases.get()) != count || count > ops::kMostProducts) {
        fail(PyExc_ValueError, "_linears: expected up to %d weights, and a bias or None for each",
             ops::kMostProducts);
    }
    std::vector<Layer> layers;
    layers.reserve(count);
    std::vector<ops::Product> products;
    products.reserve(count);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject* bias = PyTuple_GET_ITEM(biases.get(), i);
        layers.push_back(
            {{call, "weight", PyTuple_GET_ITEM(weights.get(), i), bias == Py_None ? nullptr : bias},
             {call, nullptr}});
        products.push_back({layers.back().weight.views(), &layers.back().result});
    }
    run(call.function, operators->linear, x, products.data(), static_cast<int>(count));
    Ref results(PyTuple_New(count));
    for (Py_ssize_t i = 0; i < count; i++) {
        PyTuple_SET_ITEM(results.get(), i, layers[i].result.finish().release());
    }
    return results;
}

const Part kPart([](PyObject* module) {
    define<kLinear, linear>(module);
    define<kExpertLinear, expert_linear>(module);
    define<kFusedLinear, fused_linear>(module);
    define<kLinears, linears>(module);
});

}  // namespace
}  // namespace gg
