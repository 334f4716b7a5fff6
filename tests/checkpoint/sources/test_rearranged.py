"""Sources that pick, stack, transpose and repack, against NumPy and the gguf package."""

import gguf
import ml_dtypes
import numpy as np
import pytest
from model_makers import normal, save

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._read.shards import read_weights
from gg.checkpoint._sources import rearranged
from gg.checkpoint._sources.rearranged import Picked, Stacked, Transposed, transposed
from gg.checkpoint._sources.repacked import repacked_tensors
from gg.checkpoint._sources.source import Reader, stored_tensors


def sources(path, **tensors):
    return stored_tensors(read_weights(save(path / "m.safetensors", tensors)))


def read(source, most_values):
    with Reader() as reader:
        return b"".join(source.read(reader, span).tobytes() for span in source.spans(most_values))


def assert_is(source, expected, whole, rng):
    """`whole` has distinct values, so a message's index says whether it names the right one."""
    assert source.shape == expected.shape
    for most_values in (1, 3, 16, 1000):
        assert read(source, most_values) == expected.tobytes()
    spans = list(source.spans(16))
    span = spans[rng.integers(len(spans))]
    value = expected.ravel()[source.start_of(span) + span.size - 1]
    index = np.argwhere(whole == value)[0].tolist()
    assert source.describe(value, span, span.size - 1).endswith(f"at {index}")


@pytest.mark.parametrize("seed", range(30))
def test_rows_and_columns_of_a_tensor_or_its_transpose(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(rearranged, "_BAND_BYTES", int(rng.integers(1, 200)))
    monkeypatch.setattr(rearranged, "_PIECE_VALUES", int(rng.integers(1, 50)))
    shape = rng.integers(1, 10, rng.integers(1, 4))
    whole = np.arange(shape.prod()).reshape(shape).astype([np.float16, np.float32][seed % 2])
    source, expected = sources(tmp_path, w=whole)["w"], whole
    if whole.ndim > 1 and rng.random() < 0.5:
        source, expected = Transposed(source), whole.swapaxes(-1, -2)
        assert_is(source, expected, whole, rng)
    picks = {}
    for axis in (-2, -1)[-whole.ndim :]:
        if rng.random() < 0.7:
            length = expected.shape[axis]
            picks[axis] = rng.permutation(length)[: rng.integers(1, length + 1)]
            expected = expected.take(picks[axis], axis)
    assert_is(Picked(source, expected.shape, picks.get(-2), picks.get(-1)), expected, whole, rng)


@pytest.mark.parametrize("second", [np.float16, ml_dtypes.bfloat16])
def test_a_stack_is_float32_only_if_its_types_differ(tmp_path, second):
    a, b = normal(5, 7, dtype=np.float16), normal(5, 7, dtype=second, seed=1)
    stack = Stacked([*map(sources(tmp_path, a=a, b=b).get, "ab")])
    dtype = np.float16 if second is np.float16 else np.float32
    assert read(stack, 16) == np.stack([a.astype(dtype), b.astype(dtype)]).tobytes()
    assert "'b' holds 1 at [4, 6]" in stack.describe(1.0, list(stack.spans(16))[-1], 6)


def mxfp4(seed=0):
    rng = np.random.default_rng(seed)
    blocks = rng.integers(0, 256, (2, 6, 3, 16), np.uint8)
    return {"e_blocks": blocks, "e_scales": rng.integers(100, 140, (2, 6, 3), np.uint8)}


def test_repacked_blocks_have_the_same_values(tmp_path):
    tensors = mxfp4()
    codes = np.stack([tensors["e_blocks"] & 15, tensors["e_blocks"] >> 4], -1).reshape(2, 6, 3, 32)
    levels = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
    expected = np.ldexp(levels[codes], tensors["e_scales"][..., None].astype(int) - 127)
    (source,) = repacked_tensors(sources(tmp_path, **tensors)).values()
    assert (source.name, source.shape) == ("e", (2, 96, 6))
    for most_values in (32, 200, 10_000):
        data = np.frombuffer(read(transposed(source), most_values), np.uint8).reshape(2, 6, -1)
        values = gguf.dequantize(data, gguf.GGMLQuantizationType.MXFP4)
        np.testing.assert_array_equal(values, expected.reshape(2, 6, 96))


def test_blocks_that_cannot_be_repacked(tmp_path):
    blocks, scales = mxfp4().values()
    for tensors, words in [
        ({"e_blocks": blocks}, "the scales of 'e_blocks' are missing"),
        ({"e_blocks": blocks, "e_scales": scales[:1]}, "which is no MXFP4"),
        ({"e_blocks": blocks, "e_scales": scales.astype(np.float32)}, "which is no MXFP4"),
        ({"e_blocks": blocks, "e_scales": scales, "e": normal(2)}, "holds both"),
    ]:
        with pytest.raises(FormatError, match=words):
            repacked_tensors(sources(tmp_path, **tensors))
    scales[1, 2, 0] = 255
    source = repacked_tensors(sources(tmp_path, e_blocks=blocks, e_scales=scales))["e"]
    with pytest.raises(ValueError, match="'e_scales' holds a NaN"):
        read(transposed(source), 64)
