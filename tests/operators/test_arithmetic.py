"""vec_set, add, sub, mul and div."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from compare import assert_same_bits, assert_same_values
from float_formats import (
    COMPUTE_TYPES,
    DTYPES,
    FLOAT_TYPES,
    bits,
    exact,
    from_bits,
    random_bits,
    random_values,
    rounded,
)
from gg import cpu
from layouts import LAYOUTS, Layout, any_layout, wrote_only_inside
from operations import LARGE_SHAPE

EXACT = {cpu.add: np.add, cpu.sub: np.subtract, cpu.mul: np.multiply, cpu.div: np.divide}
WIDENABLE = [name for name in FLOAT_TYPES if name != "float64"]
every_function = pytest.mark.parametrize("function", EXACT, ids=lambda each: each.__name__)
every_compute_type = pytest.mark.parametrize("dtype", COMPUTE_TYPES)


def correctly_rounded(function, a, b, dtype):
    """float64 has over twice the bits of these types, so rounding to it first changes nothing."""
    with np.errstate(all="ignore"):
        return rounded(EXACT[function](exact(a), exact(b)), dtype)


@every_function
@every_compute_type
@pytest.mark.parametrize("make", [random_bits, random_values])
def test_results_are_correctly_rounded(isa, function, dtype, make):
    a, b = make(60_001, dtype, seed=1), make(60_001, dtype, seed=2)
    assert_same_values(function(a, b), correctly_rounded(function, a, b, dtype))


@every_function
@every_compute_type
def test_zeros_subnormals_infinities_and_nans(isa, function, dtype):
    infinity = int(bits(rounded(np.inf, dtype)))
    edges = exact(from_bits([0, 1, 2, 3, infinity - 1, infinity], dtype))
    values = np.concatenate([edges, [np.nan, 0.5, 1, 1.5]])
    a = rounded(np.concatenate([values, -values]), dtype)
    assert_same_values(function(a[:, None], a), correctly_rounded(function, a[:, None], a, dtype))


@every_compute_type
def test_ggmls_forms_at_every_length(isa, dtype):
    for n in range(140):
        x, y = random_values(n, dtype, seed=1), random_values(n, dtype, seed=2)
        plus_x = correctly_rounded(cpu.add, y, x, dtype)
        plus_number = correctly_rounded(cpu.add, y, 0.75, dtype)
        assert_same_bits(cpu.add(y, 0.75), plus_number)
        for operand, expected in [(x, plus_x), (0.75, plus_number)]:
            accumulator = Layout().place(y)
            assert cpu.add(accumulator, operand, out=accumulator) is accumulator
            assert_same_bits(accumulator, expected)
            assert wrote_only_inside(accumulator)


def test_seventeen_ones_double_in_place(isa):
    x = np.ones(17, np.float32)
    cpu.add(x, x, out=x)
    assert x.tolist() == [2] * 17


@settings(max_examples=200)
@given(
    function=st.sampled_from(list(EXACT)),
    dtype=st.sampled_from(COMPUTE_TYPES),
    shapes=mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=19),
    layouts=st.tuples(any_layout, any_layout, any_layout),
)
def test_broadcasting_in_any_layout(isa, function, dtype, shapes, layouts):
    a = layouts[0].place(random_values(shapes.input_shapes[0], dtype, seed=1))
    b = layouts[1].place(random_values(shapes.input_shapes[1], dtype, seed=2))
    expected = correctly_rounded(function, a, b, dtype)
    assert_same_values(function(a, b), expected)
    out = layouts[2].blank(shapes.result_shape, DTYPES[dtype])
    assert function(a, b, out=out) is out
    assert_same_bits(out, expected)
    assert wrote_only_inside(out)


@every_function
@pytest.mark.parametrize(
    ("shape", "other"),
    [(LARGE_SHAPE, (1021,)), (LARGE_SHAPE, (1031, 1)), ((350_003, 3), (3,)), (LARGE_SHAPE, (1,))],
)
def test_a_large_broadcast_on_threads(function, shape, other):
    cpu.set_num_threads(3)
    a, b = random_values(shape, "float32"), random_values(other, "float32", seed=1)
    expected = correctly_rounded(function, a, b, "float32")
    assert_same_bits(function(b, a), correctly_rounded(function, b, a, "float32"))
    assert_same_bits(function(a, b, out=a), expected)


@every_function
@pytest.mark.parametrize(
    "part",
    [lambda x: x[0], lambda x: x[:, :1], lambda x: x[0, 0, ...], np.transpose, np.flip],
    ids=["row", "column", "element", "transpose", "reverse"],
)
def test_an_operand_may_be_a_part_of_out(isa, function, part):
    x = random_values((131, 131), "float32")
    expected = correctly_rounded(function, x, part(x), "float32")
    assert_same_bits(function(x, part(x), out=x), expected)


@every_function
def test_two_numbers_give_a_scalar(function):
    expected = correctly_rounded(function, np.float32(0.1), 3.0, "float32")
    assert type(function(0.1, 3)) is np.float32
    assert_same_bits(function(0.1, 3), expected)
    assert type(function(np.float16(0.5), 3)) is np.float16
    assert type(function(3, np.float16(0.5))) is np.float16


@every_function
def test_operands_must_have_one_dtype_and_broadcast(function):
    out = np.full(3, 7, np.float32)
    with pytest.raises(TypeError, match=r"float16.*Pass dtype="):
        function(np.ones(3, np.float32), np.ones(3, np.float16), out=out)
    with pytest.raises(TypeError, match=r"float64.*cast"):
        function(np.ones(3, np.float32), np.ones(3), out=out)
    with pytest.raises(ValueError, match=r"\(3,\).*\(4,\)"):
        function(np.ones(3, np.float32), np.ones(4, np.float32), out=out)
    with pytest.raises(ValueError, match="out"):
        function(np.ones((2, 3), np.float32), np.ones(3, np.float32), out=out)
    assert np.all(out == 7)


@every_function
@every_compute_type
def test_a_number_on_either_side(isa, function, dtype):
    x, number = random_values(1000, dtype), rounded(0.3, dtype)
    assert_same_values(function(x, 0.3), correctly_rounded(function, x, number, dtype))
    assert_same_values(function(0.3, x), correctly_rounded(function, number, x, dtype))
    assert_same_values(function(x, 0.3, out=x.copy()), function(x, number))


def through_float32(function, a, b, dtype):
    return rounded(exact(correctly_rounded(function, a, b, "float32")), dtype)


@every_function
def test_dtype_takes_every_pair_of_types_to_every_type(isa, function):
    for first, second in itertools.product(WIDENABLE, repeat=2):
        a, b = random_bits(1100, first, seed=1), random_bits(1100, second, seed=2)
        for dtype in FLOAT_TYPES:
            assert_same_values(function(a, b, dtype=dtype), through_float32(function, a, b, dtype))


@settings(max_examples=200)
@given(
    function=st.sampled_from(list(EXACT)),
    types=st.tuples(*map(st.sampled_from, (WIDENABLE, WIDENABLE, FLOAT_TYPES))),
    shapes=mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=41),
    layouts=st.tuples(any_layout, any_layout, any_layout),
)
def test_dtype_with_broadcasting_in_any_layout(function, types, shapes, layouts):
    a, b = (layouts[i].place(random_values(shapes.input_shapes[i], types[i], i)) for i in (0, 1))
    out = layouts[2].blank(shapes.result_shape, DTYPES[types[2]])
    assert function(a, b, out=out, dtype=types[2]) is out
    assert_same_values(out, through_float32(function, a, b, types[2]))
    assert wrote_only_inside(out)


@every_function
def test_dtype_in_place_on_threads(function):
    cpu.set_num_threads(3)
    a, b = random_values(LARGE_SHAPE, "bfloat16"), random_values(LARGE_SHAPE, "float32", seed=1)
    expected = through_float32(function, b, a, "bfloat16")
    assert_same_values(function(b, a, out=a, dtype="bf16"), expected)


def test_with_dtype_a_number_is_rounded_to_float32(isa):
    x = np.float16([1e-4, 0])
    assert cpu.mul(x, 1e5, dtype="fp16").tolist() == [10, 0]
    assert cpu.div(x, 1e-9, dtype="fp16").tolist() == [np.inf, 0]
    assert cpu.sub(np.float64(1 + 2**-30), [1, 2], dtype="float64").tolist() == [0, -1]
    assert type(cpu.add(1, 2, dtype="fp16")) is np.float16


def test_what_dtype_refuses():
    x, out = np.ones(3, np.float16), np.full(3, 7, np.float32)
    with pytest.raises(TypeError, match=r"float8_e5m2.*Pass dtype="):
        cpu.add(*[cpu.cast(x, "float8_e5m2")] * 2)
    with pytest.raises(TypeError, match="b is float64"):
        cpu.add(x, np.ones(3), dtype="float32", out=out)
    with pytest.raises(TypeError, match="dtype"):
        cpu.add(x, x, dtype="int8", out=out)
    with pytest.raises(TypeError, match="out is float32; expected float16"):
        cpu.add(x, out, dtype="fp16", out=out)
    assert np.all(out == 7)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_vec_set_at_every_length(isa, dtype):
    for n in [*range(140), 1021]:
        out = Layout(offset=n % 64).blank((n,), DTYPES[dtype])
        assert cpu.vec_set(out, -1.3) is out
        assert_same_bits(out, rounded(np.full(n, -1.3), dtype))
        assert wrote_only_inside(out)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_vec_set_in_any_layout(isa, dtype, layout):
    for shape in [(), (3, 0), (2, 5, 37)]:
        out = LAYOUTS[layout].blank(shape, DTYPES[dtype])
        assert cpu.vec_set(out, 0.1) is out
        assert_same_bits(out, rounded(np.full(shape, 0.1), dtype))
        assert wrote_only_inside(out)


def test_vec_set_writes_through_a_view(isa):
    z = np.zeros(7, np.float32)
    cpu.vec_set(z[::2], 1)
    assert z.tolist() == [1, 0, 1, 0, 1, 0, 1]


@pytest.mark.parametrize("out", [[0.0], 0.0, np.float32(0), None, np.zeros(2, np.uint16)], ids=repr)
def test_vec_set_needs_a_float_array(out):
    with pytest.raises(TypeError, match="out"):
        cpu.vec_set(out, 1)


def test_vec_set_needs_a_writeable_array():
    with pytest.raises(ValueError, match="read-only"):
        cpu.vec_set(np.frombuffer(bytes(8), np.float32), 1)
