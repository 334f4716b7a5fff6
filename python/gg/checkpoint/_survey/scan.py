"""The values of a tensor in a file, read a piece at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from gg import cpu
from gg._quantized import Quantized
from gg.checkpoint._formats.header import StorageType, TensorEntry
from gg.checkpoint._read.files import TensorReader
from gg.checkpoint._read.mapping import as_tensor

PIECE_VALUES = 2**17  # whole blocks of every format
_KERNEL_TYPES = ("float16", "float8_e4m3fn", "float8_e5m2")


def stored_pieces(reader: TensorReader, entry: TensorEntry) -> Iterator[memoryview]:
    """The bytes of each PIECE_VALUES values, or so many bytes of an unknown type."""
    size = entry.type.bytes_of(PIECE_VALUES) or PIECE_VALUES
    return reader.pieces(entry, memoryview(bytearray(min(size, entry.nbytes) or 1)))


def decoded(
    piece: memoryview, storage: StorageType, byte_order: Any = "little"
) -> npt.NDArray[Any]:
    """The values of a piece of a readable tensor, exactly, in a type that NumPy is quick with."""
    if storage.dtype == "bfloat16":  # as bits, since ml_dtypes is slow to import
        return cpu.bf16_to_fp32(np.frombuffer(piece, np.uint16))
    count = len(piece) // storage.block_bytes * storage.block_values
    values = as_tensor(piece, storage, (count,), byte_order)
    if isinstance(values, Quantized) or values.dtype.name in _KERNEL_TYPES:
        return cpu.cast(values, "float32")
    if values.dtype.name.startswith("float8"):
        return values.astype(np.float32)
    return values.astype(np.uint8) if values.dtype.kind == "b" else values
