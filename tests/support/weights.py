"""Random weights of every type, and their values by ggml's own Python package."""

import gguf
import numpy as np

import gg
from float_formats import COMPUTE_TYPES, exact, random_values

FLOATS = [*COMPUTE_TYPES, "float8_e4m3fn", "float8_e5m2"]
# Where each block keeps its fp16 scales.
SCALES = {
    **dict.fromkeys(["Q4_0", "Q5_0", "Q8_0", "IQ4_NL", "IQ4_XS"], (0,)),
    **dict.fromkeys(["Q4_1", "Q5_1", "Q4_K", "Q5_K"], (0, 2)),
    **{"Q2_K": (80, 82), "Q3_K": (108,), "Q6_K": (208,), "MXFP4": ()},
}
KINDS = [
    *[(name, compute) for name in FLOATS for compute in ("float32", "bf16")],
    *[(name, compute) for name in SCALES for compute in ("float32", "int8")],
]


def block_shape(name):
    return gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]] if name in SCALES else (1, 0)


def random_weight(name, n, k, seed=0):
    """k is rounded up to whole blocks, which are random bytes with moderate scales."""
    if name in FLOATS:
        return random_values((n, k), name, seed)
    values, size = block_shape(name)
    rng, blocks = np.random.default_rng(seed), -(-k // values)
    data = rng.integers(0, 256, (n, blocks, size), dtype=np.uint8)
    for offset in SCALES[name]:
        scales = rng.normal(0, 0.01, (n, blocks, 1)).astype("<f2")
        data[..., offset : offset + 2] = scales.view(np.uint8)
    if name == "MXFP4":
        data[..., 0] = rng.integers(118, 128, (n, blocks))
    return gg.Quantized(data.reshape(n, blocks * size), name)


def values_of(weight):
    if not isinstance(weight, gg.Quantized):
        return exact(weight)
    if weight.size == 0:
        return np.zeros(weight.shape)
    with np.errstate(all="ignore"):
        kind = gguf.GGMLQuantizationType[weight.format]
        return exact(gguf.dequantize(np.ascontiguousarray(weight.data), kind))
