"""sum, mean, max and min."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, valid_tuple_axes

import c_library
from compare import assert_same_bits, assert_same_values, assert_within
from float_formats import DTYPES, FLOAT_TYPES, exact, random_bits, random_values, rounded
from gg import cpu
from layouts import any_layout, wrote_only_inside

TYPES = [name for name in FLOAT_TYPES if name != "float64"]
NAMES = ["sum", "mean", "max", "min"]
every_type = pytest.mark.parametrize("dtype", TYPES)
every_name = pytest.mark.parametrize("name", NAMES)


def check(name, x, axis=None, keepdims=False, out=None):
    result = getattr(cpu, name)(x, axis, keepdims=keepdims, out=out)
    reference = getattr(np, name)
    with np.errstate(invalid="ignore"):
        expected = reference(exact(x), axis, keepdims=keepdims)
    if name in ("max", "min"):
        assert result.dtype.name == x.dtype.name
        np.testing.assert_array_equal(exact(result), expected, strict=True)
    else:
        assert result.dtype.name == "float32"
        assert_within(result, expected, reference(abs(exact(x)), axis, keepdims=keepdims) / 2**18)
    return result


@every_type
def test_every_length_along_and_across(isa, dtype):
    for n in [*range(1, 70), 127, 128, 129, 2049, 4200]:
        x = random_values((n, 19) if n % 2 else (17, n), dtype, seed=n)
        for name in NAMES:
            for axis in (0, 1):
                check(name, x, axis)


@settings(max_examples=400)
@given(
    data=st.data(),
    name=st.sampled_from(NAMES),
    dtype=st.sampled_from(TYPES),
    shape=array_shapes(min_dims=0, max_dims=4, max_side=21),
    layouts=st.tuples(any_layout, any_layout),
    keepdims=st.booleans(),
)
def test_any_axes_in_any_layout(data, name, dtype, shape, layouts, keepdims):
    x = layouts[0].place(random_values(shape, dtype))
    axis = data.draw(st.none() | valid_tuple_axes(len(shape)))
    result = check(name, x, axis, keepdims)
    out = layouts[1].blank(result.shape, result.dtype)
    assert check(name, x, axis, keepdims, out) is out
    assert wrote_only_inside(out)


def test_ten_thousand_bf16_ones(isa):
    total = cpu.sum(np.ones(10_000, DTYPES["bfloat16"]))
    assert (type(total), total) == (np.float32, 10_000)


@pytest.mark.parametrize("value", [0.1, 1 + 2**-23, 1.9999])
def test_the_error_does_not_grow_with_length(isa, value):
    """Equal values round the same way at each step, so that errors add up."""
    x = np.full(3_000_000, value, np.float32)
    for view, axis in [(x, 0), (x.reshape(-1, 3), 0), (x.reshape(-1, 40), 0), (x[::7], None)]:
        check("sum", view, axis)
        check("mean", view, axis)


def test_past_where_float32_stops_counting():
    ones = np.broadcast_to(np.ones(1024, np.float16), (2**15 + 1, 1024))
    assert (cpu.sum(ones), cpu.mean(ones)) == (2**25 + 1024, 1)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_sum_that_overflows_only_on_its_way(isa, dtype):
    x = rounded(np.repeat([3e38, -3e38, 1e30], 3200), dtype)
    for view, axis in [(x, None), (np.repeat(x[:, None], 20, 1), 0)]:
        check("sum", view, axis)
    check("mean", x[:3200])
    assert cpu.sum(x[:3200]) == np.inf


@every_type
def test_a_nan_of_either_sign_is_found_anywhere(isa, dtype):
    for nan in (np.nan, -np.nan):
        x = rounded(np.where(np.eye(83), nan, np.arange(83.0) - 40), dtype)
        for name in NAMES:
            for axis in (0, 1):
                assert np.isnan(exact(getattr(cpu, name)(x, axis))).all()


@every_type
def test_extremes_of_any_bits(isa, dtype):
    x = random_bits((300, 5), dtype)
    for name in ("max", "min"):
        check(name, x, 1)
        check(name, np.ascontiguousarray(x.T), 0)


def test_infinities_and_zeros(isa):
    x = np.float16([[np.inf, 1], [np.inf, -np.inf], [-np.inf, -np.inf], [-0.0, 0.0]])
    assert_same_values(cpu.sum(x, 1), np.float32([np.inf, np.nan, -np.inf, 0]))
    assert_same_bits(cpu.max(x, 1), np.float16([np.inf, np.inf, -np.inf, 0]))
    assert_same_bits(cpu.min(x, 1), np.float16([1, -np.inf, -np.inf, -0.0]))


@every_name
@pytest.mark.parametrize("shape", [(1_000_003, 1), (1031, 1021), (3, 300_001), (70_001, 17)])
def test_bits_do_not_depend_on_threads(name, shape):
    x = random_values(shape, "float16")
    for axis in (None, 0, 1):
        cpu.set_num_threads(1)
        alone = check(name, x, axis)
        for threads in (2, 5):
            cpu.set_num_threads(threads)
            assert_same_bits(getattr(cpu, name)(x, axis), alone)


def test_empty_arrays():
    x = np.empty((0, 3), np.float16)
    assert cpu.sum(x, 0).tolist() == [0, 0, 0]
    assert np.isnan(cpu.mean(x))
    assert cpu.max(x, 1).shape == (0,)
    for function in (cpu.max, cpu.min):
        for axis in (None, 0):
            with pytest.raises(ValueError, match="axis 0 is empty"):
                function(x, axis)


@every_name
def test_out_may_be_a_part_of_x(name):
    x = random_values((40, 40), "float32")
    expected = getattr(cpu, name)(x, 1)
    assert_same_bits(getattr(cpu, name)(x, 1, out=x[-1]), expected)


@every_name
@pytest.mark.parametrize(
    ("options", "error", "pattern"),
    [
        ({"axis": 2}, np.exceptions.AxisError, "axis is 2, but x is 2-D"),
        ({"axis": -(10**30)}, np.exceptions.AxisError, "axis"),
        ({"axis": (1, -1)}, ValueError, "each axis once"),
        ({"axis": 1.0}, TypeError, "expected an integer"),
        ({"axis": [0]}, TypeError, "a tuple"),
        ({"axis": True}, TypeError, "axis is True"),
        ({"axis": 0}, ValueError, r"out has shape \(2,\)"),
    ],
)
def test_refusals_leave_out_untouched(name, options, error, pattern):
    out = np.full(2, 7, np.float32)
    with pytest.raises(error, match=f"{name}: .*{pattern}"):
        getattr(cpu, name)(np.ones((2, 3), np.float32), out=out, **options)
    assert np.all(out == 7)


@every_name
@every_type
def test_c_gives_the_same_bits(name, dtype):
    x = random_values((3, 301, 37), dtype)
    expected = getattr(cpu, name)(x, 1)
    out = np.zeros_like(expected)
    assert c_library.call(name, x, dtype, out, *x.shape) == 0
    assert_same_bits(out, expected)
