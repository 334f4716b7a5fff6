"""`save`: arrays to a safetensors or GGUF file."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

import gg
from gg._dlpack import from_dlpack, plain_view
from gg._quantized import BLOCK_FORMATS, Quantized
from gg.checkpoint._common.messages import FormatError, StrPath, blame, printable, quoted
from gg.checkpoint._formats import gguf_writer, safetensors
from gg.checkpoint._formats.gguf_keys import ARCHITECTURE, typed_value
from gg.checkpoint._formats.gguf_types import TYPES_BY_NAME, type_number
from gg.checkpoint._formats.header import Layout, TensorEntry, count_values
from gg.checkpoint._read.files import read_tensor_file
from gg.checkpoint._read.mapping import files_behind, undecodable_bytes
from gg.checkpoint._read.shards import NUMBERED_NAME, other_parts
from gg.checkpoint._write.destination import (
    Destination,
    check_file_name,
    is_gguf,
    real_place,
    would_break_set,
)
from gg.checkpoint._write.output import new_results, write_tensor_file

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
    A number for a key that llama.cpp reads takes the type that it needs. If `tensors` is what
    `open` returned, those of types that gg can't decode are copied.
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
        entries = [_entry(tensors, name)[0] for name in tensors]
        if to_gguf:
            metadata = _gguf_metadata(destination, metadata, entries)
            layout = _gguf_layout(metadata, entries)
        else:
            layout = _safetensors_layout(metadata, entries)
    if overwrite:
        _check_fits_other_parts(destination, metadata, entries)

    def write_tensor(index: int, output: BinaryIO) -> None:
        name = entries[index].name
        entry, array = _entry(tensors, name)
        if entry != entries[index]:
            raise ValueError(f"save: tensor {quoted(name)} changed its type or shape meanwhile")
        for piece in _pieces(array):
            output.write(piece.data)

    notes: list[str] = []
    target = Destination([destination], overwrite, sources=files_behind(tensors), is_part=True)
    with new_results(target, layout.nbytes, notes.append) as (result,):
        write_tensor_file(result, layout, write_tensor)
    for note in notes:
        warnings.warn(note, stacklevel=2)


def _check_fits_other_parts(
    path: Path, metadata: Mapping[str, Any], entries: list[TensorEntry]
) -> None:
    """Refuse to replace one part of a model with a file that breaks the set."""
    others = other_parts(path) if path.exists() else []
    names, count = {entry.name for entry in entries}, len(entries)
    for other in others:
        try:
            header = read_tensor_file(other).header
        except ValueError:
            return  # it is broken already, and perhaps being mended
        count += len(header.tensors)
        if header.metadata.get("split.count") != metadata.get("split.count") or any(
            tensor.name in names for tensor in header.tensors
        ):
            raise would_break_set(path, others)
    if others and (name := NUMBERED_NAME.fullmatch(path.name)) and "split.count" in metadata:
        is_whole = len(others) + 1 == int(name["count"])
        if metadata.get("split.no") != int(name["number"]) - 1 or (
            is_whole and metadata.get("split.tensors.count", count) != count
        ):
            raise would_break_set(path, others)


def _check_names(argument: str, mapping: object) -> None:
    if not isinstance(mapping, Mapping):
        kind = type(mapping).__name__
        raise TypeError(f"save: {argument} is a {kind}; expected a mapping, such as a dict")
    for name in mapping:
        if not isinstance(name, str):
            raise TypeError(f"save: {argument} has the key {printable(repr(name))}; expected a str")


def _entry(tensors: Mapping[str, Any], name: str) -> tuple[TensorEntry, NDArray[Any]]:
    """What a header says of a tensor, and the array that has its bytes."""
    if stored := undecodable_bytes(tensors, name):
        return stored[0]._replace(offset=0), stored[1]
    tensor = tensors[name]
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
    if isinstance(tensor, gg.cpu.Packed):
        raise TypeError(f"{label} is a Packed, whose layout no file holds. Save its unpack()")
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


def _gguf_metadata(
    path: Path, metadata: Mapping[str, Any], entries: list[TensorEntry]
) -> dict[str, Any]:
    architecture = metadata.get(ARCHITECTURE)
    result = {key: typed_value(key, value, architecture) for key, value in metadata.items()}
    # The metadata of a split model would send a reader looking for the other parts.
    is_whole = result.get("split.tensors.count") == len(entries) and not result.get("split.no")
    parts = result.get("split.count")
    is_part = NUMBERED_NAME.fullmatch(path.name) and not is_whole
    if isinstance(parts, int) and parts > 1 and not is_part:
        return {key: value for key, value in result.items() if key not in gguf_writer.SPLIT_KEYS}
    return result


def _gguf_layout(metadata: Mapping[str, Any], entries: list[TensorEntry]) -> Layout:
    for entry in entries:
        gguf_writer.check_loadable(entry.name, entry.shape)
    try:
        return gguf_writer.lay_out(metadata, entries)
    except TypeError as error:
        raise TypeError(f"save: {error}") from None


def _safetensors_layout(metadata: Mapping[str, Any], entries: list[TensorEntry]) -> Layout:
    for entry in entries:
        if entry.type.dtype is None and type_number(entry.type) is not None:
            decode = ', or decode it with gg.cpu.cast(q, "float32")'
            raise TypeError(
                f"save: tensor {quoted(entry.name)} is {entry.type.name}, which safetensors can't "
                f"hold. Write a .gguf file{decode * (entry.type.name in BLOCK_FORMATS)}"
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
