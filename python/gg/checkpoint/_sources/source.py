"""Where the values of a new tensor come from. Each source is read a span at a time."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from gg.checkpoint._common.messages import printable, quoted
from gg.checkpoint._formats import safetensors
from gg.checkpoint._formats.header import StorageType, TensorEntry
from gg.checkpoint._read.files import TensorFile, TensorReader, sized_tensors
from gg.checkpoint._read.shards import Weights

Bytes = NDArray[np.uint8]
F32 = safetensors.TYPES["F32"]
_PIECE_VALUES = 2**18
_T = TypeVar("_T")


class Span(NamedTuple):
    """Whole rows or a part of one row, of a tensor whose leading axes are merged."""

    row: int
    rows: int
    column: int
    columns: int

    @property
    def size(self) -> int:
        return self.rows * self.columns


class Memo:
    """Keeps the last large values that were asked for, for all threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[object, tuple[threading.Lock, list[Any]]] = {}

    def recall(self, key: object, load: Callable[[], _T], most: int = 1) -> _T:
        """A thread that waits for a value gets it, even if later ones have replaced it by then."""
        with self._lock:
            if key not in self._kept:
                while len(self._kept) >= most:
                    del self._kept[next(iter(self._kept))]
                self._kept[key] = threading.Lock(), []
            loading, value = self._kept[key]
        with loading:
            if not value:
                value.append(load())
        return cast(_T, value[0])


class Reader(ExitStack):
    """Reads files, one at a time, into one buffer. A file that changed meanwhile is an error."""

    def __init__(self, overflow: str = "raise", memo: Memo | None = None) -> None:
        super().__init__()
        # Both are for sources that compute their values.
        self.overflow = overflow
        self.memo = memo or Memo()
        self._buffer: Bytes = np.empty(0, np.uint8)
        self._current: TensorReader | None = None

    def read(self, file: TensorFile, offset: int, nbytes: int) -> Bytes:
        """Bytes that are valid until the next read."""
        if self._current is None or self._current.file is not file:
            self.close()
            self._current = self.enter_context(TensorReader(file, "the conversion"))
        if nbytes > self._buffer.size:
            self._buffer = np.empty(nbytes, np.uint8)
        result = self._buffer[:nbytes]
        self._current.fill(result.data, offset)
        return result


class Source:
    """A tensor, as far as a writer needs to know it."""

    name: str  # in the file at `path`
    path: Path
    type: StorageType  # of what `read` gives
    shape: tuple[int, ...]
    stored_bytes: int
    offset = 0  # of its bytes in that file
    is_decoded = False
    is_merged = False  # with an adapter
    reads_by_matrix = False  # no span may reach from one matrix into the next

    def read(self, reader: Reader, span: Span) -> Bytes:
        """The span's values as flat bytes, valid until the reader's next use."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_computed(self) -> bool:
        return self.is_decoded or self.is_merged

    @property
    def row_length(self) -> int:
        return self.shape[-1] if self.shape else 1

    def spans(self, most_values: int, *, by_matrix: bool = False) -> Iterator[Span]:
        """The tensor in order. `most_values` must be whole blocks of any format in use."""
        length = self.row_length
        rows = self.size // length if length else 0
        if length > most_values:
            for row in range(rows):
                for column in range(0, length, most_values):
                    yield Span(row, 1, column, min(most_values, length - column))
        elif rows:
            run = self.shape[-2] if by_matrix or self.reads_by_matrix else rows
            step = most_values // length
            for first in range(0, rows, run):
                for row in range(first, first + run, step):
                    yield Span(row, min(step, first + run - row), 0, length)

    def start_of(self, span: Span) -> int:
        return span.row * self.row_length + span.column

    def index_of(self, span: Span, position: int) -> list[int]:
        """Where the value at `position` in a span lies in the file's tensor."""
        return list(map(int, np.unravel_index(self.start_of(span) + position, self.shape)))

    def describe(self, value: float, span: Span, position: int) -> str:
        """The start of a message about one value."""
        return (
            f"{printable(self.path)}: tensor {quoted(self.name)} holds {value:.8g} "
            f"at {self.index_of(span, position)}"
        )


class Stored(Source):
    """A tensor as it lies in its file."""

    def __init__(self, file: TensorFile, entry: TensorEntry) -> None:
        self.file, self.entry = file, entry
        self.name, self.path, self.type, self.shape = entry.name, file.path, entry.type, entry.shape
        self.offset, self.stored_bytes = entry.offset, entry.nbytes

    def read(self, reader: Reader, span: Span) -> Bytes:
        start, nbytes = self.type.bytes_of(self.start_of(span)), self.type.bytes_of(span.size)
        return self.read_bytes(reader, start, nbytes)

    def read_bytes(self, reader: Reader, start: int, nbytes: int) -> Bytes:
        return reader.read(self.file, self.offset + start, nbytes)

    def read_all(self) -> bytes:
        with Reader() as reader:
            return self.read_bytes(reader, 0, self.stored_bytes).tobytes()


def stored_tensors(weights: Weights) -> dict[str, Stored]:
    return {t.name: Stored(file, t) for file in weights.files for t in sized_tensors(file)}


def are_equal(first: Source, second: Source) -> bool:
    """Whether they have the same type and the same bytes."""
    if (first.type, first.shape) != (second.type, second.shape):
        return False
    with Reader() as one, Reader() as other:
        spans = first.spans(_PIECE_VALUES)
        return all(np.array_equal(first.read(one, s), second.read(other, s)) for s in spans)


class Computed(Source):
    """A small vector that follows from the configuration at `path`."""

    def __init__(self, name: str, path: Path, values: NDArray[Any]) -> None:
        self._values = values.astype(np.float32)
        self.name, self.path, self.type, self.shape = name, path, F32, values.shape
        self.stored_bytes = 0

    def read(self, reader: Reader, span: Span) -> Bytes:
        return self._values[span.column : span.column + span.columns].view(np.uint8)
