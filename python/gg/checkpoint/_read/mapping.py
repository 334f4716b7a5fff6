"""`open`: a checkpoint as a mapping from names to tensors that lie in its mapped files."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from gg._quantized import BLOCK_FORMATS, Quantized
from gg.checkpoint._common.messages import StrPath, bad_file, printable, quoted
from gg.checkpoint._formats.header import Header, StorageType, TensorEntry
from gg.checkpoint._read.files import TensorFile, mapped, sized_tensors
from gg.checkpoint._read.folders import find_weights
from gg.checkpoint._read.shards import Weights, read_weights

Tensor = npt.NDArray[Any] | Quantized


def open(path: StrPath) -> "Checkpoint":
    """Map a checkpoint, and return a read-only mapping from tensor names to tensors.

    `path` is a safetensors file, a model folder, a shard index, or a GGUF file or any part of a
    split one. Only the headers are read. A tensor is a read-only NumPy array or a `gg.Quantized`,
    in NumPy's axis order, and stays valid after the checkpoint is closed. The mapping is also a
    context manager, and has `.metadata`. A bad file is a ValueError that names it and the cause.
    """
    return Checkpoint(load_weights(path))


def load_weights(path: StrPath) -> Weights:
    path = Path(path)
    return read_weights(find_weights(path) if path.is_dir() else path)


class Checkpoint(Mapping[str, Tensor]):
    """The tensors of a checkpoint by name, and its `metadata`. Made by `gg.checkpoint.open`."""

    # Mapping would compare every tensor, and fail on the arrays' truth values.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, weights: Weights) -> None:
        self._path = weights.path
        self._files: list[TensorFile] | None = [mapped(file) for file in weights.files]
        self._entries = {
            tensor.name: (file_number, tensor)
            for file_number, file in enumerate(weights.files)
            for tensor in sized_tensors(file)
        }
        self.metadata = weights.metadata

    def __getitem__(self, name: str) -> Tensor:
        return map_tensor(*self._find(name))

    def _find(self, name: str) -> tuple[TensorFile, TensorEntry]:
        file_number, entry = self._entries[name]
        files = self._files
        if files is None:
            raise bad_file(self._path, "the checkpoint is closed. Take tensors before closing it")
        return files[file_number], entry

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def close(self) -> None:
        """Let go of the files. Each is unmapped when the last tensor taken from it is freed."""
        self._files = None

    def __enter__(self) -> "Checkpoint":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed " if self._files is None else ""
        return f"<{state}checkpoint '{printable(self._path)}' of {len(self):,} tensors>"


def undecodable_bytes(
    tensors: Mapping[str, object], name: str
) -> tuple[TensorEntry, npt.NDArray[np.uint8]] | None:
    """A checkpoint's tensor as it is stored, if gg can copy it but has no array for its type."""
    if not isinstance(tensors, Checkpoint):
        return None
    file, entry = tensors._find(name)
    if is_readable(file.header, entry.type) or file.header.byte_order != "little":
        return None
    return entry, np.frombuffer(file.data, np.uint8, entry.nbytes, entry.offset)


def files_behind(tensors: Mapping[str, object]) -> list[Path]:
    return [file.path for file in tensors._files or ()] if isinstance(tensors, Checkpoint) else []


def is_readable(header: Header, storage: StorageType) -> bool:
    if storage.dtype is None:
        return storage.is_known and storage.name in BLOCK_FORMATS and header.byte_order == "little"
    # Only NumPy's own types can be viewed in the other byte order.
    return storage.dtype != "bfloat16" or header.byte_order == sys.byteorder


def map_tensor(file: TensorFile, entry: TensorEntry) -> Tensor:
    storage, byte_order = entry.type, file.header.byte_order
    if not is_readable(file.header, storage):
        where = " in a big-endian file" if byte_order == "big" else ""
        raise bad_file(
            file.path,
            f"tensor {quoted(entry.name)} has the type {quoted(storage.name)}, "
            f"which gg can't read{where}",
        )
    # The array holds this view, which holds the mapping open.
    data = memoryview(file.data)[entry.offset : entry.offset + entry.nbytes]
    return as_tensor(data, storage, entry.shape, byte_order)


def as_tensor(
    data: memoryview, storage: StorageType, shape: tuple[int, ...], byte_order: str
) -> Tensor:
    """A view of the bytes of a readable type."""
    if storage.dtype is None:
        byte_shape = (*shape[:-1], storage.bytes_of(shape[-1]))
        return Quantized(np.frombuffer(data, np.uint8).reshape(byte_shape), storage.name)
    dtype = numpy_dtype(storage.dtype)
    if byte_order != sys.byteorder and dtype.itemsize > 1:
        dtype = dtype.newbyteorder()
    return np.frombuffer(data, dtype).reshape(shape)


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes  # noqa: F401 - it teaches NumPy these names, but is slow to import
    return np.dtype(name)
