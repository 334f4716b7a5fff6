"""Sources that move or recode the values of others, without holding a whole tensor."""

import math
import mmap
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from gg.checkpoint._sources.decoders import Floats, as_float32
from gg.checkpoint._sources.source import F32, Bytes, Reader, Source, Span

Picks = NDArray[np.intp]

_BAND_BYTES = 2**24
_PIECE_VALUES = 2**18


class _Derived(Source):
    def __init__(self, source: Source, shape: tuple[int, ...]) -> None:
        self.source, self.shape = source, shape
        self.name, self.path, self.type = source.name, source.path, source.type
        self.stored_bytes = source.stored_bytes * self.size // max(source.size, 1)
        self.is_decoded, self.is_merged = source.is_decoded, source.is_merged
        self.reads_by_matrix = len(shape) > 2

    def _origin(self, row: int, column: int) -> tuple[Source, int, int]:
        return self.source, row, column

    def describe(self, value: float, span: Span, position: int) -> str:
        source, row, column = self._origin(*divmod(self.start_of(span) + position, self.row_length))
        return source.describe(value, Span(row, 1, column, 1), 0)


class Picked(_Derived):
    """Some rows and columns of each matrix, in a new order. None picks all of them."""

    def __init__(
        self, source: Source, shape: tuple[int, ...], rows: Picks | None, columns: Picks | None
    ) -> None:
        super().__init__(source, shape)
        self._rows, self._columns = rows, columns
        self._old_height = source.size // source.row_length // math.prod(shape[:-2])

    def _old_rows(self, first: int, count: int) -> Picks:
        new = np.arange(first, first + count)
        if self._rows is None:
            return new
        return np.asarray(
            new // len(self._rows) * self._old_height + self._rows[new % len(self._rows)]
        )

    def _origin(self, row: int, column: int) -> tuple[Source, int, int]:
        old_column = column if self._columns is None else int(self._columns[column])
        return self.source, int(self._old_rows(row, 1)[0]), old_column

    def read(self, reader: Reader, span: Span) -> Bytes:
        if self._columns is None:
            return self._read_rows(reader, span).reshape(-1)
        columns = self._columns[span.column : span.column + span.columns]
        first, end = int(columns.min()), int(columns.max()) + 1
        if span.rows > 1:
            first, end = 0, self.source.row_length
        rows = self._read_rows(reader, span._replace(column=first, columns=end - first))
        values = rows.view(f"u{self.type.block_bytes}").take(columns - first, axis=1)
        return values.reshape(-1).view(np.uint8)

    def _read_rows(self, reader: Reader, span: Span) -> Bytes:
        old = self._old_rows(span.row, span.rows)
        order = np.argsort(old)
        result = np.empty((span.rows, self.type.bytes_of(span.columns)), np.uint8)
        # Reading past every other row costs less than a read for each.
        for run in np.split(order, np.flatnonzero(np.diff(old[order]) > 2) + 1):
            first, count = int(old[run[0]]), int(old[run[-1]] - old[run[0]]) + 1
            rows = self.source.read(reader, span._replace(row=first, rows=count))
            result[run] = rows.reshape(count, -1)[old[run] - first]
        return result


class Stacked(_Derived):
    """Matrices of one shape, along a new first axis. If their types differ, it is float32."""

    def __init__(self, sources: Sequence[Source]) -> None:
        super().__init__(sources[0], (len(sources), *sources[0].shape))
        self._sources = sources
        self.stored_bytes = sum(source.stored_bytes for source in sources)
        self.is_decoded = any(source.is_decoded for source in sources)
        self.is_merged = any(source.is_merged for source in sources)
        if any(source.type != self.type for source in sources):
            self.type = F32

    def _origin(self, row: int, column: int) -> tuple[Source, int, int]:
        matrix, row = divmod(row, self.shape[1])
        return self._sources[matrix], row, column

    def read(self, reader: Reader, span: Span) -> Bytes:
        source, row, _ = self._origin(span.row, 0)
        data = source.read(reader, span._replace(row=row))
        return data if source.type == self.type else as_float32(data, source.type).view(np.uint8)


class Transposed(_Derived):
    """The last two axes swapped. All threads share each band of the new rows."""

    def __init__(self, source: Source) -> None:
        *leading, rows, columns = source.shape
        super().__init__(source, (*leading, columns, rows))

    def _origin(self, row: int, column: int) -> tuple[Source, int, int]:
        matrix, row = divmod(row, self.shape[-2])
        return self.source, matrix * self.row_length + column, row

    def read(self, reader: Reader, span: Span) -> Bytes:
        matrix, row = divmod(span.row, self.shape[-2])
        height = max(_BAND_BYTES // self.type.bytes_of(self.row_length), 1)
        parts = []
        for top in range(row - row % height, row + span.rows, height):
            band = self._band(reader, matrix, top, min(top + height, self.shape[-2]))
            rows = slice(max(row - top, 0), row + span.rows - top)
            parts.append(band[rows, span.column : span.column + span.columns])
        return np.concatenate(parts).reshape(-1).view(np.uint8)

    def _band(self, reader: Reader, matrix: int, top: int, end: int) -> NDArray[np.generic]:
        def load() -> NDArray[np.generic]:
            length, width, word = self.row_length, self.shape[-2], f"u{self.type.block_bytes}"
            # Memory that goes back with its array: malloc would keep as much for every thread.
            memory = mmap.mmap(-1, self.type.bytes_of((end - top) * length))
            band = np.frombuffer(memory, word).reshape(end - top, length)
            step = max(_PIECE_VALUES // width, 1)
            with Reader(reader.overflow) as own:  # whose memo the source may need
                for first in range(0, length, step):
                    count = min(step, length - first)
                    old = self.source.read(own, Span(matrix * length + first, count, 0, width))
                    band.T[first : first + count] = old.view(word).reshape(count, -1)[:, top:end]
            return band

        # Two, since a thread may still need one when another has gone on to the next.
        return reader.memo.recall((self.source, matrix, top), load, most=2)


def transposed(source: Source) -> Source:
    return source.source if isinstance(source, Transposed) else Transposed(source)


class Recoded(_Derived):
    """A function of each value, in float32."""

    def __init__(self, source: Source, function: Callable[[Floats], Floats]) -> None:
        super().__init__(source, source.shape)
        self.type, self._function = F32, function

    def read(self, reader: Reader, span: Span) -> Bytes:
        with np.errstate(all="ignore"):  # the writer reports what isn't finite
            values = self._function(as_float32(self.source.read(reader, span), self.source.type))
        return values.view(np.uint8)
