"""A Quantized as an array: indexing, assignment, joining, and as quantize's `out`."""

import itertools

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gg
from compare import assert_same_bits
from gg import cpu
from layouts import LAYOUTS, wrote_only_inside


def floats(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def blocks(shape, format="Q4_0", seed=0):
    return gg.Quantized(
        gguf.quantize(floats(shape, seed), gguf.GGMLQuantizationType[format]), format
    )


def values(q):
    return gguf.dequantize(np.array(q.data), gguf.GGMLQuantizationType[q.format])


LEADING = [1, -1, slice(None), slice(None, None, -2), [2, 0], None, np.array([True, False, True])]
LAST = [slice(None), slice(32), slice(32, 96), slice(-64, None), slice(64, 999), slice(0, 32, 1)]


@given(st.lists(st.sampled_from(LEADING), max_size=2), st.sampled_from(LAST), st.booleans())
def test_indexing_and_assignment_do_to_blocks_what_numpy_does_to_values(leading, last, cuts):
    q, other = blocks((3, 3, 128)), blocks((3, 3, 128), seed=1)
    index = (*leading, ..., last) if cuts else tuple(leading)
    expected = values(q)
    assert_same_bits(values(q[index]), expected[index])
    q[index], expected[index] = other[index], values(other)[index]
    assert_same_bits(values(q), expected)


@pytest.mark.parametrize(
    "index",
    [np.s_[1, :, 32:], np.s_[..., :64], np.s_[...], np.s_[1, ...], np.s_[:, 1, 32:, ...]],
    ids=repr,
)
def test_a_slice_is_a_view(index):
    q = blocks((2, 3, 96))
    assert_same_bits(values(q[index]), values(q)[index])
    assert np.shares_memory(q[index].data, q.data)


def test_a_mask_may_cover_several_axes_and_a_row_may_be_cut():
    q, mask = blocks((2, 3, 96)), np.array([[True, False, True], [False, True, False]])
    assert_same_bits(values(q[mask, 32:]), values(q)[mask, 32:])
    assert_same_bits(values(q[0, 1][32:64]), values(q)[0, 1, 32:64])
    assert q[..., 64:32].shape == (2, 3, 0)


@pytest.mark.parametrize(
    "last", [0, slice(16), slice(1, 33), slice(None, None, 2), slice(None, None, -1), [0], None]
)
def test_a_block_is_never_cut(last):
    q = blocks((2, 96))
    for index in [(..., last), (0, slice(None), last)]:
        with pytest.raises(IndexError):
            q[index]
        with pytest.raises(IndexError):
            q[index] = q
    with pytest.raises(IndexError, match="multiple of 256"):
        gg.Quantized(np.zeros(288, np.uint8), "Q4_K")[:32]


def test_one_row_is_assigned_to_many_and_rows_may_overlap():
    q = blocks((4, 64))
    expected = values(q)
    q[1:], expected[1:] = q[:-1], expected[:-1]
    q[::3], expected[::3] = q[2], expected[2]
    assert_same_bits(values(q), expected)


def test_a_bad_assignment_says_why_and_changes_nothing():
    q = blocks((4, 64))
    before = q.data.copy()
    with pytest.raises(TypeError, match=r"ndarray.*quantize"):
        q[0] = floats(64)
    with pytest.raises(TypeError, match=r"in IQ4_NL.*in Q4_0"):  # whose blocks are as long
        q[0] = gg.Quantized(before[1], "IQ4_NL")
    with pytest.raises(ValueError, match=r"\(32,\).*\(64,\)"):
        q[0] = q[1, :32]
    assert_same_bits(q.data, before)
    before.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        gg.Quantized(before, "Q4_0")[0] = q[1]


@pytest.mark.parametrize("axis", [0, 1, -2, -3])
def test_concatenate_along_a_leading_axis(axis):
    parts = [blocks((2, 3, 64), "Q8_0", seed) for seed in range(3)]
    expected = np.concatenate([values(part) for part in parts], axis)
    joined = np.concatenate(parts, axis=axis)
    assert joined.format == "Q8_0"
    assert_same_bits(values(joined), expected)
    out = blocks(expected.shape, "Q8_0", seed=9)
    assert np.concatenate(parts, axis, out=out) is out
    assert_same_bits(values(out), expected)


def test_what_can_not_be_concatenated():
    q = blocks((2, 64))
    for axis in (1, -1, None, 2, -3):
        with pytest.raises(ValueError, match="before its last"):
            np.concatenate([q, q], axis)
    for other in (gg.Quantized(q.data, "IQ4_NL"), q.data):
        for parts in itertools.permutations([q, other]):
            with pytest.raises(TypeError, match=r"expected a gg\.Quantized in"):
                np.concatenate(parts)
    with pytest.raises(ValueError, match=r"\(2, 64\), \(2, 32\)"):
        np.concatenate([q, q[:, :32]])


def test_numpys_other_functions_read_the_shape_or_point_to_cast():
    q = blocks((2, 64))
    assert (np.shape(q), np.ndim(q), np.size(q)) == ((2, 64), 2, 128)
    for call in (np.sum, np.asarray, lambda q: np.stack([q, q])):
        with pytest.raises(TypeError, match="cast"):
            call(q)


def test_iteration_gives_rows_and_refuses_a_single_one():
    q = blocks((3, 64))
    assert_same_bits(np.array([values(row) for row in q]), values(q))
    assert_same_bits(np.array([values(row) for row in reversed(q)]), values(q)[::-1])
    for call in (list, iter, reversed):
        with pytest.raises(TypeError, match="cast"):
            call(q[0])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("format", "shape"), [("Q8_0", (3, 70, 96)), ("Q4_K", (5, 4352))])
