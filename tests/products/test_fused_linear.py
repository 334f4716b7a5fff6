"""What follows a product while it is in the cache, and several products of one x."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from compare import assert_same_bits, assert_within
from float_formats import COMPUTE_TYPES, DTYPES, exact, random_values, rounded
from gg import cpu
from layouts import LAYOUTS, any_layout, wrote_only_inside
from weights import KINDS, random_weight, values_of

ACTIVATIONS = [None, "gelu", "gelu_erf", "gelu_quick", "silu", "relu"]


def floats(*shape, seed=0):
    return random_values(shape, "float32", seed)


def packed(name, compute, n, k, seed=0):
    return cpu.pack(random_weight(name, n, k, seed), compute=compute)


def step_by_step(x, weight, bias=None, *, activation=None, up=None, up_bias=None, residual=None):
    y = cpu.linear(x, weight, bias)
    if activation:
        y = (
            np.where(y < 0, np.float32(0), y)
            if activation == "relu"
            else getattr(cpu, activation)(y)
        )
    if up is not None:
        y = y * cpu.linear(x, up, up_bias)
    return y if residual is None else y + residual.astype(np.float32)


def test_a_gated_layer_is_near_float64(isa):
    x, residual = floats(9, 96, seed=1) / 8, floats(9, 70, seed=2)
    gate, up = random_weight("Q8_0", 70, 96), random_weight("Q4_0", 70, 96, seed=1)
    g, u = exact(x) @ values_of(gate).T, exact(x) @ values_of(up).T
    fused = cpu._fused_linear(
        x, cpu.pack(gate), activation="silu", up=cpu.pack(up), residual=residual
    )
    assert_within(fused, exact(residual) + g / (1 + np.exp(-g)) * u, 1e-4)


@settings(max_examples=200)
@given(
    kinds=st.tuples(st.sampled_from(KINDS), st.none() | st.sampled_from(KINDS)),
    batch=array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=5),
    n=st.integers(0, 140),
    activation=st.sampled_from(ACTIVATIONS),
    types=st.tuples(*[st.sampled_from([None, *COMPUTE_TYPES])] * 3),
    dtype=st.sampled_from(COMPUTE_TYPES),
    layouts=st.tuples(*[any_layout] * 3),
)
def test_fused_steps_have_the_bits_of_separate_calls(
    kinds, batch, n, activation, types, dtype, layouts
):
    x, weight = floats(*batch, 256, seed=1) / 16, packed(*kinds[0], n, 256)
    bias = types[0] and random_values((n,), types[0], seed=2)
    steps = {"activation": activation}
    if kinds[1]:
        steps["up"] = packed(*kinds[1], n, 256, seed=3)
        steps["up_bias"] = types[1] and random_values((n,), types[1], seed=4)
    if types[2]:
        steps["residual"] = random_values((*batch, n), types[2], seed=5)
    expected = rounded(exact(step_by_step(x, weight, bias, **steps)), dtype)

    if types[2]:
        steps["residual"] = layouts[0].place(steps["residual"])
    out = layouts[1].blank((*batch, n), DTYPES[dtype])
    assert (
        cpu._fused_linear(layouts[2].place(x), weight, bias, **steps, out=out, dtype=dtype) is out
    )
    assert_same_bits(cpu.cast(out, dtype), expected)
    assert wrote_only_inside(out)


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(1, 3000, 1024), (8, 700, 512), (70, 1100, 256), (700, 330, 256), (1300, 70, 768)],
)
@pytest.mark.parametrize("threads", [1, 2, 5, 64])
def test_no_cut_changes_a_bit(m, n, k, threads):
    x, residual = floats(m, k, seed=1) / 16, floats(m, n, seed=2)
    gate, up = packed("Q4_K", "int8", n, k), packed("Q6_K", "int8", n, k, seed=1)
    others = [packed("Q4_K", "int8", 48, k, seed=2), packed("float16", "float32", 200, k)]
    biases = [floats(n, seed=3), None, floats(48, seed=4), None]
    cpu.set_num_threads(1)
    steps = {"activation": "silu", "up": up, "residual": residual}
    expected = step_by_step(x, gate, biases[0], **steps)
    each = [cpu.linear(x, *layer) for layer in zip([gate, up, *others], biases, strict=True)]

    cpu.set_num_threads(threads)
    assert_same_bits(cpu._fused_linear(x, gate, biases[0], **steps, out=residual), expected)
    for result, alone in zip(cpu._linears(x, [gate, up, *others], biases), each, strict=True):
        assert_same_bits(result, alone)


@settings(max_examples=100)
@given(
    layers=st.lists(st.tuples(st.sampled_from(KINDS), st.integers(0, 70)), max_size=8),
    m=st.integers(0, 30),
    layout=any_layout,
)
def test_weights_of_any_kinds_share_x(layers, m, layout):
    x = floats(m, 256, seed=9)
    weights = [packed(*kind, n, 256, seed) for seed, (kind, n) in enumerate(layers)]
    biases = [floats(len(weight)) if i % 2 else None for i, weight in enumerate(weights)]
    results = cpu._linears(layout.place(x), weights, biases)
    for result, weight, bias in zip(results, weights, biases, strict=True):
        assert_same_bits(result, cpu.linear(x, weight, bias))


@pytest.mark.parametrize("dtype", COMPUTE_TYPES[1:])
@pytest.mark.parametrize("layout", ["fortran", "every-second", None])
@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 700, 1100), (2, 700, 1100), (7, 300, 1100), (300, 300, 1100), (3, 5, 0)]
)
def test_dtype_rounds_the_float32_result_once(dtype, layout, m, n, k):
    cpu.set_num_threads(3)
    x, weight, bias = floats(m, k, seed=1), random_values((n, k), "float16"), floats(n, seed=2)
    weight = LAYOUTS[layout].place(weight) if layout else weight
    for each in (weight, cpu.pack(weight)):
        expected = rounded(exact(cpu.linear(x, each, bias)), dtype)
        assert_same_bits(cpu.linear(x, each, bias, dtype=dtype), expected)


def test_a_result_too_large_for_its_dtype_is_infinite():
    y = cpu.linear([300, 1], np.float16([[300, 0], [-300, 0], [0, 1]]), dtype="fp16")
    assert y.tolist() == [np.inf, -np.inf, 1]


def test_relu_keeps_a_nan():
    weight = cpu.pack(np.float32([[np.nan], [-1], [2]]))
    np.testing.assert_array_equal(cpu._fused_linear([1], weight, activation="relu"), [np.nan, 0, 2])


X, STORED = np.ones((2, 4), np.float32), np.ones((3, 4), np.float32)
PACKED = cpu.pack(STORED)


@pytest.mark.parametrize(
    ("error", "arguments", "message"),
    [
        (TypeError, {"dtype": "float64"}, "dtype is float64; expected float32, float16 or bf"),
        (TypeError, {"dtype": "float8_e4m3fn"}, "dtype is float8_e4m3fn"),
        (TypeError, {"dtype": "float16"}, "out is float32"),
        (ValueError, {"activation": "tanh"}, "activation is 'tanh'"),
        (TypeError, {"up": STORED}, "up isn't packed"),
        (TypeError, {"up_bias": STORED[:, 0]}, "up_bias needs up"),
        (ValueError, {"up": cpu.pack(X)}, r"up has shape \(2, 4\), but weight has 3 rows"),
        (ValueError, {"up": cpu.pack(STORED[:, :3])}, r"up has shape \(3, 3\)"),
        (ValueError, {"residual": STORED[:, 0]}, r"residual has shape \(3,\)"),
    ],
)
def test_a_bad_step_is_named(error, arguments, message):
    out = np.full((2, 3), 7, np.float32)
    with pytest.raises(error, match=message):
        cpu._fused_linear(X, PACKED, **arguments, out=out)
    assert np.all(out == 7)


@pytest.mark.parametrize(
    ("error", "weights", "biases"),
    [
        (TypeError, [PACKED, STORED], [None, None]),
        (ValueError, [PACKED, PACKED], [None]),
        (ValueError, [PACKED] * 9, [None] * 9),
        (ValueError, [PACKED, cpu.pack(X.T)], [None, None]),
    ],
)
def test_a_bad_list_of_weights_is_refused(error, weights, biases):
    with pytest.raises(error, match=r"_linears: .*weight"):
        cpu._linears(X, weights, biases)
