import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from compare import assert_same_bits
from float_formats import FLOAT_TYPES, exact, random_bits, random_values, rounded
from gg import cpu
from layouts import any_layout

TYPES = [name for name in FLOAT_TYPES if name != "float64"]


def check(x, k, layout=None):
    """NumPy's stable sort has the same rules."""
    values, indices = cpu.top_k(layout.place(x) if layout else x, k)
    expected = np.argsort(-exact(x), kind="stable")[..., :k]
    np.testing.assert_array_equal(indices, expected, strict=True)
    assert_same_bits(values, np.take_along_axis(x, expected, -1))


@pytest.mark.parametrize("dtype", TYPES)
def test_any_bits_and_any_k(isa, dtype):
    x = random_bits((2, 9001), dtype)
    for k in (0, 1, 2, 40, 4500, 9000, 9001, 10**30):
        check(x, k)


def test_every_position_of_every_length(isa):
    for n in range(14, 150):
        check(np.eye(n, dtype=np.float32) - 2, 1)


@pytest.mark.parametrize("k", [1, 40, 5000])
@pytest.mark.parametrize("order", ["rising", "falling", "equal", "zeros", "masked", "nan"])
def test_orders_that_are_hard(isa, order, k):
    rising = np.arange(20_000, dtype=np.float32)
    few = rising % 3000 == 2999
    x = {
        "rising": rising // 3,
        "falling": -rising // 3,
        "equal": rising * 0 + 5,
        "zeros": np.where(rising % 2, 0.0, -0.0),
        "masked": np.where(few, rising, -np.inf),
        "nan": np.where(few, -np.inf, np.nan),
    }[order]
    check(x.astype(np.float32), k)


@given(n=st.integers(1, 30_000), share=st.floats(0, 1), levels=st.sampled_from([3, 300, 2**24]))
def test_a_large_k(n, share, levels):
    x = np.random.default_rng(n).integers(-levels, levels, n).astype(np.float32)
    check(x, int(n * share**3))
    check(np.concatenate([np.sort(x), np.sort(x)[::-1]]), int(n * share**3))


@pytest.mark.parametrize("dtype", TYPES)
def test_long_rows_of_few_values(isa, dtype):
    """So the k-th largest ties with others, and is any of the values at the type's edges."""
    edges = [np.nan, -np.inf, -1, -0.0, 0.0, 2.0**-9, 1, np.inf]
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.full(len(edges), 0.1), 60)
    x = rounded([rng.choice(edges, 1500, p=each) for each in shares], dtype)
    for k in (1, 7, 50):
        check(x, k)


@settings(max_examples=300)
@given(
    dtype=st.sampled_from(TYPES),
    shape=array_shapes(max_dims=3, min_side=0, max_side=45),
    layout=any_layout,
    k=st.integers(0, 50),
)
def test_any_layout_with_ties(dtype, shape, layout, k):
    check(rounded(np.random.default_rng(k).integers(-9, 9, shape) / 2, dtype), k, layout)


def test_a_batch_of_logits_on_threads():
    cpu.set_num_threads(3)
    check(random_values((7, 128_000), "bfloat16"), 40)


@pytest.mark.parametrize(
    ("x", "k", "error", "pattern"),
    [
        ([1, 2], -1, ValueError, "k is -1; expected 0 or more"),
        ([1, 2], 1.0, TypeError, "k is 1.0; expected an integer"),
        ([1, 2], None, TypeError, "k is None"),
        (np.float32(1), 1, ValueError, "x"),
        (np.ones(2), 1, TypeError, "x is float64"),
    ],
)
def test_refusals(x, k, error, pattern):
    with pytest.raises(error, match=f"top_k: {pattern}"):
        cpu.top_k(x, k)
