"""ggml's block formats, against the gguf package."""

import copy
import pickle

import numpy as np
import pytest

import gg
from blocks import block_size, dequantized, every_format, random_blocks, set_scales
from compare import assert_same_bits, assert_same_values
from float_formats import FLOAT_TYPES, exact, rounded
from gg import base, cpu
from layouts import LAYOUTS, wrote_only_inside


@every_format
@pytest.mark.parametrize("scale", [0.01, None])
def test_base_gives_ggufs_values(name, scale):
    data = random_blocks(name, (200,), scale=scale)
    assert_same_values(base.dequantize(gg.Quantized(data, name)), dequantized(data, name))


@every_format
@pytest.mark.parametrize("scale", [0.01, None])
def test_cast_and_get_rows_round_ggufs_values_once(isa, name, scale):
    data = random_blocks(name, (40,), scale=scale)
    table, values = gg.Quantized(data, name), exact(dequantized(data, name))
    ids = np.array([[39, 0, 7], [7, 1, 38]])
    for dtype in FLOAT_TYPES:
        expected = rounded(values, dtype)
        assert_same_values(cpu.cast(table, dtype), expected)
        assert_same_values(cpu.get_rows(table, ids, dtype), expected[ids])
        saturated = cpu.cast(table, dtype, overflow="saturate")
        assert_same_values(saturated, rounded(values, dtype, "saturate"))


@every_format
def test_raise_names_the_first_value_that_overflows(isa, name):
    data = random_blocks(name, scale=1e-4)
    fits = cpu.cast(gg.Quantized(data, name), "float16", overflow="raise")
    assert_same_bits(fits, rounded(exact(dequantized(data, name)), "float16"))

    if name == "MXFP4":
        data[5:, 17] = 127 + 15
    elif name == "NVFP4":
        data[5:, 36] = 0x7E
    else:
        set_scales(data.reshape(11, 3, -1)[5:, 1], name, lambda: 60000)
    always_fits_fp16 = name in ("NVFP4", "TQ1_0", "Q1_0")
    dtype, limit = ("float8_e4m3fn", 465) if always_fits_fp16 else ("float16", 65520)
    row, column = np.argwhere(np.abs(dequantized(data, name)) >= limit)[0]
    out = cpu.cast(np.full(fits.shape, 7, np.float16), dtype)
    with pytest.raises(OverflowError, match=rf"\b{row}, {column}\b"):
        cpu.cast(gg.Quantized(data, name), dtype, out=out, overflow="raise")
    assert np.all(out == 7)


