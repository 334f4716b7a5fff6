"""Arrays of ggml's quantised blocks."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from gg._dlpack import from_dlpack, plain_view
from gg.base import _TYPES

# The values and the bytes in one block.
BLOCK_FORMATS = {name: (values, size) for name, (_, values, size) in _TYPES.items() if values > 1}
# Those that `quantize` writes.
_ONLY_READ = ("IQ1", "IQ2", "IQ3")
WRITABLE_FORMATS = [name for name in BLOCK_FORMATS if not name.startswith(_ONLY_READ)]
_CONVERT = 'Convert it with gg.cpu.cast(q, "float32")'


class Quantized:
    """Rows of ggml blocks, for `gg.cpu.cast`, `gg.cpu.get_rows` and `gg.base.dequantize`.

    `data` is uint8, and its last axis holds the bytes of a row. It isn't copied. `format` is
    ggml's name for the blocks, such as Q8_0, Q4_K, IQ2_XS or MXFP4.

    >>> gg.Quantized(np.zeros((3, 288), np.uint8), "Q4_K")
    Quantized(shape=(3, 512), format='Q4_K')
    """

    __module__ = "gg"
    __slots__ = ("_data", "_format")

    def __init__(self, data: object, format: str) -> None:
        if not isinstance(format, str) or format.upper() not in BLOCK_FORMATS:
            choices = ", ".join(BLOCK_FORMATS)
            raise ValueError(f"Quantized: format is {format!r}; expected one of {choices}")
        self._format = format.upper()
        self._data = _as_bytes(data)
        size = BLOCK_FORMATS[self._format][1]
        if self._data.ndim == 0 or self._data.shape[-1] % size:
            raise ValueError(
                f"Quantized: data has shape {self._data.shape}, but its last axis must hold whole "
                f"{self._format} blocks of {size} bytes"
            )

    @property
    def data(self) -> NDArray[np.uint8]:
        """The blocks' bytes."""
        return self._data.view()  # so that reshaping it in place can't break the checks above

    @property
    def format(self) -> str:
        """The name of the block format."""
        return self._format

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in values."""
        values, size = BLOCK_FORMATS[self._format]
        return (*self._data.shape[:-1], self._data.shape[-1] // size * values)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._data.ndim

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the blocks."""
        return self._data.nbytes

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Quantized"]:
        return (self[row] for row in self._rows())

    def __reversed__(self) -> Iterator["Quantized"]:
        return (self[row] for row in reversed(self._rows()))

    def _rows(self) -> range:
        if self.ndim == 1:
            raise TypeError(f"Quantized: a single row can't be iterated over. {_CONVERT}")
        return range(len(self))

    def __getitem__(self, index: Any) -> "Quantized":
        """Index as NumPy does. The last axis takes only a slice of whole blocks."""
        return Quantized(self._data[self._in_bytes(index)], self._format)

    def __setitem__(self, index: Any, value: "Quantized") -> None:
        """Copy blocks of the same format. Their leading axes broadcast."""
        _require_format("Quantized: the assigned value", value, self._format)
        if not self._data.flags.writeable:
            raise ValueError("Quantized: its data is read-only. Assign to copy.deepcopy(q)")
        try:
            self._data[self._in_bytes(index)] = value._data
        except ValueError:
            shapes = f"shape {value.shape} can't be assigned to shape {self[index].shape}"
            raise ValueError(f"Quantized: {shapes}") from None

    def _in_bytes(self, index: Any) -> tuple[Any, ...]:
        """The same index, for `data`."""
        parts = list(index) if isinstance(index, tuple) else [index]
        if parts and parts[-1] is ...:
            parts.pop()
        if not any(part is ... for part in parts) and sum(map(_axes_of, parts)) < self.ndim:
            return (*parts, ..., slice(None))
        *leading, last = parts
        values, size = BLOCK_FORMATS[self._format]
        if isinstance(last, slice):
            start, stop, step = last.indices(self.shape[-1])
            if step == 1 and start % values == stop % values == 0:
                return (*leading, slice(start // values * size, stop // values * size))
        raise IndexError(
            f"Quantized: the last axis takes only a slice that starts and ends at a multiple of "
            f"{values}, since it is made of {self._format} blocks. {_CONVERT}"
        )

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        if function is np.concatenate:
            return _concatenate(*args, **kwargs)
        # The others go their usual way: np.shape works, and np.sum meets __array__.
        return getattr(function, "__wrapped__", function)(*args, **kwargs)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(f"a gg.Quantized is no array. {_CONVERT}")

    def __reduce__(self) -> tuple[type["Quantized"], tuple[NDArray[np.uint8], str]]:
        return Quantized, (self._data, self._format)

    def __repr__(self) -> str:
        return f"Quantized(shape={self.shape}, format={self._format!r})"


def _axes_of(part: Any) -> int:
    """How many axes one part of an index uses up."""
    if isinstance(part, slice):
        return 1
    array = np.asarray(part)
    return 0 if part is None else array.ndim if array.dtype == bool else 1


def _require_format(label: str, value: object, format: str) -> None:
    if isinstance(value, Quantized) and value.format == format:
        return
    if isinstance(value, Quantized):
        kind, values = f"in {value.format}", 'gg.cpu.cast(it, "float32")'
    else:
        kind, values = f"a {type(value).__name__}", "it"
    raise TypeError(
        f"{label} is {kind}; expected a gg.Quantized in {format}. "
        f'Convert it with gg.cpu.quantize({values}, "{format}")'
    )


def _concatenate(
    arrays: Iterable[Quantized], /, axis: int | None = 0, out: Quantized | None = None
) -> Quantized:
    parts = list(arrays)
    first = next(part for part in (*parts, out) if isinstance(part, Quantized))
    for position, part in enumerate(parts):
        _require_format(f"concatenate: array {position}", part, first.format)
    if out is not None:
        _require_format("concatenate: out", out, first.format)
    if axis is None or not -first.ndim <= axis < first.ndim - 1 or axis == -1:
        raise ValueError(
            f"concatenate: axis is {axis}, but a gg.Quantized of shape {first.shape} is joined "
            "only along an axis before its last"
        )
    axis %= first.ndim
    shapes = [part.shape for part in parts]
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise ValueError(f"concatenate: the shapes {shapes} differ outside axis {axis}")
    joined = np.concatenate([part.data for part in parts], axis, None if out is None else out.data)
    return Quantized(joined, first.format) if out is None else out


def _as_bytes(data: Any) -> NDArray[np.uint8]:
    if isinstance(data, np.ndarray):
        array = plain_view(data, "Quantized: data")
    elif hasattr(data, "__dlpack__"):
        array = from_dlpack(data)
    else:
        try:
            array = np.asarray(memoryview(data))
        except TypeError:
            kind = type(data).__name__
            raise TypeError(f"Quantized: data is a {kind}; expected a uint8 array") from None
    if array.dtype != np.uint8:
        raise TypeError(
            f"Quantized: data is {array.dtype}; expected uint8. If it holds blocks, pass "
            "data.view(np.uint8)"
        )
    return array
