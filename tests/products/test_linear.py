import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from compare import assert_same_bits, assert_within
from float_formats import COMPUTE_TYPES, every_value, exact, random_values, rounded
from gg import cpu
from layouts import LAYOUTS, any_layout, wrote_only_inside

every_weight_type = pytest.mark.parametrize("dtype", COMPUTE_TYPES)
both_storage_orders = pytest.mark.parametrize("order", ["contiguous", "fortran"])


def assert_is_product(result, x, weight, bias=None):
    x, weight, bias = exact(x), exact(weight), 0.0 if bias is None else exact(bias)
    bound = (x.shape[-1] + 2) * 2.0**-24 * (np.abs(x) @ np.abs(weight).T + np.abs(bias))
    assert result.dtype.type is np.float32
    assert_within(result, x @ weight.T + bias, bound)


def operands(m, n, k, dtype):
    x = random_values((m, k), "float32", seed=1)
    return x, random_values((n, k), dtype, seed=2), random_values(n, dtype, seed=3)


@every_weight_type
@both_storage_orders
def test_sizes_on_both_sides_of_every_tile(isa, dtype, order):
    sizes = [(m, 37, 45) for m in range(1, 34)]
    sizes += [(m, n, 19) for m in (1, 3, 14, 20) for n in (1, 2, 7, 8, 15, 16, 17, 33, 64, 65, 130)]
    sizes += [(m, 9, k) for m in (1, 3, 14, 20) for k in (1, 2, 7, 8, 31, 32, 33, 255, 257, 1030)]
    for m, n, k in [
        *sizes,
        (150, 70, 530),
        (530, 19, 40),
        (9, 2100, 20),
        (1, 4200, 35),
        (19, 7000, 14),
        (25, 530, 513),
    ]:
        x, weight, bias = operands(m, n, k, dtype)
        weight = LAYOUTS[order].place(weight)
        assert_is_product(cpu.linear(x, weight, bias), x, weight, bias)


@both_storage_orders
@pytest.mark.parametrize("m", [1, 3, 29])
def test_a_long_sum_of_small_integers_is_exact(isa, order, m):
    """The general bound grows with k, and would hide one lost term here."""
    rng = np.random.default_rng(0)
    x, weight = rng.integers(-8, 9, (m, 9001)), rng.integers(-8, 9, (21, 9001))
    result = cpu.linear(x.astype(np.float32), LAYOUTS[order].place(weight.astype(np.float16)))
    assert np.array_equal(result, x @ weight.T)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@both_storage_orders
@pytest.mark.parametrize("m", [1, 17, 32])
def test_every_finite_weight_is_widened_exactly(isa, dtype, order, m):
    values = exact(every_value(dtype))
    values = values[np.isfinite(values)].reshape(-1, 32)
    weight, x = LAYOUTS[order].place(rounded(values, dtype)), np.eye(32, dtype=np.float32)
    result = np.concatenate([cpu.linear(x[row : row + m], weight) for row in range(0, 32, m)])
    assert np.array_equal(result, values.T)


@settings(max_examples=150)
@given(
    batch=array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=5),
    n=st.integers(0, 40),
    k=st.integers(0, 40),
    weight_type=st.sampled_from(COMPUTE_TYPES),
    bias_type=st.sampled_from([None, *COMPUTE_TYPES]),
    layouts=st.tuples(*[any_layout] * 4),
)
def test_any_shapes_types_and_layouts(isa, batch, n, k, weight_type, bias_type, layouts):
    x = layouts[0].place(random_values((*batch, k), "float32", seed=1))
    weight = layouts[1].place(random_values((n, k), weight_type, seed=2))
    bias = bias_type and layouts[2].place(random_values((n,), bias_type, seed=3))
    assert_is_product(cpu.linear(x, weight, bias), x, weight, bias)
    out = layouts[3].blank((*batch, n), np.float32)
    assert cpu.linear(x, weight, bias=bias, out=out) is out
    assert_is_product(out, x, weight, bias)
    assert wrote_only_inside(out)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("m", [1, 20])
def test_a_large_weight_in_any_layout(layout, m):
    cpu.set_num_threads(3)
    x, weight, bias = operands(m, 1100, 700, "float16")
    assert_is_product(cpu.linear(x, LAYOUTS[layout].place(weight), bias), x, weight, bias)


@pytest.mark.parametrize("dtype", COMPUTE_TYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("m", "k"), [(1, 77), (21, 77), (300, 1100)], ids=["1", "21", "buffered"])
def test_x_of_any_type_and_layout(dtype, layout, m, k):
    x, weight = random_values((m, k), dtype), random_values((70, k), "bfloat16", seed=1)
    out = LAYOUTS[layout].blank((m, 70), np.float32)
    assert_is_product(cpu.linear(LAYOUTS[layout].place(x), weight, out=out), x, weight)
    assert wrote_only_inside(out)


