"""The range of a tensor's values, found a piece at a time."""

from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np
import numpy.typing as npt

from gg import cpu
from gg._quantized import BLOCK_FORMATS, Quantized
from gg.checkpoint._mapping import Tensor

PIECE_VALUES = 2**17
# Halfway from 65504, the largest float16, to 65536: the tie rounds up, to infinity.
_FP16_OVERFLOW = 65520
_KERNEL_TYPES = ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")


class Stats(TypedDict):
    min: float | None  # of the finite values, if there are any
    max: float | None
    nans: int
    infinities: int
    fits_fp16: bool  # no finite value would overflow


def tensor_stats(tensor: Tensor) -> Stats:
    """The statistics of a tensor of real numbers."""
    extremes: list[float] = []
    nans = infinities = 0
    for piece in _pieces(tensor):
        with np.errstate(invalid="ignore"):  # signalling NaNs
            bounds = piece.min(), piece.max()
            if np.isfinite(bounds).all():
                extremes += (bound.item() for bound in bounds)
                continue
            nans += int(np.count_nonzero(np.isnan(piece)))
            infinities += int(np.count_nonzero(np.isinf(piece)))
            finite = piece[np.isfinite(piece)]
        if finite.size:
            extremes += (finite.min().item(), finite.max().item())
    return Stats(
        min=min(extremes, default=None),
        max=max(extremes, default=None),
        nans=nans,
        infinities=infinities,
        fits_fp16=all(abs(extreme) < _FP16_OVERFLOW for extreme in extremes),
    )


def _pieces(tensor: Tensor) -> Iterator[npt.NDArray[Any]]:
    """The values, exactly, in types that NumPy is quick with."""
    if isinstance(tensor, Quantized):
        block_values, block_bytes = BLOCK_FORMATS[tensor.format]
        blocks, step = tensor.data.reshape(-1, block_bytes), PIECE_VALUES // block_values
        for start in range(0, len(blocks), step):
            yield cpu.cast(Quantized(blocks[start : start + step], tensor.format), "float32")
        return
    values = tensor.reshape(-1)
    for start in range(0, values.size, PIECE_VALUES):
        piece = values[start : start + PIECE_VALUES]
        if piece.dtype.name in _KERNEL_TYPES:
            yield cpu.cast(piece, "float32")
        elif piece.dtype.name.startswith("float8"):
            yield piece.astype(np.float32)
        else:
            yield piece.astype(np.uint8) if piece.dtype.kind == "b" else piece
