"""layer_norm and rms_norm."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import formulas
from compare import assert_within, half_step
from float_formats import COMPUTE_TYPES, DTYPES, exact, name_of, random_values, rounded
from gg import cpu
from layouts import any_layout, wrote_only_inside

both_norms = pytest.mark.parametrize("norm", ["layer_norm", "rms_norm"])


def check(norm, x, out=None, eps=None, **parameters):
    parameters = {name: value for name, value in parameters.items() if value is not None}
    if norm == "rms_norm":
        parameters.pop("bias", None)
    options = {} if eps is None else {"eps": eps}
    exact_parameters = {name: exact(value) for name, value in parameters.items()}
    expected = getattr(formulas, norm)(exact(x), **exact_parameters, **options)
    result = getattr(cpu, norm)(x, out=out, **parameters, **options)
    assert result.dtype.type is x.dtype.type
    bound = 1e-5 * np.maximum(1, np.abs(expected)) + half_step(expected, name_of(x.dtype))
    assert_within(result, expected, bound)


@both_norms
@pytest.mark.parametrize("dtype", COMPUTE_TYPES)
def test_every_row_length(isa, norm, dtype):
    for columns in [*range(1, 140), 768, 4099, 50_257]:
        x, parameters = random_values((3, columns), dtype), random_values((2, columns), dtype, 1)
        check(norm, x, weight=parameters[0], bias=parameters[1])


@both_norms
@pytest.mark.parametrize("dtype", COMPUTE_TYPES)
def test_weight_and_bias_of_any_type_or_absent(isa, norm, dtype):
    for weight_type, bias_type in itertools.product([None, *COMPUTE_TYPES], repeat=2):
        weight = weight_type and random_values(45, weight_type, seed=1)
        bias = bias_type and random_values(45, bias_type, seed=2)
        check(norm, random_values((2, 3, 45), dtype), weight=weight, bias=bias)


@both_norms
@pytest.mark.parametrize("columns", [3, 37, 768, 100_003])
@pytest.mark.parametrize("spread", [1e-3, 1.0, -100.0])
def test_a_mean_ten_thousand_times_the_spread(isa, norm, columns, spread):
    values = spread * np.random.default_rng(0).normal(1e4, 1, (4, columns))
    check(norm, values.astype(np.float32))


@both_norms
@pytest.mark.parametrize("position", [0, -1])
def test_one_outlier_in_a_long_row(isa, norm, position):
    x = random_values((2, 300_007), "float32")
    x[:, position] = 3e4
    check(norm, x)


@both_norms
@pytest.mark.parametrize(("size", "eps"), [(1e18, None), (1e30, None), (1e-25, 0.0), (1e-25, None)])
def test_values_whose_squares_leave_float32(isa, norm, size, eps):
    check(norm, random_values((3, 300), "float32") * np.float32(size), eps=eps)


@both_norms
def test_fp16_values_whose_squares_leave_fp16(isa, norm):
    check(norm, rounded(exact(random_values((3, 300), "float16")) * 4000, "float16"))


@both_norms
@pytest.mark.parametrize("value", [0.0, 0.1, -12345.678])
def test_a_constant_row(isa, norm, value):
    check(norm, np.full((2, 771), value, np.float32))


@both_norms
@pytest.mark.parametrize("eps", [None, 0, 1e-12, 1e-6, np.float32(0.5)])
def test_eps(isa, norm, eps):
    check(norm, random_values((3, 40), "float32") / np.float32(1000), eps=eps)


@both_norms
def test_a_nan_spoils_its_own_row_only(isa, norm):
    x = random_values((3, 37), "float32")
    x[1, -1] = np.nan
    assert np.isnan(getattr(cpu, norm)(x)).sum(axis=1).tolist() == [0, 37, 0]


@settings(max_examples=100)
@given(
    norm=st.sampled_from(["layer_norm", "rms_norm"]),
    shape=array_shapes(min_dims=1, max_dims=4, max_side=9),
    dtype=st.sampled_from(COMPUTE_TYPES),
    layouts=st.tuples(*[any_layout] * 4),
)
def test_any_shape_and_layout(isa, norm, shape, dtype, layouts):
    x, out = layouts[0].place(random_values(shape, dtype)), layouts[1].blank(shape, DTYPES[dtype])
    weight = layouts[2].place(random_values(shape[-1:], dtype, seed=1))
    bias = layouts[3].place(random_values(shape[-1:], dtype, seed=2))
    for destination in (None, out, x):
        check(norm, x, destination, weight=weight, bias=bias)
    assert wrote_only_inside(out)
    assert wrote_only_inside(x)


@both_norms
def test_weight_and_bias_may_be_rows_of_out(isa, norm):
    x = random_values((5, 37), "float32")
    check(norm, x, out=x, weight=x[0], bias=x[1])


@both_norms
@pytest.mark.parametrize(
    ("error", "argument", "value"),
    [
        (ValueError, "weight", np.ones(4, np.float32)),
        (ValueError, "weight", np.ones((2, 3), np.float32)),
        (TypeError, "weight", np.ones(3)),
        (TypeError, "eps", "small"),
        (ValueError, "eps", -1.0),
        (ValueError, "eps", np.nan),
    ],
)
def test_a_bad_argument_is_named(norm, error, argument, value):
    out = np.full((2, 3), 7, np.float32)
    with pytest.raises(error, match=f"{norm}: .*{argument}"):
        getattr(cpu, norm)(np.ones((2, 3), np.float32), out=out, **{argument: value})
    assert np.all(out == 7)


def test_a_bad_bias_and_a_missing_axis_are_named():
    with pytest.raises(ValueError, match="bias"):
        cpu.layer_norm(np.ones((2, 3), np.float32), bias=np.ones(2, np.float32))
    with pytest.raises(ValueError, match=r"\bx\b"):
        cpu.rms_norm(np.ones((), np.float32))


@pytest.mark.parametrize("eps", [1e-44, 1e-50, 1e-300, 5e-324])
@pytest.mark.parametrize("value", [0, 3, -0.1, 1e-30, 1e38])
def test_an_eps_too_small_for_float32_still_gives_zeros_for_a_constant_row(isa, eps, value):
    x = np.full((2, 77), value, np.float32)
    assert not cpu.layer_norm(x, eps=eps).any()
    assert not cpu.rms_norm(x * 0, eps=eps).any()


def test_large_weights_and_biases_scale_the_bound(isa):
    x = random_values((50, 999), "float32")
    weight = np.full(999, 1000, np.float32)
    cancelling = -formulas.layer_norm(exact(x[0]), exact(weight)).astype(np.float32)
    for bias in (np.zeros(999, np.float32), cancelling):
        expected = formulas.layer_norm(exact(x), exact(weight), exact(bias))
        bound = 1e-5 * np.maximum(np.abs(expected), np.maximum(weight, np.abs(bias)))
        assert_within(cpu.layer_norm(x, weight, bias), expected, bound)