@pytest.mark.parametrize("m", [1, 3, 20])
def test_products_that_underflow_lose_at_most_the_least_float_each(isa, m):
    x, weight = np.full((m, 300), 3e-25, np.float32), np.full((5, 300), 7e-21, np.float32)
    expected = exact(x) @ exact(weight).T
    assert_within(cpu.linear(x, weight), expected, 302 * 2.0**-24 * expected + 300 * 2.0**-149)


@pytest.mark.parametrize("shape", [(), (4,), (1, 3, 4)])
def test_a_weight_that_is_not_a_matrix_is_called_so(shape):
    with pytest.raises(ValueError, match="must be 2-D") as error:
        cpu.linear(np.ones(4, np.float32), np.ones(shape, np.float16))
    assert "weight.T" not in str(error.value)


def test_a_transpose_is_advised_only_where_it_would_fit():
    for shape, advised in [((4, 3), True), ((5, 3), False)]:
        with pytest.raises(ValueError, match="weight has shape") as error:
            cpu.linear(np.ones(4, np.float32), np.ones(shape, np.float16))
        assert ("weight.T" in str(error.value)) == advised


def test_broadcast_operands():
    x, weight, bias = operands(1, 1, 40, "float16")
    x, weight = np.broadcast_to(x, (9, 40)), np.broadcast_to(weight, (21, 40))
    bias = np.broadcast_to(bias, 21)
    assert_is_product(cpu.linear(x, weight, bias), x, weight, bias)


@both_storage_orders
@pytest.mark.parametrize(("m", "n", "k"), [(1, 2051, 1030), (4, 1031, 520), (131, 259, 300)])
def test_the_bits_do_not_depend_on_the_thread_count(isa, order, m, n, k):
    x, weight, bias = operands(m, n, k, "bfloat16")
    weight = LAYOUTS[order].place(weight)
    cpu.set_num_threads(1)
    expected = cpu.linear(x, weight, bias)
    assert_is_product(expected, x, weight, bias)
    for threads in (2, 3, 7):
        cpu.set_num_threads(threads)
        assert_same_bits(cpu.linear(x, weight, bias), expected)


@both_storage_orders
@pytest.mark.parametrize("m", [2, 15, 23])
def test_nan_and_infinity_stay_in_their_row_or_column(isa, order, m):
    x, weight = np.ones((m, 13), np.float32), np.ones((11, 13), np.float16)
    x[1, 0], weight[4, 12] = np.nan, np.inf
    expected = np.full((m, 11), 13, np.float32)
    expected[:, 4] = np.inf
    expected[1] = np.nan
    out = np.full((m, 11), np.nan, np.float32)
    np.testing.assert_array_equal(cpu.linear(x, LAYOUTS[order].place(weight), out=out), expected)


@pytest.mark.parametrize("shared", ["x", "weight", "bias"])
def test_out_may_be_any_operand(isa, shared):
    x, weight, bias = operands(70, 70, 70, "float32")
    before = x.copy(), weight.copy(), bias.copy()
    out = {"x": x, "weight": weight, "bias": np.tile(bias, (70, 1))}[shared]
    bias = out[0] if shared == "bias" else bias
    assert_is_product(cpu.linear(x, weight, bias, out=out), *before)


@pytest.mark.parametrize(
    ("error", "argument", "value"),
    [
        (ValueError, "x", np.ones((2, 5), np.float32)),
        (ValueError, "x", np.ones((), np.float32)),
        (ValueError, "weight", np.ones(4, np.float16)),
        (ValueError, "weight", np.ones((4, 3), np.float16)),
        (ValueError, "weight", np.ones((1, 3, 4), np.float16)),
        (ValueError, "bias", np.ones(4, np.float16)),
        (ValueError, "bias", np.ones((2, 3), np.float16)),
        (TypeError, "x", np.ones((2, 4))),
        (TypeError, "weight", np.ones((3, 4))),
        (TypeError, "weight", np.ones((3, 4), np.uint16)),
        (TypeError, "weight", None),
        (TypeError, "bias", np.ones(3)),
    ],
)
def test_a_bad_operand_is_named(error, argument, value):
    arguments = dict(zip(["x", "weight", "bias"], operands(2, 3, 4, "float16"), strict=True))
    arguments[argument] = value
    out = np.full((2, 3), 7, np.float32)
    with pytest.raises(error, match=rf"linear: .*\b{argument}\b"):
        cpu.linear(*arguments.values(), out=out)
    assert np.all(out == 7)
