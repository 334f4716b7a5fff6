"""Checkpoints of several files: safetensors shards with their index, and split GGUF."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

from gg.checkpoint import _limits
from gg.checkpoint._files import TensorFile, read_json_file, read_tensor_file
from gg.checkpoint._messages import FormatError, bad_file, blame, check_limit, quoted

NUMBERED_NAME = re.compile(r"(?P<stem>.*)-(?P<number>\d{5})-of-(?P<count>\d{5})(?P<suffix>\.\w+)")


class Weights(NamedTuple):
    """All the files of one checkpoint."""

    path: Path  # of the index, or else of the first file
    files: list[TensorFile]
    shard_index: dict[str, Any] | None = None


def read_weights(path: Path) -> Weights:
    """Read a file of tensors or a shard index, and every file that belongs with it."""
    if path.suffix.lower() == ".json":
        index = read_json_file(path, "the shard index")
        with blame(path):
            return Weights(path, _read_shards(path.parent, index), index)
    file = read_tensor_file(path)
    if file.header.format != "gguf":
        return Weights(path, [file])
    with blame(path):
        parts = _read_parts(file)
    return Weights(parts[0].path, parts)


def _read_shards(folder: Path, index: Mapping[str, Any]) -> list[TensorFile]:
    weight_map = index.get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise FormatError("it is not a shard index: it has no weight_map that lists tensors")
    if not isinstance(index.get("metadata") or {}, dict):
        raise FormatError("the metadata of the shard index is not a JSON object")
    check_limit("tensors", len(weight_map), _limits.MAX_TENSORS)
    names_by_shard: dict[str, list[str]] = {}
    for name, shard in weight_map.items():
        if not isinstance(shard, str):
            raise FormatError(f"the shard of tensor {quoted(name)} is not a file name")
        names_by_shard.setdefault(shard, []).append(name)
    check_limit("shards", len(names_by_shard), _limits.MAX_SHARDS)

    paths = {shard: _shard_path(folder, shard) for shard in names_by_shard}
    files = _read_all(folder, sorted(set(paths.values())), "safetensors")
    stored = {file.path: {tensor.name for tensor in file.header.tensors} for file in files}
    for shard, names in names_by_shard.items():
        if absent := set(names) - stored[paths[shard]]:
            raise FormatError(f"tensor {quoted(min(absent))} is not in its shard, {quoted(shard)}")
    return files


def _shard_path(folder: Path, shard: str) -> Path:
    # Windows' rules are the wider ones: both separators, and drive letters.
    as_windows = PureWindowsPath(shard)
    if as_windows.anchor or ".." in as_windows.parts:
        raise FormatError(
            f"the shard name {quoted(shard)} is absolute or holds '..'; "
            "a shard must lie in the folder of its index"
        )
    return folder / PurePosixPath(shard)


def _read_parts(opened: TensorFile) -> list[TensorFile]:
    count = opened.header.metadata.get("split.count", 0)
    if type(count) is not int or count < 0:
        raise FormatError("split.count is not a count")
    if count <= 1:
        return [opened]
    check_limit("shards", count, _limits.MAX_SHARDS)
    name = NUMBERED_NAME.fullmatch(opened.path.name)
    if not name or int(name["count"]) != count or not 1 <= int(name["number"]) <= count:
        raise FormatError(
            f"it is one of {count} parts, but the others can't be found from its name. "
            f"Name them NAME-00001-of-{count:05}.gguf and so on"
        )

    folder = opened.path.parent
    paths = [
        folder / f"{name['stem']}-{number:05}-of-{count:05}{name['suffix']}"
        for number in range(1, count + 1)
    ]
    parts = _read_all(folder, paths, "gguf", opened)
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
    """Read files that are all of one format and share no tensor name."""
    files = []
    homes: dict[str, str] = {}
    for path in paths:
        shard = str(path.relative_to(folder))
        if not os.path.exists(path):  # unlike Path.exists, it takes any impossible name
            raise FormatError(f"the shard {quoted(shard)} is missing. Download or copy it too")
        file = opened if opened and path == opened.path else read_tensor_file(path)
        if file.header.format != format:
            raise FormatError(f"the shard {quoted(shard)} is {file.header.format}, not {format}")
        for tensor in file.header.tensors:
            if homes.setdefault(tensor.name, shard) != shard:
                raise FormatError(
                    f"tensor {quoted(tensor.name)} is in both {quoted(homes[tensor.name])} "
                    f"and {quoted(shard)}"
                )
        check_limit("tensors", len(homes), _limits.MAX_TENSORS)
        files.append(file)
    return files
