"""The GGUF header, versions 2 and 3: typed metadata, then a table of tensors."""

import math
import struct
from collections.abc import Mapping
from typing import Any, Literal

from gg.checkpoint._common import limits
from gg.checkpoint._common.messages import FormatError, check_limit, cut_off, quoted
from gg.checkpoint._formats.gguf_types import storage_type
from gg.checkpoint._formats.gguf_values import (
    NUMBER_CODES,
    TypedList,
    ValueType,
    is_integer,
    typed,
    widened_nan,
)
from gg.checkpoint._formats.header import (
    FileBytes,
    Header,
    TensorEntry,
    check_dimension_count,
    check_placement,
    count_values,
)

MAGIC = b"GGUF"
_VERSIONS = (2, 3)
DEFAULT_ALIGNMENT = 32
_READ_AHEAD = 2**18


class _Reader:
    """A position in the header. No read passes the end of the file or a limit."""

    def __init__(self, data: FileBytes, byte_order: Literal["little", "big"]) -> None:
        self.position = len(MAGIC)
        self._file = data
        self._data = bytearray()  # as much of the file as was needed so far
        self._order = "<" if byte_order == "little" else ">"
        self._array_values = self._nested_arrays = 0

    def _read_to(self, needed: int) -> int:
        """Read at least so far, and return how far."""
        check_limit("bytes in the header", needed, limits.MAX_HEADER_BYTES)
        size, have = len(self._file), len(self._data)
        if needed > size:
            raise cut_off(f"its header reaches byte {needed:,}, but it has {size:,} bytes")
        self._data += self._file[have : min(needed + _READ_AHEAD, limits.MAX_HEADER_BYTES)]
        return len(self._data)

    def numbers(self, code: str, count: int) -> tuple[Any, ...]:
        start = self.position
        self.position += count * struct.calcsize(self._order + code)
        if self.position > len(self._data):
            self._read_to(self.position)
        return struct.unpack_from(f"{self._order}{count}{code}", self._data, start)

    def u32(self) -> int:
        return int(self.numbers("I", 1)[0])

    def u64(self) -> int:
        return int(self.numbers("Q", 1)[0])

    def strings(self, count: int) -> list[str]:
        # A vocabulary spends all of its time in this loop, hence the local names.
        data, end, position = self._data, len(self._data), self.position
        read_length = struct.Struct(self._order + "Q").unpack_from
        strings = []
        for _ in range(count):
            start = position + 8
            if start > end:
                end = self._read_to(start)
            position = start + read_length(data, position)[0]
            if position > end:
                end = self._read_to(position)
            # Some vocabularies hold fragments of characters; this keeps their bytes.
            strings.append(data[start:position].decode("utf-8", "surrogateescape"))
        self.position = position
        return strings

    def string(self) -> str:
        return self.strings(1)[0]

    def values(self, key: str, value_type: int, count: int, depth: int = 0) -> list[Any]:
        if value_type == ValueType.STRING:
            return self.strings(count)
        if value_type == ValueType.ARRAY:
            self._nested_arrays += count if depth else 0
            check_limit("arrays within arrays", self._nested_arrays, limits.MAX_NESTED_ARRAYS)
            return [self._array(key, depth + 1) for _ in range(count)]
        if value_type not in NUMBER_CODES:
            raise FormatError(f"metadata {quoted(key)} has the unknown value type {value_type}")
        start, values = self.position, self.numbers(NUMBER_CODES[value_type], count)
        if value_type == ValueType.FLOAT32 and any(map(math.isnan, values)):
            bits = struct.unpack_from(f"{self._order}{count}I", self._data, start)
            return [widened_nan(b) if v != v else v for v, b in zip(values, bits, strict=True)]
        return list(values)

    def _array(self, key: str, depth: int) -> list[Any]:
        check_limit("levels of nesting in the header", depth, limits.MAX_NESTING)
        value_type, count = self.u32(), self.u64()
        self._array_values += count
        check_limit("values in the header", self._array_values, limits.MAX_HEADER_VALUES)
        return TypedList(value_type, self.values(key, value_type, count, depth))


def parse_header(data: FileBytes) -> Header:
    """Read the header of a whole file that starts with MAGIC, and check it against its size."""
    # The format has no flag for byte order, but the version is a small number.
    byte_order: Literal["little", "big"] = "big" if data[4:6] == b"\0\0" else "little"
    reader = _Reader(data, byte_order)
    version = reader.u32()
    if version not in _VERSIONS:
        raise FormatError(f"it is GGUF version {version}; gg reads versions 2 and 3")
    tensor_count, key_count = reader.u64(), reader.u64()
    check_limit("tensors", tensor_count, limits.MAX_TENSORS)
    check_limit("metadata keys", key_count, limits.MAX_METADATA_KEYS)

    metadata = _read_metadata(reader, key_count)
    alignment = _alignment(metadata)
    table = _read_tensor_table(reader, tensor_count, alignment)
    data_start = reader.position + -reader.position % alignment
    tensors = [tensor._replace(offset=data_start + tensor.offset) for tensor in table]
    check_placement(tensors, len(data))
    return Header("gguf", metadata, tensors, byte_order)


def _read_metadata(reader: _Reader, count: int) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for _ in range(count):
        key = reader.string()
        if key in metadata:
            raise FormatError(f"the key {quoted(key)} appears twice")
        value_type = reader.u32()
        metadata[key] = typed(reader.values(key, value_type, 1)[0], value_type)
    return metadata


def _alignment(metadata: Mapping[str, Any]) -> int:
    alignment = metadata.get("general.alignment", DEFAULT_ALIGNMENT)
    if not is_integer(alignment) or alignment <= 0 or alignment & (alignment - 1):
        raise FormatError("general.alignment is not a power of two")
    return alignment


def _read_tensor_table(reader: _Reader, count: int, alignment: int) -> list[TensorEntry]:
    """The entries, with offsets that still count from the data's start."""
    table: dict[str, TensorEntry] = {}
    for _ in range(count):
        name, dimensions = reader.string(), reader.u32()
        if name in table:
            raise FormatError(f"tensor {quoted(name)} appears twice")
        check_dimension_count(name, dimensions)
        shape = reader.numbers("Q", dimensions)[::-1]  # ggml lists the fastest axis first
        storage, offset = storage_type(reader.u32()), reader.u64()
        values = count_values(name, shape)
        if (shape[-1] if shape else 1) % storage.block_values:
            raise FormatError(
                f"the shape of tensor {quoted(name)} disagrees with its type: the rows of "
                f"{list(shape)} are not whole {storage.name} blocks of {storage.block_values}"
            )
        if offset % alignment:
            raise FormatError(
                f"the offset of tensor {quoted(name)}, {offset:,}, is not a multiple of the "
                f"alignment, {alignment:,}"
            )
        table[name] = TensorEntry(name, storage, shape, offset, storage.bytes_of(values))
    return list(table.values())
