"""Random bytes of each block format, and their values by the gguf package."""

import gguf
import numpy as np
import pytest

# Where each block keeps its fp16 scales.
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
}
every_format = pytest.mark.parametrize("name", SCALE_OFFSETS)


def block_size(name):
    return gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]


def random_blocks(name, rows=(11,), blocks=3, scale=0.01):
    """Random bytes. With scale=None the scales are random bits too: subnormal, infinite or NaN."""
    rng = np.random.default_rng(0)
    data = rng.integers(0, 256, (*rows, blocks, block_size(name)[1]), dtype=np.uint8)
    for offset in SCALE_OFFSETS[name] if scale else []:
        scales = rng.normal(0, scale, (*rows, blocks, 1)).astype("<f2")
        data[..., offset : offset + 2] = scales.view(np.uint8)
    if name == "MXFP4" and scale:
        data[..., 0] = data[..., 0] % 4 + (124 + round(np.log2(scale)))
    return data.reshape(*rows, blocks * data.shape[-1])


def dequantized(data, name):
    with np.errstate(all="ignore"):
        return gguf.dequantize(data, gguf.GGMLQuantizationType[name])
