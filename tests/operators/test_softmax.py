import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import formulas
from compare import assert_same_bits, assert_within, half_step
from float_formats import COMPUTE_TYPES, DTYPES, exact, name_of, random_values, rounded
from gg import cpu
from layouts import any_layout, wrote_only_inside

every_type = pytest.mark.parametrize("dtype", COMPUTE_TYPES)


def checked_softmax(x, out=None, **options):
    expected = formulas.softmax(exact(x), **options)
    result = cpu.softmax(x, out=out, **options)
    assert result.dtype.type is x.dtype.type
    assert_within(result, expected, 2e-6 + half_step(expected, name_of(x.dtype)))
    return exact(result)


@every_type
def test_every_row_length(isa, dtype):
    for columns in [*range(1, 140), 1023, 4099, 50_257]:
        checked_softmax(random_values((3, columns), dtype, seed=columns))


@every_type
@pytest.mark.parametrize("scale", [0.125, 0.3, 40.0, -1.7, 0.0])
def test_scale(isa, dtype, scale):
    checked_softmax(random_values((9, 77), dtype), scale=scale)


@pytest.mark.parametrize("scale", [0.3, -0.7, 1 + 2**-24, 1 + 3 * 2**-24, 2 - 2**-25, 1e-40])
def test_the_scale_is_rounded_as_numpy_rounds_it(scale):
    x = random_values((9, 77), "float32") * np.float32(50)
    assert_same_bits(cpu.softmax(x, scale=scale), cpu.softmax(x, scale=float(np.float32(scale))))


@pytest.mark.parametrize("offset", [-1e4, 100, 1e6])
@pytest.mark.parametrize("scale", [1.0, 0.3, -0.7])
def test_a_large_offset_costs_no_accuracy(isa, offset, scale):
    checked_softmax(random_values((20, 11), "float32") + np.float32(offset), scale=scale)


@pytest.mark.parametrize("scale", [1.0, 8.0, -8.0, 1e-30, 2.0**-126, -(2.0**-126)])
def test_the_largest_floats_do_not_overflow(isa, scale):
    largest = np.finfo(np.float32).max
    rows = [[largest, -largest, 0], [largest, largest, 1], [-largest] * 3]
    checked_softmax(np.float32(rows), scale=scale)


def test_a_million_small_terms_are_not_lost_beside_a_large_one(isa):
    x = np.full(1_000_003, -17.0, np.float32)
    x[0] = 0
    checked_softmax(x)


@every_type
@pytest.mark.parametrize("scale", [1.0, 0.5, 0.0, -1.0])
def test_minus_infinity_gives_zero_and_a_row_of_it_zeros(isa, dtype, scale):
    values = exact(random_values((4, 45), dtype))
    values[0, ::3] = values[1, :-1] = values[2] = -np.inf
    result = checked_softmax(rounded(values, dtype), scale=scale)
    assert not result[values == -np.inf].any()
    assert result[1, -1] == pytest.approx(1, abs=2e-6)


@every_type
@pytest.mark.parametrize("others", [0.0, -np.inf])
def test_a_nan_spoils_its_own_row_only(isa, dtype, others):
    values = np.full((38, 37), others)
    values[np.arange(37), np.arange(37)] = np.nan
    result = exact(cpu.softmax(rounded(values, dtype)))
    assert np.isnan(np.diagonal(result)).all()
    assert not np.isnan(result[37]).any()


@every_type
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (5, 5), (2, 3, 7, 40), (3, 67, 67), (2, 9, 4)])
def test_causal_row_i_sees_k_minus_q_plus_i_plus_1_columns(isa, dtype, shape):
    queries, keys = shape[-2:]
    hidden = np.arange(keys) >= keys - queries + np.arange(queries)[:, None] + 1
    values = exact(random_values(shape, dtype))
    values[..., hidden] = np.nan
    out = np.ones(shape, DTYPES[dtype])
    result = checked_softmax(rounded(values, dtype), out, causal=True, scale=0.125)
    assert not result[..., hidden].any()


@settings(max_examples=100)
@given(
    shape=array_shapes(min_dims=2, max_dims=4, max_side=9),
    dtype=st.sampled_from(COMPUTE_TYPES),
    causal=st.booleans(),
    layouts=st.tuples(any_layout, any_layout),
)
def test_any_shape_and_layout(isa, shape, dtype, causal, layouts):
    x, out = layouts[0].place(random_values(shape, dtype)), layouts[1].blank(shape, DTYPES[dtype])
    for destination in (None, out, x):
        checked_softmax(x, destination, causal=causal)
    assert wrote_only_inside(out)
    assert wrote_only_inside(x)


def test_causal_rows_keep_their_place_on_threads(isa):
    x = random_values((7, 301, 499), "float32")
    cpu.set_num_threads(1)
    expected = checked_softmax(x, causal=True)
    cpu.set_num_threads(3)
    assert_same_bits(exact(cpu.softmax(x, causal=True)), expected)


def test_bad_arguments_are_named():
    x = np.ones(3, np.float32)
    with pytest.raises(ValueError, match=r"\bx\b"):
        cpu.softmax(np.ones((), np.float32))
    with pytest.raises(ValueError, match="causal"):
        cpu.softmax(x, causal=True)
    with pytest.raises(TypeError, match="scale"):
        cpu.softmax(x, scale="2")
