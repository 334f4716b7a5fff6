"""llama.cpp's importance matrices: the mean squared input of each column of each weight."""

import math
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gg.checkpoint._common import limits
from gg.checkpoint._common.messages import FormatError, blame, cut_off, quoted, some_of
from gg.checkpoint._formats import detect, gguf
from gg.checkpoint._formats.gguf_types import TYPES_BY_NAME
from gg.checkpoint._formats.header import FileBytes, Header, TensorEntry
from gg.checkpoint._models.mixes import Shapes, layer_of
from gg.checkpoint._read.files import TensorFile, read_tensor_file
from gg.checkpoint._sources.source import F32, Reader, Span, Stored

_SUMS, _COUNTS = ".in_sum2", ".counts"
NOTES = "quantize.imatrix."  # what the keys of its provenance start with
_MAKE_ONE = "Make one for this model with llama-imatrix"
_LONGEST_NAME = 1024
_PIECE_VALUES = 2**18


def parse_header(data: FileBytes) -> Header:
    """Either format, as a GGUF's header: a tensor of sums and one of counts for each weight."""
    if data[:4] == gguf.MAGIC:
        header = gguf.parse_header(data)
    else:
        try:
            header = _parse_legacy(data)
        except FormatError:
            detect.refuse_other_formats(data)
            raise
    if header.byte_order != "little":
        raise FormatError("it is big-endian, and gg reads only little-endian importance matrices")
    tensors = {tensor.name: tensor for tensor in header.tensors}
    weights = {name.rpartition(".")[0] for name in tensors if name.endswith((_SUMS, _COUNTS))}
    if not weights:
        raise FormatError(f"it is no importance matrix: it has no {_SUMS} tensor. {_MAKE_ONE}")
    for weight in sorted(weights):
        sums, counts = tensors.get(weight + _SUMS), tensors.get(weight + _COUNTS)
        if not sums or not counts:
            raise FormatError(f"{quoted(weight)} lacks its {_COUNTS if sums else _SUMS} tensor")
        is_whole = sums.size and counts.size and sums.size % counts.size == 0
        if not is_whole or sums.type != F32 or counts.type.name not in ("F32", "I32"):
            raise FormatError(f"the sums and counts of {quoted(weight)} don't fit together")
    return header


