"""Lay out a GGUF file, version 3: its header's bytes, and the place of each tensor."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gg.checkpoint._common import limits
from gg.checkpoint._common.messages import FormatError, check_limit, quoted
from gg.checkpoint._formats import gguf
from gg.checkpoint._formats.gguf_types import type_number
from gg.checkpoint._formats.gguf_values import (
    INTEGER_RANGES,
    NUMBER_CODES,
    Float64,
    TypedInt,
    TypedList,
    ValueType,
    float32_bytes,
)
from gg.checkpoint._formats.header import Layout, TensorEntry

SPLIT_KEYS = ("split.no", "split.count", "split.tensors.count")
_VERSION = 3
# ggml loads no file with a tensor past these.
_LONGEST_NAME = 63
_MOST_DIMENSIONS = 4

_PLAIN_INTEGERS = (ValueType.UINT32, ValueType.INT32, ValueType.UINT64, ValueType.INT64)
_EXPECTED = "expected a bool, an int, a float, a str, or a list or 1-D array of one of these"


def lay_out(metadata: Mapping[str, Any], tensors: Sequence[TensorEntry]) -> Layout:
    """The tensors stay in their order. What the format can't hold is a FormatError."""
    check_limit("metadata keys", len(metadata), limits.MAX_METADATA_KEYS)
    check_limit("tensors", len(tensors), limits.MAX_TENSORS)
    header = bytearray(gguf.MAGIC + struct.pack("<IQQ", _VERSION, len(tensors), len(metadata)))
    for key, value in metadata.items():
        header += _format_entry(key, value)

    alignment = _alignment(metadata)
    offsets, end = [], 0
    for tensor in tensors:
        offsets.append(end)
        header += _format_tensor(tensor, end)
        end += tensor.nbytes + -tensor.nbytes % alignment
    check_limit("bytes in the header", len(header), limits.MAX_HEADER_BYTES)
    start = len(header) + -len(header) % alignment
    placed = [t._replace(offset=start + at) for t, at in zip(tensors, offsets, strict=True)]
    return Layout(bytes(header), placed, start + end)


def check_loadable(name: str, shape: Sequence[int]) -> None:
    """Refuse a tensor that would keep ggml from loading its file."""
    length = len(_encoded(name))
    if length > _LONGEST_NAME:
        raise FormatError(
            f"the name of tensor {quoted(name)} has {length:,} bytes, and ggml loads at most "
            f"{_LONGEST_NAME}. Shorten it, or write safetensors"
        )
    if "\0" in name:
        raise FormatError(f"the name of tensor {quoted(name)} holds a NUL, where ggml would end it")
    if len(shape) > _MOST_DIMENSIONS:
        raise FormatError(
            f"tensor {quoted(name)} has {len(shape)} dimensions, and ggml loads at most "
            f"{_MOST_DIMENSIONS}. Reshape it, or write safetensors"
        )


def _alignment(metadata: Mapping[str, Any]) -> int:
    key = "general.alignment"
    value = metadata.get(key, gguf.DEFAULT_ALIGNMENT)
    if _type_of(value) != ValueType.UINT32 or int(value).bit_count() != 1:
        raise FormatError(f"metadata {quoted(key)} must be a power of two, of type uint32")
    return int(value)


def _format_tensor(tensor: TensorEntry, offset: int) -> bytes:
    number = type_number(tensor.type)
    if number is None:
        raise FormatError(
            f"tensor {quoted(tensor.name)} is {tensor.type.dtype or quoted(tensor.type.name)}, "
            "which GGUF has no type for. Change its type, or write safetensors"
        )
    fields = (len(tensor.shape), *reversed(tensor.shape), number, offset)
    return _strings([tensor.name]) + struct.pack(f"<I{len(tensor.shape)}QIQ", *fields)


