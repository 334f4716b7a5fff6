"""One GGUF file, or the numbered parts that llama.cpp loads as one model."""

from collections.abc import Mapping, Sequence
from typing import Any

from gg.checkpoint._common import limits
from gg.checkpoint._common.messages import check_limit, counted
from gg.checkpoint._formats import gguf, gguf_writer
from gg.checkpoint._formats.gguf_values import Int32, UInt16
from gg.checkpoint._formats.header import Layout, TensorEntry

_ALIGNMENT = "general.alignment"


def lay_out_parts(
    metadata: Mapping[str, Any],
    tensors: Sequence[TensorEntry],
    most_bytes: int | None,
    warnings: list[str],
) -> list[Layout]:
    """The tensors stay in their order, and only the first part has the model's metadata."""
    whole = gguf_writer.lay_out(metadata, tensors)
    if most_bytes is None or whole.nbytes <= most_bytes:
        return [whole]

    def keys(number: int, count: int) -> dict[str, Any]:
        own = {key: metadata[key] for key in [_ALIGNMENT] if key in metadata}
        numbers = UInt16(number), UInt16(count), Int32(len(tensors))
        return {
            **(own if number else metadata),
            **dict(zip(gguf_writer.SPLIT_KEYS, numbers, strict=True)),
        }

    first, later = (len(gguf_writer.lay_out(keys(number, 0), []).header) for number in (0, 1))
    alignment = int(metadata.get(_ALIGNMENT, gguf.DEFAULT_ALIGNMENT))
    groups = _grouped(tensors, most_bytes, first, later, alignment)
    check_limit("parts for this split_size", len(groups), limits.MAX_SHARDS)
    parts = [gguf_writer.lay_out(keys(n, len(groups)), group) for n, group in enumerate(groups)]
    if too_large := [part.nbytes for part in parts if part.nbytes > most_bytes]:
        warnings.append(
            f"{counted(len(too_large), 'part')} over the split size, with up to "
            f"{max(too_large):,} bytes, since neither a tensor nor the metadata can be divided"
        )
    return parts if len(parts) > 1 else [whole]


def _grouped(
    tensors: Sequence[TensorEntry], most_bytes: int, first: int, later: int, alignment: int
) -> list[list[TensorEntry]]:
    """`first` and `later` are the sizes of the parts' headers, without their tensors."""

    def padded(nbytes: int) -> int:
        return nbytes + -nbytes % alignment

    empty = len(gguf_writer.lay_out({}, []).header)
    groups: list[list[TensorEntry]] = [[]]
    header, data = first, 0
    for tensor in tensors:
        entry = len(gguf_writer.lay_out({}, [tensor]).header) - empty
        if padded(header + entry) + data + padded(tensor.nbytes) > most_bytes:
            groups.append([])
            header, data = later, 0
        groups[-1].append(tensor)
        header, data = header + entry, data + padded(tensor.nbytes)
    return groups
