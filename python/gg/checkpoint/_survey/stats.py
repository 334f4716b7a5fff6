"""The range of a tensor's values, found a piece at a time."""

from typing import TypedDict

import numpy as np

from gg.checkpoint._formats.header import TensorEntry
from gg.checkpoint._read.files import TensorReader
from gg.checkpoint._survey.scan import PIECE_VALUES as PIECE_VALUES
from gg.checkpoint._survey.scan import decoded, stored_pieces

# Halfway from 65504, the largest float16, to 65536: the tie rounds up, to infinity.
_FP16_OVERFLOW = 65520


class Stats(TypedDict):
    min: float | None  # of the finite values, if there are any
    max: float | None
    nans: int
    infinities: int
    fits_fp16: bool  # no finite value would overflow


def tensor_stats(reader: TensorReader, entry: TensorEntry) -> Stats:
    """The statistics of a tensor of real numbers."""
    extremes: list[float] = []
    nans = infinities = 0
    for stored in stored_pieces(reader, entry):
        piece = decoded(stored, entry.type, reader.file.header.byte_order)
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
