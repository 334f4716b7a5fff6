"""Random weights of every type, and their exact values."""

import numpy as np

import gg
from blocks import SCALE_OFFSETS, block_size, dequantized, random_blocks
from float_formats import COMPUTE_TYPES, exact, random_values

FLOATS = [*COMPUTE_TYPES, "float8_e4m3fn", "float8_e5m2"]
SCALES = SCALE_OFFSETS
KINDS = [
    *[(name, compute) for name in FLOATS for compute in ("float32", "bf16")],
    *[(name, compute) for name in SCALES for compute in ("float32", "int8")],
]


def random_weight(name, n, k, seed=0):
    """k is rounded up to whole blocks, which are random bytes with moderate scales."""
    if name in FLOATS:
        return random_values((n, k), name, seed)
    return gg.Quantized(random_blocks(name, (n,), -(-k // block_size(name)[0]), seed=seed), name)


def values_of(weight):
    if not isinstance(weight, gg.Quantized):
        return exact(weight)
    if weight.size == 0:
        return np.zeros(weight.shape)
    return exact(dequantized(np.ascontiguousarray(weight.data), weight.format))
