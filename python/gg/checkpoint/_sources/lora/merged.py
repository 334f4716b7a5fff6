"""Sources that are a tensor with an adapter's changes, in float32."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import gg
from gg.checkpoint._sources.decoders import Floats, as_float32
from gg.checkpoint._sources.source import F32, Bytes, Reader, Source, Span, Stored

if TYPE_CHECKING:
    from gg.cpu import Packed

_PIECE_VALUES = 2**18


def _whole(tensor: Stored, reader: Reader) -> Floats:
    data = tensor.read_bytes(reader, 0, tensor.stored_bytes).copy()
    return as_float32(data, tensor.type).reshape(tensor.shape)


class _Merged(Source):
    type = F32
    is_merged = True

    def __init__(self, base: Source) -> None:
        self._base = base
        self.name, self.path, self.shape = base.name, base.path, base.shape
        self.offset, self.stored_bytes = base.offset, base.stored_bytes
        self.is_decoded = base.is_decoded

    def _base_values(self, reader: Reader, span: Span) -> Floats:
        """They may lie in the reader's buffer."""
        return as_float32(self._base.read(reader, span), self._base.type).reshape(span.rows, -1)


class Update(NamedTuple):
    """scale · up @ down, which is [outputs, inputs]."""

    down: Stored
    up: Stored
    scale: float
    is_transposed: bool  # the weight is [inputs, outputs], as an embedding is
    magnitudes: Stored | None  # DoRA's: the length of each output's weights


class LowRank(_Merged):
    def __init__(self, base: Source, update: Update) -> None:
        super().__init__(base)
        self._update = update
        self._lock = threading.Lock()
        self._stretch: Floats | None = None

    def read(self, reader: Reader, span: Span) -> Bytes:
        values = self._sum(reader, span)
        if self._update.magnitudes is not None:
            stretch = self._stretches(reader, self._update.magnitudes)
            gg.cpu.mul(values, self._part_of(stretch, span), out=values)
        return values.reshape(-1).view(np.uint8)

    def _sum(self, reader: Reader, span: Span) -> Floats:
        left, right = reader.memo.recall(self, lambda: self._factors(reader))
        product = gg.cpu.linear(left[span.row : span.row + span.rows], right)
        values = np.ascontiguousarray(product[:, span.column : span.column + span.columns])
        gg.cpu.mul(values, np.float32(self._update.scale), out=values)
        return gg.cpu.add(self._base_values(reader, span), values, out=values)

    def _factors(self, reader: Reader) -> "tuple[Floats, Packed]":
        """One has a row for each row of the weight, and the other for each column."""
        down, up = _whole(self._update.down, reader).T, _whole(self._update.up, reader)
        left, right = (down, up) if self._update.is_transposed else (up, down)
        return left, gg.cpu.pack(right)  # packed, the bits depend on neither the span nor the CPU

    def _part_of(self, by_output: Floats, span: Span) -> Floats:
        if self._update.is_transposed:
            return by_output[span.column : span.column + span.columns]
        return by_output[span.row : span.row + span.rows, None]

    def _stretches(self, reader: Reader, magnitudes: Stored) -> Floats:
        """What gives each output's weights their magnitude. It takes a pass over the tensor."""
        with self._lock:
            if self._stretch is None:
                squares = np.zeros(magnitudes.size)
                for span in self.spans(_PIECE_VALUES):
                    values = np.square(self._sum(reader, span), dtype=np.float64)
                    if self._update.is_transposed:
                        squares[span.column : span.column + span.columns] += values.sum(0)
                    else:
                        squares[span.row : span.row + span.rows] += values.sum(1)
                # A row of zeros gives NaNs, as in PEFT, and the conversion reports them.
                with np.errstate(all="ignore"):
                    stretch = _whole(magnitudes, reader).reshape(-1) / np.sqrt(squares)
                    self._stretch = stretch.astype(np.float32)
            return self._stretch


class Shifted(_Merged):
    """A bias, plus `scale` times the adapter's."""

    def __init__(self, base: Source, shift: Stored, scale: float) -> None:
        super().__init__(base)
        self._shift, self._scale = shift, np.float32(scale)

    def read(self, reader: Reader, span: Span) -> Bytes:
        shift = gg.cpu.mul(
            as_float32(self._shift.read(reader, span), self._shift.type), self._scale
        )
        values: Floats = gg.cpu.add(self._base_values(reader, span)[0], shift)
        return values.view(np.uint8)


class WithRows(_Merged):
    """An embedding in which some tokens have new rows."""

    def __init__(self, base: Source, rows: Stored, tokens: Sequence[int]) -> None:
        super().__init__(base)
        self._rows, self._tokens = rows, np.array(tokens, np.int64)

    def read(self, reader: Reader, span: Span) -> Bytes:
        values, rows = self._base_values(reader, span).copy(), self._tokens - span.row
        for place in np.flatnonzero((rows >= 0) & (rows < span.rows)):
            new = self._rows.read(reader, Span(int(place), 1, span.column, span.columns))
            values[rows[place]] = as_float32(new, self._rows.type)
        return values.reshape(-1).view(np.uint8)
