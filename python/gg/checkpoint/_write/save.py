"""`save`: arrays to a safetensors or GGUF file."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gg._dlpack import from_dlpack, plain_view
from gg._quantized import Quantized
from gg.checkpoint._common.messages import FormatError, StrPath, blame, printable, quoted
from gg.checkpoint._formats import gguf_writer, safetensors
from gg.checkpoint._formats.gguf_types import TYPES_BY_NAME
from gg.checkpoint._formats.header import Layout, TensorEntry, count_values
from gg.checkpoint._read.shards import NUMBERED_NAME
from gg.checkpoint._write.destination import check_file_name, real_place
from gg.checkpoint._write.output import is_gguf, new_result, write_tensor_file

_PIECE_BYTES = 2**20
_TYPES_BY_DTYPE = {storage.dtype: storage for storage in safetensors.TYPES.values()}


def save(
    path: StrPath,
    tensors: Mapping[str, Any],
    metadata: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write tensors to a file whose suffix is .safetensors or .gguf.

    A tensor is a NumPy array, a DLPack tensor or, for GGUF, a `gg.Quantized`, in any layout. Its
    values are written as they are, a piece at a time. `metadata` holds strings for safetensors.
    For GGUF it may also hold numbers and lists, and a value from `open` keeps its exact type.
    The file appears whole or not at all, and is replaced only with `overwrite`.
    """
    destination = real_place(path)
    to_gguf = is_gguf(destination)
    if not to_gguf and not destination.name.lower().endswith(".safetensors"):
        raise ValueError(
            f"save: path is {quoted(str(path))}; expected the suffix .safetensors or .gguf, "
            "which decides the format"
        )
    check_file_name(path, f"model{destination.suffix}", "result")
    metadata = {} if metadata is None else metadata
    _check_names("tensors", tensors)
    _check_names("metadata", metadata)
    with blame(path):
        # Each tensor is asked for again when its turn comes: a mapping may load them on demand.
        entries = [_entry(name, tensors[name])[0] for name in tensors]
        if to_gguf:
            layout = _gguf_layout(destination, metadata, entries)
        else:
            layout = _safetensors_layout(metadata, entries)

    def write_tensor(index: int, output: BinaryIO) -> None:
        name = entries[index].name
        entry, array = _entry(name, tensors[name])
        if entry != entries[index]:
            raise ValueError(f"save: tensor {quoted(name)} changed its type or shape meanwhile")
        for piece in _pieces(array):
            output.write(piece.data)

    leftovers: list[str] = []
    with new_result(
        destination, layout.nbytes, overwrite=overwrite, warn=leftovers.append
    ) as result:
        write_tensor_file(result, layout, write_tensor)
    for leftover in leftovers:
        warnings.warn(leftover, stacklevel=2)


def _check_names(argument: str, mapping: object) -> None:
    if not isinstance(mapping, Mapping):
        kind = type(mapping).__name__
        raise TypeError(f"save: {argument} is a {kind}; expected a mapping, such as a dict")
    for name in mapping:
        if not isinstance(name, str):
            raise TypeError(f"save: {argument} has the key {printable(repr(name))}; expected a str")


def _entry(name: str, tensor: object) -> tuple[TensorEntry, NDArray[Any]]:
    """What a header says of a tensor, and the array that has its bytes."""
    if isinstance(tensor, Quantized):
        storage = TYPES_BY_NAME[tensor.format]
        return TensorEntry(name, storage, tensor.shape, 0, tensor.nbytes), tensor.data
    label = f"save: tensor {quoted(name)}"
    array = _as_array(tensor, label)
    if array.dtype.name not in _TYPES_BY_DTYPE:
        advice = "view" if array.dtype.kind == "V" and not array.dtype.names else "astype"
        raise TypeError(
            f"{label} is {array.dtype}, which model files have no type for. Change it with {advice}"
        )
    count_values(name, array.shape)
    return TensorEntry(name, _TYPES_BY_DTYPE[array.dtype.name], array.shape, 0, array.nbytes), array


def _as_array(tensor: object, label: str) -> NDArray[Any]:
    if isinstance(tensor, np.ndarray):
        return plain_view(tensor, label)
    if isinstance(tensor, np.generic):
        return np.asarray(tensor)
    if hasattr(tensor, "__dlpack__"):
        try:
            return from_dlpack(tensor)
        except TypeError as error:
            raise TypeError(label + str(error).removeprefix("from_dlpack: tensor")) from None
    raise TypeError(
        f"{label} is a {type(tensor).__name__}; expected an array, a DLPack tensor or a "
        "gg.Quantized. Convert it with np.asarray"
    )


def _pieces(array: NDArray[Any]) -> Iterator[NDArray[np.uint8]]:
    """The array's little-endian bytes in C order. Only a piece at a time is ever copied."""
    if array.nbytes <= _PIECE_BYTES:
        dense = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
        yield dense.reshape(-1).view(np.uint8)
    elif len(array) == 1:
        yield from _pieces(array[0])
    else:
        step = max(1, _PIECE_BYTES * len(array) // array.nbytes)
        for start in range(0, len(array), step):
            yield from _pieces(array[start : start + step])


def _gguf_layout(path: Path, metadata: Mapping[str, Any], entries: list[TensorEntry]) -> Layout:
    for entry in entries:
        gguf_writer.check_loadable(entry.name, entry.shape)
    # The metadata of a split model would send a reader looking for the other parts.
    if not NUMBERED_NAME.fullmatch(path.name) or metadata.get("split.tensors.count") == len(
        entries
    ):
        parts = metadata.get("split.count")
        if isinstance(parts, (int, np.integer)) and parts > 1:
            metadata = {k: v for k, v in metadata.items() if k not in gguf_writer.SPLIT_KEYS}
    try:
        return gguf_writer.lay_out(metadata, entries)
    except TypeError as error:
        raise TypeError(f"save: {error}") from None


def _safetensors_layout(metadata: Mapping[str, Any], entries: list[TensorEntry]) -> Layout:
    for entry in entries:
        if entry.type.dtype is None:
            raise TypeError(
                f"save: tensor {quoted(entry.name)} is {entry.type.name}, which safetensors can't "
                'hold. Write a .gguf file, or decode it with gg.cpu.cast(q, "float32")'
            )
    for key, value in metadata.items():
        if not isinstance(value, str):
            raise TypeError(
                f"save: metadata {quoted(key)} is a {type(value).__name__}, but safetensors holds "
                "only strings. Convert it with str or json.dumps"
            )
    for text in (*(entry.name for entry in entries), *metadata, *metadata.values()):
        if not safetensors.is_text(text):
            raise FormatError(f"{quoted(text)} holds a lone surrogate, which UTF-8 can't")
    return safetensors.lay_out(dict(metadata), entries)
