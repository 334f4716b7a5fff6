"""Random bytes of each block format, and their values by the gguf package."""

import gguf
import numpy as np
import pytest

CODEBOOK_FORMATS = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
# Where each block keeps its whole fp16 scales.
SCALE_OFFSETS = {
    "Q4_0": [0],
    "Q4_1": [0, 2],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q8_0": [0],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
    "IQ4_NL": [0],
    "IQ4_XS": [0],
    "MXFP4": [],
    **{name: [] if name == "IQ1_M" else [0] for name in CODEBOOK_FORMATS},
    "TQ1_0": [52],
    "TQ2_0": [64],
    "Q1_0": [0],
    "Q2_0": [0],
    "NVFP4": [],
}
every_format = pytest.mark.parametrize("name", SCALE_OFFSETS)
# The gguf package can't decode these. test_formats_in_ggml.py holds them to ggml itself.
_LEVELS = {"Q1_0": [-1, 1], "Q2_0": [-1, 0, 1, 2]}


def block_size(name):
    """Its values and its bytes."""
    return (64, 18) if name == "Q2_0" else gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]


def set_scales(blocks, name, scales):
    """Give blocks, whose last axis is one block's bytes, the scales that `scales()` returns."""
    for offset in SCALE_OFFSETS[name]:
        blocks[..., offset : offset + 2] = np.asarray(scales(), "<f2")[..., None].view(np.uint8)
    if name == "IQ1_M":
        nibbles = np.asarray(scales(), "<f2").view("<u2")[..., None] >> np.arange(0, 16, 4) & 15
        blocks[..., 49::2] = blocks[..., 49::2] & 15 | nibbles << 4


def random_blocks(name, rows=(11,), blocks=3, scale=0.01, seed=0):
    """Random bytes. With scale=None the scales are random bits too: subnormal, infinite or NaN."""
    rng = np.random.default_rng(seed)
    data = rng.integers(0, 256, (*rows, blocks, block_size(name)[1]), dtype=np.uint8)
    if scale:
        set_scales(data, name, lambda: rng.normal(0, scale, (*rows, blocks)))
    if name == "MXFP4" and scale:
        data[..., 0] = data[..., 0] % 8 + (123 + round(np.log2(scale)))
    if name == "NVFP4" and scale:
        data[..., :4] %= 40
    return data.reshape(*rows, blocks * data.shape[-1])


def dequantized(data, name):
    with np.errstate(all="ignore"):
        if name not in _LEVELS:
            return gguf.dequantize(data, gguf.GGMLQuantizationType[name])
        blocks, width = np.ascontiguousarray(data).reshape(-1, 18), len(_LEVELS[name]) // 2
        codes = blocks[:, 2:, None] >> np.arange(0, 8, width) & 2**width - 1
        scales = blocks[:, :2].copy().view("<f2")[..., None]
        return (scales * np.float32(_LEVELS[name])[codes]).reshape(*data.shape[:-1], -1)
