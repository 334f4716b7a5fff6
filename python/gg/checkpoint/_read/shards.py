"""Checkpoints of several files: safetensors shards with their index, and split GGUF."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

from gg.checkpoint._common import limits
from gg.checkpoint._common.messages import (
    FormatError,
    bad_file,
    blame,
    check_limit,
    counted,
    quoted,
    some_of,
)
from gg.checkpoint._formats.gguf_values import is_integer
from gg.checkpoint._read.files import TensorFile, read_json_file, read_tensor_file

NUMBERED_NAME = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})(?P<suffix>\.\w+)")


class Weights(NamedTuple):
    """All the files of one checkpoint."""

    path: Path  # of the index, or else of the first file
    files: list[TensorFile]
    shard_index: dict[str, Any] | None = None
    warnings: tuple[str, ...] = ()

    @property
    def metadata(self) -> dict[str, Any]:
        """That of all the files. Where they disagree, the first one wins."""
        merged: dict[str, Any] = {}
        for file in self.files:
            for key, value in file.header.metadata.items():
                merged.setdefault(key, value)
        return merged


def read_weights(path: Path) -> Weights:
    """Read a file of tensors or a shard index, and every file that belongs with it."""
    if path.suffix.lower() == ".json":
        index = read_json_file(path, "the shard index")
        with blame(path):
            return _read_shards(path, index)
    file = read_tensor_file(path)
    if file.header.format != "gguf":
        return Weights(path, [file])
    with blame(path):
        parts = _read_parts(file)
    return Weights(parts[0].path, parts)


def part_paths(folder: Path, stem: str, count: int, suffix: str) -> list[Path]:
    return [folder / f"{stem}-{number:05}-of-{count:05}{suffix}" for number in range(1, count + 1)]


def unsplit_name(name: str) -> str:
    """What a part's whole model would be called. Any other name stays as it is."""
    match = NUMBERED_NAME.fullmatch(name)
    return match["stem"] + match["suffix"] if match else name


def other_parts(path: Path) -> list[Path]:
    """The files beside a part whose names say that they belong with it."""
    if not (name := NUMBERED_NAME.fullmatch(path.name)):
        return []
    parts = part_paths(path.parent, name["stem"], int(name["count"]), name["suffix"])
    return [part for part in parts if part != path and part.is_file()]


def path_within(folder: Path, name: str, what: str, source: str) -> Path:
    """The file that `name` stands for. Errors say that it is a `what` from a `source`."""
    # Windows' rules are the wider ones: both separators, and drive letters.
    as_windows = PureWindowsPath(name)
    if as_windows.anchor or ".." in as_windows.parts:
        raise FormatError(
            f"the {what} name {quoted(name)} is absolute or holds '..'; "
            f"the file must lie in the folder of its {source}"
        )
    return folder / PurePosixPath(name)


def _read_shards(path: Path, index: dict[str, Any]) -> Weights:
    folder, weight_map = path.parent, index.get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise FormatError("it is not a shard index: it has no weight_map that lists tensors")
    if not isinstance(index.get("metadata") or {}, dict):
        raise FormatError("the metadata of the shard index is not a JSON object")
    check_limit("tensors", len(weight_map), limits.MAX_TENSORS)
    names_by_shard: dict[str, list[str]] = {}
    for name, shard in weight_map.items():
        if not isinstance(shard, str):
            raise FormatError(f"the shard of tensor {quoted(name)} is not a file name")
        names_by_shard.setdefault(shard, []).append(name)
    check_limit("shards", len(names_by_shard), limits.MAX_SHARDS)

    paths = {shard: path_within(folder, shard, "shard", "index") for shard in names_by_shard}
    files = _read_all(folder, sorted(set(paths.values())), "safetensors")
    stored = {file.path: {tensor.name for tensor in file.header.tensors} for file in files}
    for shard, names in names_by_shard.items():
        if absent := set(names) - stored[paths[shard]]:
            raise FormatError(f"tensor {quoted(min(absent))} is not in its shard, {quoted(shard)}")

    homes = {name: paths[shard] for name, shard in weight_map.items()}
    files, spare = _without_spare_copies(files, homes)
    _check_distinct(folder, files)
    unlisted = [t.name for file in files for t in file.header.tensors if t.name not in homes]
    warnings = tuple(
        f"{counted(len(names), 'tensor')} {fate.format(quoted(path.name))}: {some_of(names)}"
        for names, fate in (
            (spare, "in several shards, and taken from the one that {} names"),
            (unlisted, "in the shards but not in {}, and kept"),
        )
        if names
    )
    return Weights(path, files, index, warnings)