def _parse_legacy(data: FileBytes) -> Header:
    """A count of entries, each with a name, a count of calls and its sums; then a footer."""
    position = 0

    def skip(nbytes: int) -> int:
        nonlocal position
        start, position = position, position + nbytes
        if position > len(data):
            raise cut_off(f"an entry reaches byte {position:,}, but it has {len(data):,} bytes")
        return start

    def count(least: int, most: int = 2**31) -> int:
        value = int.from_bytes(data[skip(4) : position], "little", signed=True)
        if not least <= value <= most:
            raise FormatError(f"it is no importance matrix, in GGUF or the old format. {_MAKE_ONE}")
        return value

    def text(least: int, most: int) -> str:
        return data[skip(count(least, most)) : position].decode("utf-8", "surrogateescape")

    tensors: dict[str, TensorEntry] = {}
    for _ in range(count(1, limits.MAX_TENSORS // 2)):
        name = text(1, _LONGEST_NAME)
        if name + _SUMS in tensors:
            raise FormatError(f"{quoted(name)} appears twice")
        calls = TensorEntry(name + _COUNTS, TYPES_BY_NAME["I32"], (1,), skip(4), 4)
        values = count(1)
        sums = TensorEntry(name + _SUMS, F32, (values,), skip(4 * values), 4 * values)
        tensors |= {calls.name: calls, sums.name: sums}
    metadata: dict[str, Any] = {}
    if position < len(data):
        metadata["imatrix.chunk_count"] = count(0)
    if position < len(data):
        metadata["imatrix.datasets"] = [text(0, limits.MAX_HEADER_BYTES // 100)]
    return Header("gguf", metadata, list(tensors.values()))


class ColumnWeights(NamedTuple):
    """The importance of one tensor's columns, with a row for each of its matrices."""

    sums: Stored
    counts: Stored

    def read(self, reader: Reader, start: int, count: int) -> NDArray[np.float32]:
        """`count` weights of one matrix. Those of a matrix that never ran are all 1."""
        index = start // (self.sums.size // self.counts.size)
        calls = self.counts.read_bytes(reader, 4 * index, 4).view(_dtype(self.counts)).item()
        sums = self.sums.read_bytes(reader, 4 * start, 4 * count).view(np.float32)
        return sums / np.float32(calls) if calls >= 1 else np.ones(count, np.float32)

    def of_span(self, reader: Reader, span: Span, shape: tuple[int, ...]) -> NDArray[np.float32]:
        return self.read(reader, span.row // shape[-2] * shape[-1] + span.column, span.columns)


class Importance:
    """An importance matrix, checked against the tensors of a model."""

    def __init__(self, path: Path, shapes: Shapes, quantized: list[str]) -> None:
        file = read_tensor_file(path, parse_header)
        stored = {tensor.name: Stored(file, tensor) for tensor in file.header.tensors}
        names = [name.removesuffix(_SUMS) for name in stored if name.endswith(_SUMS)]
        entries = {n: ColumnWeights(stored[n + _SUMS], stored[n + _COUNTS]) for n in names}
        self.weights = {name: entries[name] for name in quantized if name in entries}
        self.metadata = _provenance(file, len(entries))
        with blame(path), Reader() as reader:
            _check_match(entries, shapes)
            for name, weights in self.weights.items():
                _check_values(name, weights, reader)

        # Embeddings are looked up, not multiplied, and llama-imatrix skips the output by default.
        missing = [name for name in quantized if name not in entries and layer_of(name) >= 0]
        surplus = [name for name in entries if name not in shapes]
        self.warnings = [
            f"{cause}: {some_of(names)}"
            for names, cause in (
                (missing, "the importance matrix has no entry for these, so they go without"),
                (surplus, "the importance matrix has entries that the model has no tensor for"),
            )
            if names
        ]


def _dtype(tensor: Stored) -> np.dtype[Any]:
    return np.dtype(tensor.type.dtype)


def _check_match(entries: Mapping[str, ColumnWeights], shapes: Shapes) -> None:
    def mismatch(detail: str) -> FormatError:
        return FormatError(f"it is the importance matrix of another model: {detail}. {_MAKE_ONE}")

    if not any(name in shapes for name in entries):
        raise mismatch(f"this one has none of its tensors, such as {quoted(min(entries))}")
    last_layer = max(map(layer_of, shapes))
    for name, (sums, counts) in entries.items():
        if layer_of(name) > last_layer:
            raise mismatch(f"it has {quoted(name)}, and this one's last layer is {last_layer}")
        if name in shapes:
            *matrices, _, columns = (1, 1, *shapes[name])
            needed = math.prod(matrices) * columns
            if sums.size != needed or counts.size not in (1, math.prod(matrices)):
                raise mismatch(f"it has {sums.size:,} weights for {quoted(name)}, not {needed:,}")


def _check_values(name: str, weights: ColumnWeights, reader: Reader) -> None:
    for tensor in weights:
        for span in tensor.spans(_PIECE_VALUES):
            values = tensor.read(reader, span).view(_dtype(tensor))
            bad = values[~(np.isfinite(values) & (values >= 0))]
            if bad.size:
                raise FormatError(
                    f"the entry of {quoted(name)} holds {bad[0]:g}, but an importance is finite "
                    f"and not negative. {_MAKE_ONE}"
                )


def _provenance(file: TensorFile, entries: int) -> dict[str, Any]:
    """What llama-quantize notes of its importance matrix."""
    notes: dict[str, Any] = {"file": file.path.name, "entries_count": entries}
    datasets = file.header.metadata.get("imatrix.datasets")
    if isinstance(datasets, list) and datasets and isinstance(datasets[0], str):
        notes["dataset"] = datasets[0]
    if isinstance(chunks := file.header.metadata.get("imatrix.chunk_count"), int):
        notes["chunks_count"] = int(chunks)
    return without_paths({NOTES + key: value for key, value in notes.items()})


def without_paths(notes: Mapping[str, Any]) -> dict[str, Any]:
    """llama.cpp's tools note whole paths, which would publish a user's name and folders."""
    return {
        key: PureWindowsPath(value).name if isinstance(value, str) else value
        for key, value in notes.items()
    }
