"""What a checkpoint holds, as plain data that is also the JSON of `gg inspect`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypedDict

from gg.checkpoint._common.messages import StrPath
from gg.checkpoint._read.files import TensorFile, TensorReader
from gg.checkpoint._read.mapping import is_readable, load_weights

if TYPE_CHECKING:
    from gg.checkpoint._survey.stats import Stats


class TensorFacts(TypedDict):
    name: str
    type: str
    shape: list[int]
    bytes: int | None  # None for a GGUF type that we have never heard of
    file: str
    stats: "Stats | None"


class Listing(TypedDict):
    format: str
    files: list[str]
    values: int
    bytes: int | None
    metadata: dict[str, Any]
    tensors: list[TensorFacts]
    warnings: list[str]


def make_listing(path: StrPath, *, with_stats: bool) -> Listing:
    weights = load_weights(path)
    labels = [file.path.relative_to(weights.path.parent).as_posix() for file in weights.files]
    tensors = [
        TensorFacts(
            name=entry.name,
            type=entry.type.name,
            shape=list(entry.shape),
            bytes=entry.nbytes if file.header.knows_size(entry) else None,
            file=label,
            stats=stats,
        )
        for file, label in zip(weights.files, labels, strict=True)
        for entry, stats in zip(file.header.tensors, _stats(file, with_stats), strict=True)
    ]
    sizes = [tensor["bytes"] for tensor in tensors]
    return Listing(
        format=weights.files[0].header.format,
        files=labels,
        values=sum(entry.size for file in weights.files for entry in file.header.tensors),
        bytes=None if None in sizes else sum(filter(None, sizes)),
        metadata=weights.metadata,
        tensors=tensors,
        warnings=list(weights.warnings),
    )


def _stats(file: TensorFile, wanted: bool) -> Iterator["Stats | None"]:
    if not wanted:
        yield from (None for _ in file.header.tensors)
        return
    from gg.checkpoint._survey.stats import tensor_stats  # it loads the backend

    with TensorReader(file) as reader:
        for entry in file.header.tensors:
            is_real = is_readable(file.header, entry.type) and entry.type.dtype != "complex64"
            yield tensor_stats(reader, entry) if is_real else None
