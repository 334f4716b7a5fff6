import functools

import numpy as np
import pytest

import formulas
from compare import assert_same_bits, assert_same_values, assert_within
from float_formats import every_value, exact, from_bits, hard_values, random_bits, rounded
from gg import cpu

WITHOUT_FMA = ("scalar", "sse2")
SMALLEST_NORMAL = 2.0**-126
every_activation = pytest.mark.parametrize("name", formulas.ACTIVATIONS)

# x, then the exact gelu, gelu_erf, gelu_quick and silu, rounded to float32.
KNOWN_VALUES = np.float32(
    [
        [1e-6, 5.000004e-7, 5.000004e-7, 5.000004e-7, 5.0000023e-7],
        [-1e-6, -4.999996e-7, -4.999996e-7, -4.999996e-7, -4.9999977e-7],
        [1, 0.84119201, 0.84134477, 0.84579575, 0.7310586],
        [-1, -0.15880801, -0.15865526, -0.15420423, -0.26894143],
        [1.0004, 0.84162515, 0.84177804, 0.84622282, 0.73142964],
        [5, 5, 4.9999986, 4.9989929, 4.9665356],
        [-5, -2.2917962e-7, -1.4332578e-6, -0.0010070163, -0.033464253],
        [10, 10, 10, 10, 9.9995461],
        [-10, -1.2040924e-37, -7.619853e-23, -4.0579613e-7, -0.00045397869],
        [-20, -0.0, -0.0, -3.2934101e-14, -4.1223071e-8],
        [-100, -0.0, -0.0, -0.0, -3.72e-42],
    ]
)


@functools.cache
def finite_inputs():
    """Every magnitude, and more densely where the curves bend and where they turn subnormal."""
    rng = np.random.default_rng(0)
    spread = from_bits(np.arange(0, 2**32, 20_011), "float32")
    dense = [rng.uniform(-limit, limit / 4, 100_000) for limit in (1.5, 15, 110)]
    x = np.concatenate([spread, *map(np.float32, dense), np.finfo("f4").max * np.float32([1, -1])])
    return x[np.isfinite(x)]


@functools.cache
def exact_results(name):
    return formulas.activation(name, exact(finite_inputs()))


def error_bound(isa, x, expected):
    ulps = np.where(x < -1, 256, 8 if isa in WITHOUT_FMA else 4)
    one_ulp = np.ldexp(1.0, np.frexp(expected)[1] - 24)
    return np.where(np.abs(expected) >= SMALLEST_NORMAL, ulps * one_ulp, SMALLEST_NORMAL)


@every_activation
def test_float32_is_within_its_bound(isa, name):
    x, expected = finite_inputs(), exact_results(name)
    assert_within(getattr(cpu, name)(x), expected, error_bound(isa, x, expected))


@every_activation
def test_known_values(isa, name):
    x, expected = KNOWN_VALUES[:, 0], exact(KNOWN_VALUES[:, 1 + formulas.ACTIVATIONS.index(name)])
    assert_within(getattr(cpu, name)(x), expected, error_bound(isa, x, expected))


@every_activation
def test_zeros_infinities_and_large_values(isa, name):
    function = getattr(cpu, name)
    unchanged = np.float32([0.0, -0.0, 20, 100, np.finfo(np.float32).max, np.inf])
    assert_same_bits(function(unchanged), unchanged)
    assert_same_bits(function(np.float32([-np.inf])), np.float32([-0.0]))
    assert_same_bits(function(np.float16([65504])), np.float16([65504]))


@pytest.mark.parametrize("name", [*formulas.ACTIVATIONS, "gelu_table"])
def test_nan_gives_nan_and_nothing_else_does(isa, name):
    edges = from_bits([0x7F800001, 0xFF800001, 0x7FFFFFFF, 0xFFFFFFFF, 0xFF800000], "float32")
    x = np.concatenate([random_bits(100_000, "float32"), edges])
    assert np.array_equal(np.isnan(getattr(cpu, name)(x)), np.isnan(x))


@every_activation
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_results_are_the_float32_result_rounded_once(isa, name, dtype):
    function, x = getattr(cpu, name), every_value(dtype)
    wide = function(rounded(exact(x), "float32"))
    assert_same_values(function(x), rounded(exact(wide), dtype), x)
    assert_same_values(function(x[::97]), rounded(exact(wide[::97]), dtype), x[::97])


@pytest.mark.parametrize("name", [*formulas.ACTIVATIONS, "gelu_table"])
def test_values_computed_together_match_each_computed_alone(isa, name):
    function = getattr(cpu, name)
    x = np.random.default_rng(0).normal(0, 5, 1007).astype(np.float32)
    x[::50], x[7::100], x[9::100], x[11::100] = np.nan, -np.inf, 1e30, -90
    alone = np.concatenate([function(x[i : i + 1]) for i in range(x.size)])
    assert_same_values(function(x), alone, x)


@every_activation
def test_python_numbers_and_lists_are_float32(name):
    function = getattr(cpu, name)
    expected = function(np.float32([[0.1, 2]]))
    assert_same_bits(function([[0.1, 2]]), expected)
    assert type(function(0.1)) is type(function(2)) is np.float32
    assert (function(0.1), function(2)) == tuple(expected[0])


def test_gelu_table_looks_up_the_exact_result_rounded_to_fp16(isa):
    x = hard_values("float32", "float16")
    key = exact(rounded(exact(x), "float16"))
    entry = exact(rounded(formulas.activation("gelu", key), "float16"))
    expected = np.where(exact(x) <= -10, 0.0, np.where(exact(x) >= 10, exact(x), entry))
    assert_same_values(cpu.gelu_table(x), rounded(expected, "float32"), x)


def test_gelu_table_is_close_to_gelu(isa):
    assert_within(cpu.gelu_table(finite_inputs()), exact_results("gelu"), 4e-3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_gelu_table_takes_only_float32(dtype):
    with pytest.raises(TypeError, match="float32"):
        cpu.gelu_table(every_value(dtype))
