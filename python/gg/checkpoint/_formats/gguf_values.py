"""GGUF's metadata values in Python: ordinary numbers and lists that remember their type."""

import math
import struct
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, ClassVar, TypeGuard


class ValueType(IntEnum):
    UINT8 = 0
    INT8 = 1
    UINT16 = 2
    INT16 = 3
    UINT32 = 4
    INT32 = 5
    FLOAT32 = 6
    BOOL = 7
    STRING = 8
    ARRAY = 9
    UINT64 = 10
    INT64 = 11
    FLOAT64 = 12


# The struct code of each type that has a fixed size.
NUMBER_CODES = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
INTEGER_RANGES = {
    ValueType.UINT8: range(2**8),
    ValueType.UINT16: range(2**16),
    ValueType.UINT32: range(2**32),
    ValueType.INT32: range(-(2**31), 2**31),
    ValueType.UINT64: range(2**64),
    ValueType.INT64: range(-(2**63), 2**63),
}


class TypedInt(int):
    __slots__ = ()
    value_type: ClassVar[ValueType]


class UInt8(TypedInt):
    __slots__ = ()
    value_type = ValueType.UINT8


class Int8(TypedInt):
    __slots__ = ()
    value_type = ValueType.INT8


class UInt16(TypedInt):
    __slots__ = ()
    value_type = ValueType.UINT16


class Int16(TypedInt):
    __slots__ = ()
    value_type = ValueType.INT16


class Int32(TypedInt):
    __slots__ = ()
    value_type = ValueType.INT32


class UInt64(TypedInt):
    __slots__ = ()
    value_type = ValueType.UINT64


class Int64(TypedInt):
    __slots__ = ()
    value_type = ValueType.INT64


class Float64(float):
    __slots__ = ()
    value_type = ValueType.FLOAT64


class TypedList(list[Any]):
    """An array. Its numbers are plain ones, since the list knows their type."""

    __slots__ = ("element_type",)

    def __init__(self, element_type: int, values: Iterable[Any] = ()) -> None:
        super().__init__(values)
        self.element_type = element_type

    def __reduce__(self) -> tuple[type["TypedList"], tuple[int, list[Any]]]:
        return TypedList, (self.element_type, list(self))

    def copy(self) -> "TypedList":
        return TypedList(self.element_type, self)


# A uint32, a float32, a bool and a string need no class: their plain values are written as such.
_CLASSES: dict[int, Any] = {
    kind.value_type: kind for kind in (UInt8, Int8, UInt16, Int16, Int32, UInt64, Int64, Float64)
}
for _kind in (*_CLASSES.values(), TypedList):
    _kind.__module__ = "gg.checkpoint._gguf_values"  # the name that pickles hold


def typed(value: Any, value_type: int) -> Any:
    """A value as the file holds it, in a form that is written back with the same type."""
    return _CLASSES[value_type](value) if value_type in _CLASSES else value


def is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, int) and not isinstance(value, bool)


# The processor's own conversions would quieten a signalling NaN, so these two move the bits.
def widened_nan(bits: int) -> float:
    """The float that stands for a float32 NaN."""
    wide = (bits >> 31 << 63) | (0x7FF << 52) | ((bits & 0x7FFFFF) << 29)
    return float(struct.unpack("<d", struct.pack("<Q", wide))[0])


def float32_bytes(value: float) -> bytes:
    if not math.isnan(value):
        return struct.pack("<f", value)
    (wide,) = struct.unpack("<Q", struct.pack("<d", value))
    payload = (wide >> 29) & 0x7FFFFF or 0x400000
    return struct.pack("<I", (wide >> 63 << 31) | (0xFF << 23) | payload)
