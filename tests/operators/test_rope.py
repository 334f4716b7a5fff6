import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from compare import assert_same_bits, assert_same_values
from float_formats import COMPUTE_TYPES, exact, name_of, random_bits, random_values, rounded
from gg import cpu
from layouts import any_layout, wrote_only_inside

every_type = pytest.mark.parametrize("dtype", COMPUTE_TYPES)
both_pairings = pytest.mark.parametrize("interleaved", [False, True])


def reference(x, cos, sin, interleaved=False):
    """The formula in NumPy's float32, which rounds each product."""
    pairs = cos.shape[-1]
    first = slice(0, 2 * pairs, 2) if interleaved else slice(0, pairs)
    second = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    a, b = (exact(x[..., part]).astype(np.float32) for part in (first, second))
    result = x.copy()
    with np.errstate(all="ignore"):
        result[..., first] = rounded(exact(a * cos - b * sin), name_of(x.dtype))
        result[..., second] = rounded(exact(a * sin + b * cos), name_of(x.dtype))
    return result


def tables(shape):
    angles = np.random.default_rng(0).uniform(-4, 4, shape)
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


def test_a_quarter_turn(isa):
    x, cos, sin = np.float32([1, 2, 3, 4, 5]), np.zeros(2, np.float32), np.ones(2, np.float32)
    assert cpu.rope(x, cos, sin).tolist() == [-3, -4, 1, 2, 5]
    assert cpu.rope(x, cos, sin, interleaved=True).tolist() == [-2, 1, -4, 3, 5]


@every_type
@both_pairings
def test_every_number_of_pairs(isa, dtype, interleaved):
    for pairs in range(70):
        x, angles = random_values((3, 2, 2 * pairs + pairs % 3), dtype), tables((3, 1, pairs))
        result = cpu.rope(x, *angles, interleaved=interleaved)
        assert_same_bits(result, reference(x, *angles, interleaved))


@every_type
@both_pairings
def test_any_bits_and_the_rest_is_copied_exactly(isa, dtype, interleaved):
    x, angles = random_bits((300, 90), dtype), tables((300, 21))
    result = cpu.rope(x, *angles, interleaved=interleaved)
    assert_same_values(result, reference(x, *angles, interleaved))
    assert_same_bits(result[:, 42:], x[:, 42:])


@settings(max_examples=150)
@given(
    leading=array_shapes(min_dims=0, max_dims=3, max_side=4),
    sizes=st.tuples(st.sampled_from([0, 1, 3, 16, 21]), st.sampled_from([0, 0, 1, 9])),
    dtype=st.sampled_from(COMPUTE_TYPES),
    interleaved=st.booleans(),
    layouts=st.tuples(*[any_layout] * 4),
    data=st.data(),
)
def test_any_shape_and_layout(isa, leading, sizes, dtype, interleaved, layouts, data):
    def table(which):
        kept = leading[data.draw(st.integers(0, len(leading))) :]
        return tables((*(data.draw(st.sampled_from([1, n])) for n in kept), sizes[0]))[which]

    arrays = random_values((*leading, 2 * sizes[0] + sizes[1]), dtype), table(0), table(1)
    expected = reference(*arrays, interleaved)
    x, cos, sin = (layout.place(each) for layout, each in zip(layouts, arrays, strict=False))
    out = layouts[3].blank(x.shape, expected.dtype)
    for destination in (None, out, x):
        assert_same_bits(cpu.rope(x, cos, sin, interleaved=interleaved, out=destination), expected)
    assert wrote_only_inside(out)
    assert wrote_only_inside(x)


@both_pairings
@pytest.mark.parametrize("shape", [(700, 9, 128), (1, 6000, 128), (2, 1, 600_000)])
def test_large_arrays_on_threads(shape, interleaved):
    cpu.set_num_threads(3)
    x, angles = random_values(shape, "float32"), tables((shape[0], 1, shape[2] // 2 - 4))
    expected = reference(x, *angles, interleaved)
    assert_same_bits(cpu.rope(x, *angles, interleaved=interleaved), expected)
    backwards = x[..., ::-1].copy()[..., ::-1]
    cpu.rope(backwards, *angles, interleaved=interleaved, out=backwards)
    assert_same_bits(backwards, expected)


def test_out_may_overlap_x_or_a_table():
    x = random_values((9, 64), "float32")
    expected = reference(x, x[::-1, :32], x[0, 32:])
    assert_same_bits(cpu.rope(x, x[::-1, :32], x[0, 32:], out=x), expected)
    expected = reference(x[:-1], *tables(32))
    assert_same_bits(cpu.rope(x[:-1], *tables(32), out=x[1:]), expected)


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ([(3, 8), (3, 8), (3, 8)], "half"),
        ([(3, 7), (4,), (4,)], "half"),
        ([(3, 8), (3, 4), (3, 2)], "last axis"),
        ([(3, 2, 8), (3, 4), (3, 4)], "broadcast"),
        ([(8,), (2, 4), (2, 4)], "broadcast"),
        ([(3, 8), (3, 4), (2, 4)], "broadcast"),
        ([(3, 8), (), ()], "axis"),
        ([(), (1,), (1,)], "axis"),
    ],
)
def test_a_wrong_shape_gets_all_three_shapes(shapes, words):
    out = np.full(shapes[0], 7, np.float32)
    with pytest.raises(ValueError, match=words) as caught:
        cpu.rope(*(np.ones(shape, np.float32) for shape in shapes), out=out)
    assert all(str(shape) in str(caught.value) for shape in shapes)
    assert (out == 7).all()


@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_tables_are_float32(dtype):
    x, (cos, sin) = np.ones(4, np.float16), tables(2)
    with pytest.raises(TypeError, match=f"sin is {dtype}"):
        cpu.rope(x, cos, sin.astype(dtype))