def _format_entry(key: str, value: Any) -> bytes:
    if not key:
        raise FormatError("a metadata key is empty")
    try:
        value_type = _type_of(value)
        return _strings([key]) + struct.pack("<I", value_type) + _values(value_type, [value])
    except TypeError as error:
        raise TypeError(f"metadata {quoted(key)} {error}") from None
    except (struct.error, OverflowError) as error:
        advice = "Choose a wider type with a NumPy scalar or array"
        raise FormatError(
            f"metadata {quoted(key)} doesn't fit its type: {error}. {advice}"
        ) from None


def _type_of(value: object) -> int:
    if isinstance(value, (TypedInt, Float64)):
        return value.value_type
    if isinstance(value, str):
        return ValueType.STRING
    if isinstance(value, (np.generic, np.ndarray)):
        return _numpy_type(value.dtype) if value.ndim == 0 else ValueType.ARRAY
    if isinstance(value, (list, tuple)):
        return ValueType.ARRAY
    if isinstance(value, bool):
        return ValueType.BOOL
    if isinstance(value, int):
        return _first_that_fits(value, value, _PLAIN_INTEGERS)
    if isinstance(value, float):
        return ValueType.FLOAT32
    raise TypeError(f"is a {type(value).__name__}; {_EXPECTED}")


def _numpy_type(dtype: np.dtype[Any]) -> int:
    if dtype.kind in "UT":
        return ValueType.STRING
    if dtype.name.upper() not in ValueType.__members__:
        raise TypeError(f"is {dtype}, which GGUF's metadata has no type for. Change it with astype")
    return ValueType[dtype.name.upper()]


def _first_that_fits(low: int, high: int, choices: Iterable[ValueType]) -> ValueType:
    for choice in choices:
        if INTEGER_RANGES[choice].start <= low and high < INTEGER_RANGES[choice].stop:
            return choice
    raise OverflowError("no integer of 64 bits holds it")


def _element_type(values: Any) -> int:
    if isinstance(values, TypedList):
        return values.element_type
    if isinstance(values, np.ndarray) and values.dtype != object:
        if values.ndim != 1:
            raise TypeError(f"has the shape {values.shape}; {_EXPECTED}")
        return _numpy_type(values.dtype)
    classes = set(map(type, values))
    if classes <= {int}:
        bounds = min(values, default=0), max(values, default=0)
        return _first_that_fits(*bounds, (ValueType.INT32, *_PLAIN_INTEGERS))
    if classes == {int, float}:
        return ValueType.FLOAT32
    types = {ValueType.STRING} if classes == {str} else set(map(_type_of, values))
    if ValueType.ARRAY in types:
        raise TypeError(f"is a nested list, which llama.cpp can't load; {_EXPECTED}")
    if len(types) > 1:
        raise TypeError(f"mixes {', '.join(sorted(c.__name__ for c in classes))}; {_EXPECTED}")
    return types.pop()


def _values(value_type: int, values: Any) -> bytes:
    if value_type == ValueType.STRING:
        return _strings(values)
    if value_type == ValueType.ARRAY:
        return b"".join(map(_array, values))
    if isinstance(values, np.ndarray) and values.dtype != object:
        return values.astype(values.dtype.newbyteorder("<")).tobytes()
    if value_type == ValueType.FLOAT32:
        return b"".join(map(float32_bytes, values))
    return struct.pack(f"<{len(values)}{NUMBER_CODES[value_type]}", *values)


def _array(values: Any) -> bytes:
    check_limit("values in a metadata list", len(values), limits.MAX_HEADER_VALUES)
    element_type = _element_type(values)
    return struct.pack("<IQ", element_type, len(values)) + _values(element_type, values)


def _strings(texts: Iterable[Any]) -> bytes:
    result = bytearray()
    for text in texts:
        data = _encoded(text.item() if isinstance(text, np.ndarray) else text)
        result += len(data).to_bytes(8, "little")
        result += data
    return bytes(result)


def _encoded(text: object) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"holds a {type(text).__name__} among its strings")
    try:
        return text.encode("utf-8", "surrogateescape")  # the reader's way with stray bytes
    except UnicodeEncodeError:
        raise FormatError(f"{quoted(text)} holds a lone surrogate, which UTF-8 can't") from None