def test_quantize_fills_any_layout(layout, format, shape):
    cpu.set_num_threads(3)
    x = floats(shape)
    expected = cpu.quantize(x, format).data
    for source in (x, np.asfortranarray(x)):
        data = LAYOUTS[layout].blank(expected.shape, np.uint8)
        out = gg.Quantized(data, format)
        assert cpu.quantize(source, format, out=out) is out
        assert_same_bits(data, expected)
        assert wrote_only_inside(data)


def test_quantize_fills_a_slice_and_nothing_else():
    cache, x = blocks((2, 5, 96), "Q8_0"), np.full((2, 2, 64), 127, np.float32)
    expected = values(cache)
    expected[:, 1:3, 32:] = x
    cpu.quantize(x, "Q8_0", out=cache[:, 1:3, 32:])
    np.testing.assert_allclose(values(cache), expected, rtol=1e-3)


def test_out_may_overlap_x():
    x = floats((40, 256))
    expected = cpu.quantize(x, "Q8_0").data
    inside = x.reshape(-1).view(np.uint8)[-expected.size :].reshape(expected.shape)
    assert_same_bits(cpu.quantize(x, "Q8_0", out=gg.Quantized(inside, "Q8_0")).data, expected)


def test_out_is_untouched_after_an_error():
    x, out = floats((300, 64)), blocks((300, 64), seed=1)
    before = out.data.copy()
    frozen = gg.Quantized(np.broadcast_to(before, before.shape), "Q4_0")
    for error, message, source, format, target in [
        (TypeError, "out is Q4_0; expected IQ4_NL", x, "IQ4_NL", out),
        (TypeError, r"out is uint8.*gg\.Quantized", x, "Q4_0", out.data),
        (ValueError, r"\(300, 32\).*\(300, 64\)", x, "Q4_0", out[:, :32]),
        (ValueError, "read-only", x, "Q4_0", frozen),
        (ValueError, "is nan", np.where(x == x[-1, -1], np.float32("nan"), x), "Q4_0", out),
    ]:
        with pytest.raises(error, match=message):
            cpu.quantize(source, format, out=target)
        assert_same_bits(out.data, before)
