"""Sizes that use threads, streaming stores, and counts beyond 32 bits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compare import assert_same_bits
from float_formats import DTYPES, bits, random_values
from gg import base, cpu
from layouts import LAYOUTS, Layout, any_layout, wrote_only_inside
from operations import CPU_ELEMENTWISE, CPU_OPERATIONS, LARGE_SHAPE

BY_NAME = {operation.name: operation for operation in CPU_OPERATIONS}
PERIOD = 65521


@pytest.mark.parametrize("operation", CPU_OPERATIONS, ids=repr)
def test_the_bits_do_not_depend_on_the_thread_count(operation):
    x = operation.sample(LARGE_SHAPE)
    cpu.set_num_threads(1)
    expected = operation.call(x)
    for threads in (2, 3, 7):
        cpu.set_num_threads(threads)
        assert_same_bits(operation.call(x, out=operation.blank(x.shape)), expected)


@settings(max_examples=80)
@given(
    operation=st.sampled_from(CPU_OPERATIONS),
    shape=st.sampled_from([(601, 509), (100_003, 3), (4099, 67), (67, 71, 65)]),
    threads=st.integers(1, 4),
    source_layout=st.one_of(st.just(Layout()), any_layout),
    out_layout=st.one_of(st.just(Layout()), any_layout),
)
def test_any_layout_on_threads(operation, shape, threads, source_layout, out_layout):
    values = operation.sample(shape)
    cpu.set_num_threads(1)
    expected = operation.call(values)
    cpu.set_num_threads(threads)
    x, out = source_layout.place(values), out_layout.blank(shape, expected.dtype)
    operation.assert_agree(operation.call(x), expected)
    operation.assert_agree(operation.call(x, out=out), expected)
    assert wrote_only_inside(out)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [LARGE_SHAPE, (2, 300_007)])
def test_each_layout_on_threads(layout, shape):
    cpu.set_num_threads(3)
    values = random_values(shape, "float16")
    x, out = LAYOUTS[layout].place(values), LAYOUTS[layout].blank(shape, np.float32)
    expected = values.astype(np.float32)
    assert_same_bits(cpu.fp16_to_fp32(x, out=out), expected)
    assert_same_bits(cpu.fp16_to_fp32(x, out=np.zeros_like(expected)), expected)
    assert_same_bits(cpu.vec_set(out, 3), np.full_like(expected, 3))
    assert wrote_only_inside(out)


def rows_past_the_cache(dtype):
    row_bytes = PERIOD * DTYPES[dtype].itemsize
    return min(cpu._last_cache_bytes(), 128 << 20) // row_bytes + 2


def assert_rows_are(out, row):
    assert np.all(bits(out).reshape(-1, row.size) == bits(row))


@pytest.mark.parametrize(
    ("name", "offset", "threads"),
    [
        ("gg.cpu.fp32_to_fp16", 2, 1),
        ("gg.cpu.fp32_to_bf16", 0, 3),
        ("gg.cpu.fp16_to_fp32", 1, 1),
        ("gg.cpu.bf16_to_fp32", 20, 3),
        ("cast-float32-float64-ieee", 8, 2),
        ("gelu-float32", 4, 2),
        ("add-float32", 60, 1),
    ],
)
def test_an_output_past_the_last_cache(isa, name, offset, threads):
    operation = BY_NAME[name]
    row = operation.sample(PERIOD)
    x = np.tile(bits(row), rows_past_the_cache(operation.result)).view(row.dtype)
    out = Layout(offset=offset).blank(x.shape, DTYPES[operation.result])
    cpu.set_num_threads(threads)
    assert_rows_are(operation.call(x, out=out), operation.call(row))
    assert wrote_only_inside(out)


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 4), ("float64", 3), ("bfloat16", 1)])
def test_a_fill_past_the_last_cache(isa, dtype, offset):
    out = Layout(offset=offset).blank((rows_past_the_cache(dtype) * PERIOD,), DTYPES[dtype])
    assert_rows_are(cpu.vec_set(out, 1.25), np.full(PERIOD, 1.25, DTYPES[dtype]))
    assert wrote_only_inside(out)


def test_rows_gathered_past_the_last_cache(isa):
    table = random_values((2, PERIOD), "float16")
    ids = np.arange(2 * (rows_past_the_cache("float32") // 2 + 1)) % 2
    assert_rows_are(cpu.get_rows(table, ids), table.astype(np.float32).ravel())


@pytest.mark.full
@pytest.mark.parametrize("operation", CPU_ELEMENTWISE, ids=repr)
def test_every_operation_past_the_last_cache_in_a_column_slice(isa, operation):
    row = operation.sample(PERIOD)
    x = np.broadcast_to(row, (rows_past_the_cache(operation.result), PERIOD))
    for layout in (Layout(), LAYOUTS["column-slice"]):
        out = layout.blank(x.shape, DTYPES[operation.result])
        assert_rows_are(operation.call(layout.place(x), out=out), operation.call(row))
        assert wrote_only_inside(out)


BEYOND_31_BITS = 2**31 + 1021


def assert_all_but_the_last_are(array, value, last):
    codes = bits(array)
    assert codes[:-1].min() == codes[:-1].max() == bits(np.array(value, array.dtype))
    assert array[-1] == last


@pytest.mark.full
@pytest.mark.parametrize("threads", [1, 2])
def test_more_than_2_to_the_31_elements(threads):
    cpu.set_num_threads(threads)
    narrow = cpu.vec_set(np.empty(BEYOND_31_BITS, DTYPES["float8_e5m2"]), 1.5)
    assert_all_but_the_last_are(narrow, 1.5, 1.5)
    narrow[-1] = 256
    wide = cpu.cast(narrow, "float16")
    assert_all_but_the_last_are(wide, 1.5, 256)
    assert_all_but_the_last_are(cpu.mul(wide, 16, out=wide), 24, 4096)
    assert_all_but_the_last_are(cpu.gelu(wide, out=wide), 24, 4096)
    assert cpu.get_rows(wide, [BEYOND_31_BITS - 1, 2**31]).tolist() == [4096, 24]
    with pytest.raises(OverflowError, match=rf"\[{BEYOND_31_BITS - 1}\]"):
        cpu.cast(wide, "float8_e4m3fn", out=narrow.view("float8_e4m3fn"), overflow="raise")
    cpu.cast(wide[::-1], "float8_e5m2", out=narrow)
    assert_all_but_the_last_are(narrow[::-1], 24, 4096)


@pytest.mark.full
def test_base_with_more_than_2_to_the_31_elements():
    x = np.zeros(BEYOND_31_BITS, np.float32)  # Pages that are never written take no memory.
    x[-1] = 3
    assert_all_but_the_last_are(base.fp32_to_bf16(x), 0, 3)
