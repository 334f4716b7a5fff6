"""The safetensors header: an 8-byte length, then JSON that places each tensor in the rest."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeGuard

from gg.checkpoint._common import limits
from gg.checkpoint._common.messages import FormatError, check_limit, cut_off, quoted
from gg.checkpoint._formats import json_text
from gg.checkpoint._formats.header import (
    FileBytes,
    Header,
    Layout,
    StorageType,
    TensorEntry,
    check_placement,
    count_values,
    in_file_order,
)

LENGTH_BYTES = 8
_METADATA_KEY = "__metadata__"
_DATA_ALIGNMENT = 64

TYPES = {
    storage.name: storage
    for storage in (
        StorageType("F64", 8, "float64"),
        StorageType("F32", 4, "float32"),
        StorageType("F16", 2, "float16"),
        StorageType("BF16", 2, "bfloat16"),
        StorageType("F8_E4M3", 1, "float8_e4m3fn"),
        StorageType("F8_E5M2", 1, "float8_e5m2"),
        StorageType("F8_E4M3FNUZ", 1, "float8_e4m3fnuz"),
        StorageType("F8_E5M2FNUZ", 1, "float8_e5m2fnuz"),
        StorageType("F8_E8M0", 1, "float8_e8m0fnu"),
        StorageType("F6_E2M3", 3, block_values=4),
        StorageType("F6_E3M2", 3, block_values=4),
        StorageType("F4", 1, block_values=2),
        StorageType("C64", 8, "complex64"),
        StorageType("BOOL", 1, "bool"),
        *(StorageType(f"I{bits}", bits // 8, f"int{bits}") for bits in (8, 16, 32, 64)),
        *(StorageType(f"U{bits}", bits // 8, f"uint{bits}") for bits in (8, 16, 32, 64)),
    )
}


def parse_header(data: FileBytes) -> Header:
    """Read the header of a whole file, and check it against the file's size."""
    if len(data) < LENGTH_BYTES:
        raise cut_off(f"it has only {len(data)} bytes")
    length = int.from_bytes(data[:LENGTH_BYTES], "little")
    check_limit("bytes in the header", length, limits.MAX_HEADER_BYTES)
    data_start = LENGTH_BYTES + length
    if data_start > len(data):
        raise cut_off(f"its header ends at byte {data_start:,}, but it has {len(data):,} bytes")

    fields = json_text.parse_object(data[LENGTH_BYTES:data_start], "the header")
    metadata = _parse_metadata(fields.pop(_METADATA_KEY, None))
    check_limit("tensors", len(fields), limits.MAX_TENSORS)
    tensors = [_parse_tensor(name, field, data_start) for name, field in fields.items()]
    check_placement(tensors, len(data))
    _check_no_holes(tensors, data_start, len(data))
    return Header("safetensors", metadata, tensors)


def lay_out(metadata: Mapping[str, str], tensors: Sequence[TensorEntry]) -> Layout:
    """Tensors of one width lie in the order of the offsets that they come with."""
    check_limit("metadata keys", len(metadata), limits.MAX_METADATA_KEYS)
    check_limit("tensors", len(tensors), limits.MAX_TENSORS)
    # The format allows no padding between tensors, so the widest types go first: then each
    # starts at a multiple of its own item size.
    offsets, end = {}, 0
    for tensor in sorted(tensors, key=lambda tensor: (-_item_size(tensor.type), tensor.offset)):
        offsets[tensor.name] = end
        end += tensor.nbytes
    if _METADATA_KEY in offsets:
        raise FormatError(
            f"safetensors keeps the name {_METADATA_KEY} for itself. Rename the tensor"
        )
    header = format_header(metadata, (t._replace(offset=offsets[t.name]) for t in tensors))
    check_limit("bytes in the header", len(header) - LENGTH_BYTES, limits.MAX_HEADER_BYTES)
    placed = [tensor._replace(offset=len(header) + offsets[tensor.name]) for tensor in tensors]
    return Layout(header, placed, len(header) + end)


def is_text(text: str) -> bool:
    """Whether the safetensors library would read it back, as it won't a lone surrogate."""
    return re.search("[\ud800-\udfff]", text) is None


def _item_size(storage: StorageType) -> int:
    return storage.block_bytes if storage.dtype else 1


def format_header(metadata: Mapping[str, str], tensors: Iterable[TensorEntry]) -> bytes:
    """The bytes before the data, padded to align it. Offsets here count from the data's start."""
    fields: dict[str, object] = {_METADATA_KEY: metadata} if metadata else {}
    for tensor in tensors:
        fields[tensor.name] = {
            "dtype": tensor.type.name,
            "shape": tensor.shape,
            "data_offsets": (tensor.offset, tensor.offset + tensor.nbytes),
        }
    text = json.dumps(fields, separators=(",", ":"), ensure_ascii=False)
    # Only a lone surrogate fails to encode, and its Python escape is also its JSON escape.
    header = text.encode(errors="backslashreplace")
    header += b" " * (-(LENGTH_BYTES + len(header)) % _DATA_ALIGNMENT)
    return len(header).to_bytes(LENGTH_BYTES, "little") + header


def _parse_metadata(field: object) -> dict[str, str]:
    if field is None:
        return {}
    if not isinstance(field, dict):
        raise FormatError(f"{_METADATA_KEY} is not a JSON object")
    check_limit("metadata keys", len(field), limits.MAX_METADATA_KEYS)
    for key, value in field.items():
        if not isinstance(value, str):
            raise FormatError(f"the metadata value of {quoted(key)} is not a string")
    return field


def _is_list_of_counts(value: object) -> TypeGuard[list[int]]:
    return isinstance(value, list) and all(type(n) is int and 0 <= n < 2**64 for n in value)


def _parse_tensor(name: str, field: object, data_start: int) -> TensorEntry:
    if not isinstance(field, dict):
        raise FormatError(f"the entry of tensor {quoted(name)} is not a JSON object")
    type_name, shape, offsets = field.get("dtype"), field.get("shape"), field.get("data_offsets")
    if not isinstance(type_name, str):
        raise FormatError(f"tensor {quoted(name)} has no dtype name")
    if not _is_list_of_counts(shape):
        raise FormatError(f"the shape of tensor {quoted(name)} is not a list of sizes")
    if not _is_list_of_counts(offsets) or len(offsets) != 2 or offsets[0] > offsets[1]:
        raise FormatError(f"the data_offsets of tensor {quoted(name)} are not a start and an end")

    storage = TYPES.get(type_name) or StorageType(type_name)
    values = count_values(name, shape)
    nbytes = offsets[1] - offsets[0]
    if storage.is_known and values * storage.block_bytes != nbytes * storage.block_values:
        raise FormatError(
            f"the shape of tensor {quoted(name)} disagrees with its bytes: {shape} is "
            f"{values:,} {storage.name} values, but its offsets span {nbytes:,} bytes"
        )
    return TensorEntry(name, storage, tuple(shape), data_start + offsets[0], nbytes)


def _check_no_holes(tensors: list[TensorEntry], data_start: int, file_size: int) -> None:
    """The format forbids spare bytes; they mean a damaged header or a download resumed badly."""
    spans = [(t.offset, t.offset + t.nbytes) for t in in_file_order(tensors) if t.nbytes]
    covered = data_start
    for start, end in (*spans, (file_size, file_size)):
        if start > covered:
            raise FormatError(f"bytes {covered:,} to {start:,} belong to no tensor")
        covered = end
