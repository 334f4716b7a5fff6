"""What a header says, in the same terms for every format, and the checks that they share."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from gg.checkpoint._common import limits
from gg.checkpoint._common.messages import FormatError, check_limit, cut_off, quoted


class FileBytes(Protocol):
    """A whole file: its bytes, or something that reads the slices asked for."""

    def __len__(self) -> int: ...
    def __getitem__(self, span: slice, /) -> bytes: ...


class StorageType(NamedTuple):
    """How values are stored: `block_values` of them in every `block_bytes` bytes."""

    name: str  # as the file's format spells it
    block_bytes: int = 0  # 0 for a type that we have never heard of
    dtype: str | None = None  # in NumPy or ml_dtypes, if either has the type
    block_values: int = 1

    @property
    def is_known(self) -> bool:
        return self.block_bytes > 0

    @property
    def is_float(self) -> bool:
        """Whether it is one of the types of 16 bits and more that a conversion casts."""
        return self.name in ("F64", "F32", "F16", "BF16")

    def bytes_of(self, values: int) -> int:
        return values // self.block_values * self.block_bytes


class TensorEntry(NamedTuple):
    name: str
    type: StorageType
    shape: tuple[int, ...]  # in NumPy's order, counting values
    offset: int  # from the start of the file
    nbytes: int  # 0 where the format leaves it to the type and the type is unknown

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Header(NamedTuple):
    format: Literal["safetensors", "gguf"]
    metadata: dict[str, Any]
    tensors: list[TensorEntry]
    byte_order: Literal["little", "big"] = "little"

    def knows_size(self, tensor: TensorEntry) -> bool:
        return tensor.type.is_known or self.format == "safetensors" or not tensor.size


class Layout(NamedTuple):
    """A file to be written. Its bytes outside the header and the tensors are zero."""

    header: bytes
    tensors: list[TensorEntry]  # in the order in which they were given
    nbytes: int


def check_dimension_count(name: str, count: int) -> None:
    if count > limits.MAX_DIMENSIONS:
        check_limit(f"dimensions in tensor {quoted(name)}", count, limits.MAX_DIMENSIONS)


def count_values(name: str, shape: Sequence[int]) -> int:
    """The number of values in a shape, if an array can have that shape."""
    check_dimension_count(name, len(shape))
    if math.prod(filter(None, shape)) > limits.MAX_TENSOR_VALUES:
        raise FormatError(f"tensor {quoted(name)} has the impossible shape {list(shape)}")
    return math.prod(shape)


def in_file_order(tensors: Iterable[TensorEntry]) -> list[TensorEntry]:
    return sorted(tensors, key=lambda tensor: (tensor.offset, tensor.nbytes))


def check_placement(tensors: Iterable[TensorEntry], file_size: int) -> None:
    """Refuse tensors that share bytes or reach past the end of the file."""
    end, last_name = 0, ""
    for tensor in in_file_order(tensors):
        if tensor.nbytes and tensor.offset < end:
            raise FormatError(f"tensors {quoted(last_name)} and {quoted(tensor.name)} overlap")
        if tensor.offset + tensor.nbytes > end:
            end, last_name = tensor.offset + tensor.nbytes, tensor.name
    if end > file_size:
        raise cut_off(
            f"tensor {quoted(last_name)} ends at byte {end:,}, outside its {file_size:,} bytes"
        )
