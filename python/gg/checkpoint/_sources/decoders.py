"""Sources that turn blocks, fp8 and their scales into float32."""

import math
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gg
from gg._quantized import Quantized
from gg.checkpoint._common.messages import printable, quoted
from gg.checkpoint._formats.header import StorageType
from gg.checkpoint._read.mapping import numpy_dtype
from gg.checkpoint._sources.source import F32, Bytes, Reader, Source, Span, Stored

Floats = NDArray[np.float32]

FP4_GROUP = 32
NVFP4_GROUP = 16
_GROUPS_IN_A_READ = 2**14
_KERNEL_TYPES = ("float64", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
# For each byte, the e4m3 code of its low half: 0, 0.5, 1, 1.5, 2, 3, 4 and 6, then negated.
_FP4_AS_FP8 = bytes.fromhex("00 30 38 3c 40 44 48 4c 80 b0 b8 bc c0 c4 c8 cc") * 16


def as_float32(data: Bytes, storage: StorageType) -> Floats:
    """Flat values of a float type or a block format. Only float32's share `data`'s memory."""
    if storage.dtype is None:
        return gg.cpu.cast(Quantized(data, storage.name), np.float32)
    values = data.view(numpy_dtype(storage.dtype))
    if storage.dtype in _KERNEL_TYPES:
        return gg.cpu.cast(values, np.float32)
    return values.astype(np.float32, copy=False)


def _fp4_values(codes: Bytes) -> Floats:
    fp8 = np.frombuffer(codes.tobytes().translate(_FP4_AS_FP8), numpy_dtype("float8_e4m3fn"))
    return gg.cpu.cast(fp8.reshape(codes.shape), np.float32)


def _fp4_rows(
    pairs: Stored, scales: Stored, reader: Reader, start: int, count: int, group: int
) -> tuple[Floats, Floats]:
    """Values that lie two to a byte, as a row for each group, and a column of their scales."""
    factors = _read_scales(scales, reader, start // group, count // group)
    codes = pairs.read_bytes(reader, start // 2, count // 2)
    return _fp4_values(np.stack([codes, codes >> 4], axis=-1)).reshape(-1, group), factors[:, None]


def _read_scales(scales: Stored, reader: Reader, start: int, count: int) -> Floats:
    data = scales.read_bytes(reader, scales.type.bytes_of(start), scales.type.bytes_of(count))
    if scales.type.name == "U8":  # from before safetensors had a name for E8M0
        return data.view(numpy_dtype("float8_e8m0fnu")).astype(np.float32)
    return as_float32(data.copy(), scales.type)


class Decoded(Source):
    """ggml's blocks, or fp8 without scales."""

    type = F32
    is_decoded = True

    def __init__(self, stored: Stored) -> None:
        self.stored = stored
        self.name, self.path, self.shape = stored.name, stored.path, stored.shape
        self.offset, self.stored_bytes = stored.offset, stored.stored_bytes

    def read(self, reader: Reader, span: Span) -> Bytes:
        return as_float32(self.stored.read(reader, span), self.stored.type).view(np.uint8)


class _WithScales(Source):
    type = F32
    is_decoded = True

    def __init__(self, weight: Stored, scales: Stored) -> None:
        self._weight, self._scales = weight, scales
        self.name, self.path, self.shape = weight.name, weight.path, weight.shape
        self.offset, self.stored_bytes = weight.offset, weight.stored_bytes + scales.stored_bytes

    def _product(
        self, values: Floats, scales: Floats, overflow: str, *, divides: bool = False
    ) -> Floats:
        """Rounded once, since both factors are exact in float32."""
        product: Floats = (gg.cpu.div if divides else gg.cpu.mul)(values, scales)
        if overflow == "ieee" or np.isfinite([product.min(), product.max()]).all():
            return product
        too_large = np.isinf(product) & np.isfinite(values) & np.isfinite(scales)
        if overflow == "raise" and too_large.any():
            raise OverflowError(
                f"{printable(self._scales.path)}: the scales {quoted(self._scales.name)} take "
                f"{quoted(self._weight.name)} past the largest float32. Clamp it with --overflow "
                'saturate (overflow="saturate" in Python)'
            )
        product[too_large] = np.copysign(np.finfo(np.float32).max, product[too_large])
        return product


class Scaled(_WithScales):
    """A tensor times its scales. One scale covers `block` values along each axis."""

    def __init__(self, weight: Stored, scales: Stored, block: tuple[int, ...]) -> None:
        super().__init__(weight, scales)
        # A vector or a number is a matrix of one row.
        padding = (1,) * (2 - len(block))
        self._extents, self._block = padding + weight.shape, padding + block
        self._grid = [-(-n // step) for n, step in zip(self._extents, self._block, strict=True)]
        self.reads_by_matrix = len(block) > 2

    def read(self, reader: Reader, span: Span) -> Bytes:
        scales = self._scales_of(reader, span)
        values = as_float32(self._weight.read(reader, span), self._weight.type)
        product = self._product(values.reshape(span.rows, -1), scales, reader.overflow)
        return product.reshape(-1).view(np.uint8)

    def _scales_of(self, reader: Reader, span: Span) -> Floats:
        """Scales that broadcast to the span. Those of a span lie together in their file."""
        index = np.unravel_index(np.arange(span.row, span.row + span.rows), self._extents[:-1])
        cells = [along // step for along, step in zip(index, self._block, strict=False)]
        rows: Any = np.ravel_multi_index(cells, self._grid[:-1])
        step = self._block[-1]
        first, last = span.column // step, (span.column + span.columns - 1) // step
        height, width = int(rows[-1] - rows[0]) + 1, last - first + 1
        start = int(rows[0]) * self._grid[-1] + first
        scales = _read_scales(self._scales, reader, start, height * width).reshape(height, width)
        if width > 1:
            columns = np.arange(span.column, span.column + span.columns) // step
            scales = scales.take(columns - first, axis=1)
        return scales if height in (1, span.rows) else scales[rows - rows[0]]


class PackedFp4(_WithScales):
    """MXFP4 as gpt-oss keeps it: [..., out, groups, 16] bytes, and a power of two for each group.

    The result is [..., out, in], or with `transposed` [..., in, out].
    """

    def __init__(self, name: str, blocks: Stored, scales: Stored, *, transposed: bool) -> None:
        super().__init__(blocks, scales)
        *leading, outputs, groups = scales.shape
        matrix = (groups * FP4_GROUP, outputs) if transposed else (outputs, groups * FP4_GROUP)
        self.name, self.shape = name, (*leading, *matrix)
        self.reads_by_matrix = self._transposed = transposed

    def read(self, reader: Reader, span: Span) -> Bytes:
        result = self._columns(reader, span) if self._transposed else self._rows(reader, span)
        return result.reshape(-1).view(np.uint8)

    def _rows(self, reader: Reader, span: Span) -> Floats:
        start = self.start_of(span)
        factors = _fp4_rows(self._weight, self._scales, reader, start, span.size, FP4_GROUP)
        return self._product(*factors, reader.overflow)

    def _columns(self, reader: Reader, span: Span) -> Floats:
        matrix, first = divmod(span.row, self.shape[-2])
        pairs, scales = reader.memo.recall((self, matrix), lambda: self._load(reader, matrix))
        inputs = np.arange(first, first + span.rows)
        outputs = slice(span.column, span.column + span.columns)
        codes = pairs[inputs // 2, outputs]
        codes[1 - first % 2 :: 2] >>= 4
        factors = scales[inputs // FP4_GROUP, outputs]
        return self._product(_fp4_values(codes), factors, reader.overflow)

    def _load(self, reader: Reader, matrix: int) -> tuple[Bytes, Floats]:
        """One whole matrix, transposed while it is still packed."""
        outputs, groups = self._scales.shape[-2:]
        group_bytes = FP4_GROUP // 2
        pairs = _mapped((groups * group_bytes, outputs), np.uint8)
        scales = _mapped((groups, outputs), np.float32)
        step = max(_GROUPS_IN_A_READ // groups, 1)
        for first in range(0, outputs, step):
            rows = slice(first, min(first + step, outputs))
            start, count = (matrix * outputs + first) * groups, (rows.stop - first) * groups
            scales.T[rows] = _read_scales(self._scales, reader, start, count).reshape(-1, groups)
            packed = self._weight.read_bytes(reader, start * group_bytes, count * group_bytes)
            pairs.T[rows] = packed.reshape(-1, groups * group_bytes)
        return pairs, scales


class Nvfp4(_WithScales):
    """[..., in / 2] bytes, an e4m3 scale for each group, and one number that scales them all."""

    def __init__(
        self, name: str, pairs: Stored, scales: Stored, overall: Stored, *, divides: bool
    ) -> None:
        super().__init__(pairs, overall)
        self._group_scales, self._divides = scales, divides
        self.name, self.shape = name, (*pairs.shape[:-1], 2 * pairs.shape[-1])
        self.stored_bytes += scales.stored_bytes

    def read(self, reader: Reader, span: Span) -> Bytes:
        overall = _read_scales(self._scales, reader, 0, 1)
        start = self.start_of(span)
        values, scales = _fp4_rows(
            self._weight, self._group_scales, reader, start, span.size, NVFP4_GROUP
        )
        gg.cpu.mul(values, scales, out=values)  # exact
        result = self._product(values, overall, reader.overflow, divides=self._divides)
        return result.reshape(-1).view(np.uint8)


def _mapped(shape: tuple[int, int], dtype: type[np.generic]) -> NDArray[Any]:
    """Memory that is given back with its array. malloc would keep as much for every thread."""
    memory = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize)
    return np.frombuffer(memory, dtype).reshape(shape)