@pytest.mark.parametrize("name", ["Q5_1", "Q6_K"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_of_the_blocks_and_of_out(name, layout):
    data = random_blocks(name, (4, 3))
    expected, ids = dequantized(data, name), [3, 0, 2, 1]
    for table in (gg.Quantized(data, name), gg.Quantized(LAYOUTS[layout].place(data), name)):
        for call, answer in [
            (base.dequantize, expected),
            (lambda q, out: cpu.cast(q, "float32", out=out), expected),
            (lambda q, out: cpu.get_rows(q, ids, out=out), expected[ids]),
        ]:
            assert_same_bits(call(table, out=None), answer)
            out = LAYOUTS[layout].blank(answer.shape, np.float32)
            assert call(table, out=out) is out
            assert_same_bits(out, answer)
            assert wrote_only_inside(out)


@pytest.mark.parametrize("name", ["Q4_0", "Q4_K"])
@pytest.mark.parametrize("rows", [1, 1031])
def test_threads_split_between_blocks(isa, name, rows):
    cpu.set_num_threads(3)
    data = random_blocks(name, (rows,), 1031 * 1024 // rows // block_size(name)[0])
    table, expected = gg.Quantized(data, name), dequantized(data, name)
    assert_same_bits(cpu.cast(table, "float32"), expected)
    assert_same_bits(cpu.get_rows(table, np.arange(rows)[::-1]), expected[::-1])


@pytest.mark.parametrize(
    "call",
    [
        base.dequantize,
        lambda q, out: cpu.cast(q, "float32", out=out),
        lambda q, out: cpu.get_rows(q, np.arange(len(q)), out=out),
    ],
    ids=["dequantize", "cast", "get_rows"],
)
def test_out_may_overlap_the_blocks(call):
    data = random_blocks("Q8_0")
    expected = dequantized(data, "Q8_0")
    out = np.zeros_like(expected)
    inside = out.reshape(-1).view(np.uint8)[: data.size].reshape(data.shape)
    inside[...] = data
    assert_same_bits(call(gg.Quantized(inside, "Q8_0"), out=out), expected)


@every_format
def test_shape_counts_values_and_data_is_not_copied(name):
    data = random_blocks(name, (4, 5))
    q = gg.Quantized(data, name)
    assert q.shape == (4, 5, 3 * block_size(name)[0])
    assert (q.ndim, q.size, q.nbytes, len(q)) == (3, np.prod(q.shape), data.nbytes, 4)
    assert q.format == name
    assert np.shares_memory(q.data, data)
    assert name in repr(q)


@pytest.mark.parametrize(
    "index", [2, -1, slice(1, 3), slice(None, None, -2), (1, 2), (slice(None), 0), [3, 0]], ids=repr
)
def test_indexing_the_leading_axes(index):
    data = random_blocks("Q4_1", (4, 5))
    part = gg.Quantized(data, "Q4_1")[index]
    assert_same_bits(base.dequantize(part), dequantized(data, "Q4_1")[index])


@pytest.mark.parametrize(
    "index", [(0, 0), (slice(None), slice(18)), (Ellipsis, slice(18)), np.ones((11, 54), bool)]
)
def test_indexing_never_cuts_into_a_row(index):
    with pytest.raises((IndexError, TypeError)):
        gg.Quantized(random_blocks("Q4_0"), "Q4_0")[index]


@pytest.mark.parametrize(("rows", "blocks"), [((0,), 2), ((3,), 0), ((), 2)])
def test_no_rows_empty_rows_and_a_single_row(rows, blocks):
    q = gg.Quantized(random_blocks("Q8_0", rows, blocks), "Q8_0")
    assert base.dequantize(q).shape == cpu.cast(q, "float16").shape == (*rows, 32 * blocks)


def test_copies_and_pickles_keep_the_values():
    data = random_blocks("Q3_K")
    q = gg.Quantized(data, "Q3_K")
    for twin in (copy.deepcopy(q), pickle.loads(pickle.dumps(q))):
        assert_same_bits(base.dequantize(twin), dequantized(data, "Q3_K"))


def test_bad_arguments_say_what_is_wrong():
    data = random_blocks("Q4_0")
    with pytest.raises(ValueError, match=r"Q9_9.*Q4_K"):
        gg.Quantized(data, "Q9_9")
    with pytest.raises(ValueError, match="18"):
        gg.Quantized(data[:, :-1], "Q4_0")
    with pytest.raises(ValueError, match="data"):
        gg.Quantized(np.zeros((), np.uint8), "Q4_0")
    with pytest.raises(TypeError, match="uint8"):
        gg.Quantized(data.view(np.int8), "Q4_0")
    with pytest.raises(TypeError, match="Quantized"):
        base.dequantize(data)
    with pytest.raises(ValueError, match="shape"):
        base.dequantize(gg.Quantized(data, "Q4_0"), out=np.zeros(data.shape, np.float32))
    with pytest.raises(IndexError, match="11"):
        cpu.get_rows(gg.Quantized(data, "Q4_0"), [11])


def test_reshaping_the_data_in_place_later_changes_nothing():
    data = random_blocks("Q4_0", (6,), 1)
    q, expected = gg.Quantized(data, "Q4_0"), dequantized(data, "Q4_0")
    for array in (data, q.data):
        array.resize((4, 27), refcheck=False)
    assert_same_bits(cpu.cast(q, "float32"), expected)


@pytest.mark.parametrize("function", [cpu.gelu, cpu.softmax, cpu.fp32_to_fp16, base.fp16_to_fp32])
def test_other_functions_point_to_cast(function):
    with pytest.raises(TypeError, match=r"cast|dequantize"):
        function(gg.Quantized(random_blocks("Q4_0"), "Q4_0"))
