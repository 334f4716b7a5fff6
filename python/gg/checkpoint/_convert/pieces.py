"""Make one piece of a new tensor: read it, check it, and cast or quantise it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import gg
from gg.checkpoint._common.messages import quoted
from gg.checkpoint._convert.plan import TensorMove
from gg.checkpoint._sources.decoders import Floats, as_float32
from gg.checkpoint._sources.source import Bytes, Reader, Source, Span

# A piece is small enough to stay in cache from the read to the write.
PIECE_VALUES = 2**17
# One that another thread makes has to repay being handed over.
COSTLY_PIECE_VALUES = 2**18
_LARGEST = {"float32": 3.4028235e38, "bfloat16": 3.3895314e38, "float16": 65504.0}
_KEEP = "Leave the tensor as it is with --keep"


class Loss(NamedTuple):
    """What some values lost, to a cast or to quantising."""

    is_finite: bool = True
    changed: int = 0
    flushed: int = 0
    too_large: int = 0
    largest_error: float = 0.0
    signal: float = 0.0  # the sums of the squared values and errors, if they were quantised
    noise: float = 0.0

    def plus(self, other: "Loss") -> "Loss":
        return Loss(
            self.is_finite and other.is_finite,
            self.changed + other.changed,
            self.flushed + other.flushed,
            self.too_large + other.too_large,
            max(self.largest_error, other.largest_error),
            self.signal + other.signal,
            self.noise + other.noise,
        )


class Piece(NamedTuple):
    data: Bytes
    loss: Loss


def is_costly(move: TensorMove) -> bool:
    """Whether a tensor takes more work than moving its bytes does."""
    return move.is_quantized or move.source.is_computed


def spans_of(move: TensorMove) -> Iterator[Span]:
    size = COSTLY_PIECE_VALUES if is_costly(move) else PIECE_VALUES
    return move.source.spans(size, by_matrix=bool(move.importance or move.blocks))


def float_piece(
    move: TensorMove, span: Span, reader: Reader, needs_finite: bool, room: Bytes | None = None
) -> Piece:
    """Cast in `room`, if there is any. A stored tensor that keeps its type stays in the reader."""
    source, old, new = move.source, move.source.type, move.target.type
    data = source.read(reader, span)
    is_finite = not move.is_checked or _are_finite(_exact(data, source))
    if needs_finite and not is_finite:
        raise _not_finite(source, span, _exact(data, source))
    if old == new:
        return Piece(data, Loss(is_finite))
    nbytes = new.bytes_of(span.size)
    result = np.empty(nbytes, np.uint8) if room is None else room[:nbytes]
    saturate = reader.overflow == "saturate"
    counts = gg.cpu._cast_bytes(data, str(old.dtype), result, str(new.dtype), saturate)
    loss = Loss(is_finite, *counts)
    if loss.too_large and reader.overflow == "raise":
        raise _overflow(source, span, _exact(data, source), str(new.dtype))
    return Piece(result, loss)


def quantized_piece(move: TensorMove, span: Span, reader: Reader, other: Reader) -> Piece:
    """`other` reads the importance."""
    source, format = move.source, move.target.type.name
    data = source.read(reader, span)
    values = as_float32(data, source.type).reshape(span.rows, span.columns)
    weights = move.importance.of_span(other, span, source.shape) if move.importance else None
    calibrated = move.blocks(span.row, span.rows) if move.blocks else None
    try:
        if calibrated is None:
            blocks = gg.cpu.quantize(values, format, importance=weights)
        else:
            blocks = gg.Quantized(calibrated, format)
    except (ValueError, OverflowError):
        raise _unquantizable(source, span, _exact(data, source), format) from None
    signal = _sum_of_squares(values)
    errors = gg.cpu.cast(blocks, np.float32)
    noise = _sum_of_squares(np.subtract(errors, values, out=errors))
    return Piece(blocks.data, Loss(signal=signal, noise=noise))


def check_finite(move: TensorMove) -> None:
    """Raise what writing a quantised model would raise of a NaN or an infinity."""
    source = move.source
    with Reader() as reader:
        for span in source.spans(COSTLY_PIECE_VALUES) if move.is_checked else ():
            if not _are_finite(values := _exact(source.read(reader, span), source)):
                raise _not_finite(source, span, values)


def _exact(data: Bytes, source: Source) -> NDArray[Any]:
    return data.view(np.float64) if source.type.name == "F64" else as_float32(data, source.type)


def _are_finite(values: NDArray[Any]) -> bool:
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return math.isfinite(values.min()) and math.isfinite(values.max())


def _not_finite(source: Source, span: Span, values: NDArray[Any]) -> ValueError:
    position = int(np.argmin(np.isfinite(values)))
    return ValueError(
        f"{source.describe(values[position], span, position)}, which would spoil a quantised "
        f"model. Get a sound copy of the weights, or keep it with --keep {quoted(source.name)}"
    )


def _overflow(source: Source, span: Span, values: NDArray[Any], dtype: str) -> OverflowError:
    """Describe the first value of a piece that doesn't fit."""
    rounded = gg.cpu.cast(gg.cpu.cast(values, dtype), np.float32)
    position = int(np.argmax(np.isinf(rounded) & np.isfinite(values)))
    return OverflowError(
        f"{source.describe(values[position], span, position)}, and the largest {dtype} "
        f"is {_LARGEST[dtype]:.8g}. {_KEEP}, or clamp it with --overflow saturate "
        '(keep=, overflow="saturate" in Python)'
    )


def _unquantizable(source: Source, span: Span, values: NDArray[Any], format: str) -> Exception:
    if not _are_finite(values):
        return _not_finite(source, span, values)
    position = int(np.argmax(np.abs(values)))
    return OverflowError(
        f"{source.describe(values[position], span, position)}, which no scale of {format} "
        f"reaches. {_KEEP} (keep= in Python)"
    )


def _sum_of_squares(values: Floats) -> float:
    # Not np.dot, whose BLAS threads would spin against ours.
    flat = values.reshape(1, -1)
    total = float(gg.cpu.linear(flat, flat)[0, 0])
    if 1e-25 < total < math.inf or not flat.any():
        return total
    return float(np.square(flat, dtype=np.float64).sum())  # float32's range was too narrow
