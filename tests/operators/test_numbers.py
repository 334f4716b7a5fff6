"""A number given to vec_set, add or mul is rounded once, to the array's type."""

from fractions import Fraction

import numpy as np
import pytest

from compare import assert_same_bits, assert_same_values
from float_formats import COMPUTE_TYPES, DTYPES, FLOAT_TYPES, exact, hard_values, rounded
from gg import cpu

PRECISION = {"float32": 24, "float16": 11, "bfloat16": 8}


def assert_read_as(number, expected):
    ones, zeros = np.ones(3, expected.dtype), -np.zeros(3, expected.dtype)
    results = [cpu.vec_set(ones.copy(), number)]
    if expected.dtype.name in COMPUTE_TYPES:
        for function, neutral in [(cpu.add, zeros), (cpu.mul, ones)]:
            results += [function(neutral, number), function(number, neutral)]
            results.append(function(neutral, number, out=ones.copy()))
    for result in results:
        assert_same_values(result, np.broadcast_to(expected, 3))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_floats_on_and_beside_rounding_boundaries(dtype):
    hard = np.random.default_rng(0).choice(hard_values("float64", dtype), 300)
    for value in [*hard.tolist(), 0.0, -0.0, 1e300, -1e300, 5e-324, np.inf, -np.inf, np.nan]:
        assert_read_as(value, rounded(value, dtype))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize(
    "kind",
    [int, bool, np.bool_, np.int8, np.uint16, np.int64, np.uint64, np.longdouble, Fraction],
    ids=lambda kind: kind.__name__,
)
def test_every_kind_of_real_scalar(dtype, kind):
    number = kind(101)
    assert_read_as(number, rounded(float(number), dtype))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("source", FLOAT_TYPES)
def test_a_float_scalar_of_any_type_takes_the_arrays(dtype, source):
    number = rounded(-1.3, source)[()]
    assert_read_as(number, rounded(exact(number), dtype))
    assert_same_bits(cpu.cast([number], dtype), rounded([exact(number)], dtype))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("kind", "power"), [(int, 60), (int, 63), (int, 100), (np.int64, 60), (np.uint64, 63)]
)
def test_an_integer_is_not_rounded_to_float64_first(dtype, kind, power):
    step = 2 ** (power + 1 - PRECISION[dtype])
    above_tie, below_tie = 2**power + step // 2 + 1, 2**power + 3 * step // 2 - 1
    for number in (above_tie, below_tie):
        assert_read_as(kind(number), rounded(float(2**power + step), dtype))
        if kind is not np.uint64:
            assert_read_as(kind(-number), rounded(-float(2**power + step), dtype))


@pytest.mark.parametrize("number", [2**53 + 1, 2**53 + 3, 2**80 + 1, Fraction(1, 3)], ids=repr)
def test_a_number_that_float64_lacks_rounds_to_the_nearest_float64(number):
    assert_read_as(number, np.array(float(number)))


@pytest.mark.parametrize("dtype", COMPUTE_TYPES)
def test_a_long_double_or_fraction_is_not_rounded_to_float64_first(dtype):
    tie, expected = 1 + 2.0 ** -PRECISION[dtype], rounded(1 + 2.0 ** (1 - PRECISION[dtype]), dtype)
    assert_read_as(np.nextafter(np.longdouble(tie), np.longdouble(2)), expected)
    assert_read_as(Fraction(tie) + Fraction(1, 2**200), expected)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_an_integer_beyond_float64_overflows_as_ieee(dtype):
    assert_read_as(10**400, rounded(np.inf, dtype))
    assert_read_as(-(10**400), rounded(-np.inf, dtype))


def test_the_number_is_rounded_before_the_sum(isa):
    # The number rounds to 2⁻¹¹, which makes the sum a tie. Unrounded, it would carry the sum up.
    assert_same_bits(cpu.add(np.float16([1]), 2**-11 + 2**-23), np.float16([1]))


@pytest.mark.parametrize(
    "value", [1j, np.complex64(1), "1", b"1", None, np.timedelta64(1, "s")], ids=repr
)
def test_what_is_not_a_real_number_is_refused(value):
    out = np.full(1, 7, DTYPES["float32"])
    with pytest.raises(TypeError, match="value"):
        cpu.vec_set(out, value)
    with pytest.raises(TypeError):
        cpu.add(out, value, out=out)
    assert out == 7


def test_vec_set_takes_no_array_as_its_value():
    with pytest.raises(TypeError, match="value"):
        cpu.vec_set(np.zeros(2, np.float32), np.ones(2, np.float32))