def _without_spare_copies(
    files: list[TensorFile], homes: Mapping[str, Path]
) -> tuple[list[TensorFile], list[str]]:
    """Drop the tensors whose home is another file, and name them."""
    trimmed, spare = [], set()
    for file in files:
        elsewhere = {
            t.name for t in file.header.tensors if homes.get(t.name, file.path) != file.path
        }
        tensors = [tensor for tensor in file.header.tensors if tensor.name not in elsewhere]
        trimmed.append(file._replace(header=file.header._replace(tensors=tensors)))
        spare |= elsewhere
    return trimmed, sorted(spare)


def _read_parts(opened: TensorFile) -> list[TensorFile]:
    count = opened.header.metadata.get("split.count", 0)
    if not is_integer(count) or count < 0:
        raise FormatError("split.count is not a count")
    if count <= 1:
        return [opened]
    check_limit("shards", count, limits.MAX_SHARDS)
    name = NUMBERED_NAME.fullmatch(opened.path.name)
    if not name or int(name["count"]) != count or not 1 <= int(name["number"]) <= count:
        raise FormatError(
            f"it is one of {count} parts, but the others can't be found from its name. "
            f"Name them NAME-00001-of-{count:05}.gguf and so on"
        )

    folder = opened.path.parent
    paths = part_paths(folder, name["stem"], count, name["suffix"])
    parts = _read_all(folder, paths, "gguf", opened)
    _check_distinct(folder, parts)
    for number, part in enumerate(parts):
        metadata = part.header.metadata
        if (metadata.get("split.no"), metadata.get("split.count")) != (number, count):
            raise bad_file(part.path, f"its metadata says it is not part {number + 1} of {count}")
    total = sum(len(part.header.tensors) for part in parts)
    if parts[0].header.metadata.get("split.tensors.count", total) != total:
        raise FormatError(f"the parts hold {total:,} tensors, which is not split.tensors.count")
    return parts


def _read_all(
    folder: Path, paths: Iterable[Path], format: str, opened: TensorFile | None = None
) -> list[TensorFile]:
    """Read files that are all of one format."""
    files, tensor_count = [], 0
    for path in paths:
        shard = str(path.relative_to(folder))
        if not os.path.exists(path):  # unlike Path.exists, it takes any impossible name
            raise FormatError(f"the shard {quoted(shard)} is missing. Download or copy it too")
        file = opened if opened and path == opened.path else read_tensor_file(path)
        if file.header.format != format:
            raise FormatError(f"the shard {quoted(shard)} is {file.header.format}, not {format}")
        tensor_count += len(file.header.tensors)
        check_limit("tensors", tensor_count, limits.MAX_TENSORS)
        files.append(file)
    return files


def _check_distinct(folder: Path, files: list[TensorFile]) -> None:
    homes: dict[str, str] = {}
    for file in files:
        shard = str(file.path.relative_to(folder))
        for tensor in file.header.tensors:
            if homes.setdefault(tensor.name, shard) != shard:
                raise FormatError(
                    f"tensor {quoted(tensor.name)} is in both {quoted(homes[tensor.name])} "
                    f"and {quoted(shard)}"
                )
