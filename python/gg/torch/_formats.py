"""From a weight's values and the format that was asked for, to a `Packed`."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from gg import cpu
from gg._quantized import BLOCK_FORMATS, WRITABLE_FORMATS, Quantized
from gg.checkpoint._models.mixes import type_that_fits
from gg.torch._arrays import Array

Values: TypeAlias = Array | Quantized

EXACT = "float32"
_FLOAT_TYPES = (EXACT, "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2")
_PIECE_VALUES = 1 << 20
# Below this, a block's fp16 scale is subnormal, and has too few bits.
_LEAST_FOR_BLOCKS = 2.0**-12


def parse_format(function: str, format: Any) -> str:
    """The name of a block format, or NumPy's name for a float type."""
    if isinstance(format, str) and format.upper() in WRITABLE_FORMATS:
        return format.upper()
    try:
        name = cpu.cast(np.empty(0, np.float32), format).dtype.name
    except (TypeError, ValueError):
        name = ""
    if name not in _FLOAT_TYPES:
        choices = ", ".join([*WRITABLE_FORMATS, *_FLOAT_TYPES])
        raise ValueError(
            f"{function}: format is {format!r}; expected one of {choices}. For a mix such as "
            "Q4_K_M, make a GGUF with gg convert, and pass that to gg.torch.load"
        )
    return name


def format_of(values: Values) -> str:
    return values.format if isinstance(values, Quantized) else values.dtype.name


def joined(parts: Sequence[Values], axis: int) -> Values:
    """In float32, unless all are of one format."""
    if len(set(map(format_of, parts))) > 1:
        parts = [cpu.cast(part, "float32") for part in parts]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


def pack_as(values: Values, format: str | None) -> cpu.Packed:
    """None keeps the values as they are, and so does a format that can't hold them."""
    if format == EXACT:
        return cpu.pack(values)
    if format is not None and format != format_of(values):
        values = _rounded(values, format)
    if isinstance(values, Quantized):
        return cpu.pack(values, compute="int8")
    has_bf16_products = (
        format == values.dtype.name == "bfloat16" and "avx512_bf16" in cpu.features()
    )
    return cpu.pack(values, compute="bf16" if has_bf16_products else "float32")


def _rounded(values: Values, format: str) -> Values:
    if format in BLOCK_FORMATS:
        format = type_that_fits(format, values.shape[-1])
    try:
        if format in BLOCK_FORMATS:
            return _quantized(values, format)
        if format == "F16" and not isinstance(values, Quantized) and values.itemsize <= 2:
            return values
        if format != "bfloat16" and _is_tiny(values):
            return values
        return cpu.cast(values, format, overflow="raise")
    except (OverflowError, ValueError):  # a value that is too large, or not finite
        return values


def _is_tiny(values: Values) -> bool:
    if isinstance(values, Quantized) or abs(float(values.flat[0])) >= _LEAST_FOR_BLOCKS:
        return False
    return 0 < max(float(cpu.max(values)), -float(cpu.min(values))) < _LEAST_FOR_BLOCKS


def _quantized(values: Values, format: str) -> Values:
    if _is_tiny(values):
        return values
    if not isinstance(values, Quantized) and values.itemsize > 1:
        return cpu.quantize(values, format)
    rows = max(1, _PIECE_VALUES // math.prod(values.shape[1:]))
    pieces = (values[first : first + rows] for first in range(0, len(values), rows))
    blocks = [cpu.quantize(cpu.cast(piece, "float32"), format).data for piece in pieces]
    return Quantized(np.concatenate(blocks), format)
