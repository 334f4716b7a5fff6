"""linear on quantised and fp8 weights that are read where they lie."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_linear import assert_is_product

import gg
from blocks import SCALE_OFFSETS, block_size, dequantized, every_format, random_blocks
from compare import assert_same_bits
from float_formats import COMPUTE_TYPES, DTYPES, every_value, exact, random_values
from gg import cpu
from layouts import LAYOUTS, any_layout

FP8 = ["float8_e4m3fn", "float8_e5m2"]
every_form = pytest.mark.parametrize("m", [1, 3, 21])  # each takes its own kernel


def weight_of(name, n, k, **options):
    """Blocks, and their values by the gguf package."""
    data = random_blocks(name, (n,), k // block_size(name)[0], **options)
    return gg.Quantized(data, name), dequantized(data, name)


@every_format
@every_form
def test_blocks_are_within_the_bound_of_their_values(isa, name, m):
    for n, k in [(1, 256), (7, 768), (67, 1280)]:
        weight, values = weight_of(name, n, k)
        x, bias = random_values((m, k), "float32"), random_values(n, "float16")
        assert_is_product(cpu.linear(x, weight, bias), x, values, bias)


@every_format
@every_form
def test_each_value_of_a_block_is_exact(isa, name, m):
    weight, values = weight_of(name, 5, 256)
    x = np.eye(256, dtype=np.float32)
    result = np.concatenate([cpu.linear(x[row : row + m], weight) for row in range(0, 256, m)])
    assert np.array_equal(result, values.T)


@pytest.mark.parametrize("dtype", FP8)
@pytest.mark.parametrize("order", ["contiguous", "fortran"])
@every_form
def test_every_fp8_code_counts_as_its_value(isa, dtype, order, m):
    codes = every_value(dtype)
    weight = np.zeros((256, 131), DTYPES[dtype])
    weight[np.arange(256), np.arange(256) % 131] = codes
    result = cpu.linear(np.ones((m, 131), np.float32), LAYOUTS[order].place(weight))
    np.testing.assert_array_equal(result, np.tile(exact(codes), (m, 1)))


@settings(max_examples=60)
@given(
    name=st.sampled_from([*SCALE_OFFSETS, *FP8]),
    x_type=st.sampled_from(COMPUTE_TYPES),
    m=st.integers(0, 24),
    n=st.integers(1, 20),
    blocks=st.integers(1, 5),
    layouts=st.tuples(any_layout, any_layout),
)
def test_any_shapes_types_and_layouts(isa, name, x_type, m, n, blocks, layouts):
    if name in FP8:
        weight = values = layouts[0].place(random_values((n, 37 * blocks), name))
    else:
        dense, values = weight_of(name, n, blocks * block_size(name)[0])
        weight = gg.Quantized(layouts[0].place(dense.data), name)
    x = layouts[1].place(random_values((m, values.shape[1]), x_type))
    assert_is_product(cpu.linear(x, weight), x, values)


@every_form
def test_a_minimum_that_cancels_its_scale_leaves_nothing(isa, m):
    """Every weight is 1000 × 7 − 7000, so the bound is zero."""
    block = np.concatenate([np.array([1000, -7000], "<f2").view(np.uint8), np.full(16, 0x77, "u1")])
    weight = gg.Quantized(np.tile(block, (3, 2)), "Q4_1")
    assert not cpu.linear(random_values((m, 64), "float32"), weight).any()


@pytest.mark.parametrize("name", ["Q8_0", "IQ4_NL", "float8_e4m3fn"])
@every_form
def test_a_huge_x_with_small_weights_does_not_overflow(isa, name, m):
    if name in FP8:
        weight = values = np.full((5, 256), 2.0**-9, DTYPES[name])
    else:
        weight, values = weight_of(name, 5, 256, scale=1e-5)
    x = np.full((m, 256), 1e38, np.float32)
    assert_is_product(cpu.linear(x, weight), x, values)


@every_form
def test_sums_that_do_not_fit_sixteen_bits(isa, m):
    ones = np.concatenate([np.array([0, 1], "<f2").view(np.uint8), np.zeros(16, np.uint8)])
    x = np.full((m, 32), 3000, np.float32)
    assert (cpu.linear(x, gg.Quantized(ones[None], "Q4_1")) == 96_000).all()
    lowest = np.concatenate([np.array([1], "<f2").view(np.uint8), np.full(32, 0x80, np.uint8)])
    x[:] = -127
    assert (cpu.linear(x, gg.Quantized(lowest[None], "Q8_0")) == 520_192).all()


@pytest.mark.parametrize("name", ["Q4_0", "Q5_K"])
@pytest.mark.parametrize("m", [3, 21])
def test_a_nan_stays_in_its_row_and_a_row_of_zeros_gives_the_bias(isa, name, m):
    weight, _ = weight_of(name, 9, 256)
    x, bias = random_values((m, 256), "float32"), random_values(9, "float32")
    x[0], x[1, 200] = 0, np.nan
    result = cpu.linear(x, weight, bias)
    assert np.array_equal(result[0], bias)
    assert np.isnan(result[1]).all()
    assert np.isfinite(result[2:]).all()
    assert np.isnan(cpu.linear(x[1], weight)).all()


@pytest.mark.parametrize("name", ["Q5_0", "Q6_K"])
@every_form
def test_the_bits_do_not_depend_on_the_thread_count(isa, name, m):
    (weight, _), x = weight_of(name, 2051, 1024), random_values((m, 1024), "float32")
    cpu.set_num_threads(1)
    expected = cpu.linear(x, weight)
    for threads in (2, 3, 7):
        cpu.set_num_threads(threads)
        assert_same_bits(cpu.linear(x, weight), expected)
