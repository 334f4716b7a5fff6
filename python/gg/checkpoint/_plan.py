"""Decide every file and byte of a conversion's result, before anything is written."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from gg.checkpoint import _config, _json, _safetensors
from gg.checkpoint._files import TensorFile
from gg.checkpoint._folders import find_weights, is_weight_file, safetensors_candidates
from gg.checkpoint._header import StorageType, TensorEntry, in_file_order
from gg.checkpoint._messages import bad_file
from gg.checkpoint._quantization import refuse_quantized_tensors
from gg.checkpoint._shards import Weights, read_weights

_CAST_TYPES = ("F64", "F32", "F16", "BF16")
# Three times the largest tokenizers. Anything larger is weights or data under some other name.
_MAX_SIDE_FILE_BYTES = 100 * 2**20
_PIPELINE_INDEX = "model_index.json"  # diffusers: the weights are all in subfolders


class TensorMove(NamedTuple):
    source: TensorEntry
    target: TensorEntry


class TensorFilePlan(NamedTuple):
    source: TensorFile
    header: bytes
    moves: list[TensorMove]  # in the order of the new file

    @property
    def data_bytes(self) -> int:
        return sum(move.target.nbytes for move in self.moves)


class Plan:
    """What to write. Paths are relative to the destination, which for a lone file is "."."""

    def __init__(self, source: Path, target: StorageType, keep: Sequence[str]) -> None:
        self.tensor_files: dict[Path, TensorFilePlan] = {}
        self.rewritten: dict[Path, bytes] = {}
        self.copied: list[Path] = []
        self.left_out: list[Path] = []
        self.unmatched_keep = list(keep)
        self._target = target
        self._keep = keep

        weights = None
        if not source.is_dir():
            weights = read_weights(source)
        elif not (source / _PIPELINE_INDEX).is_file():
            weights = read_weights(find_weights(source))
        self.is_folder = source.is_dir() or (
            weights is not None and weights.shard_index is not None
        )
        # An index stands for its folder.
        self.root = source.parent if self.is_folder and not source.is_dir() else source
        if self.is_folder:
            self._add_folder(self.root, weights, frozenset())
        elif weights:
            self._add_weights(weights)
        if not self.tensor_files:
            raise bad_file(source, "it holds no safetensors file")

    @property
    def sources(self) -> list[Path]:
        return [self.root / path for path in (*self.tensor_files, *self.rewritten, *self.copied)]

    @property
    def moves(self) -> list[TensorMove]:
        return [move for file in self.tensor_files.values() for move in file.moves]

    def _add_folder(self, folder: Path, weights: Weights | None, above: frozenset[str]) -> None:
        above |= {os.path.realpath(folder)}
        if weights:
            self._add_weights(weights)
        for name in sorted(os.listdir(folder)):
            path = folder / name
            place = path.relative_to(self.root)
            if place in self.tensor_files or place in self.rewritten:
                continue
            if path.is_dir():
                self._add_subfolder(path, above)
            elif weights and name == _config.NAME:
                config = _config.converted_config(path, str(self._target.dtype))
                self.rewritten[place] = _json.format_object(config)
            elif _is_side_file(path):
                self.copied.append(place)
            else:
                self.left_out.append(place)

    def _add_subfolder(self, folder: Path, above: frozenset[str]) -> None:
        place = folder.relative_to(self.root)
        # A link to a folder above would bring in the model again, and all its neighbours.
        leads_up = any(Path(path).is_relative_to(os.path.realpath(folder)) for path in above)
        if folder.name.startswith(".") or leads_up:
            self.left_out.append(place)
            return
        candidates = safetensors_candidates(sorted(os.listdir(folder)))
        if any(place in path.parents for path in self.tensor_files):  # an index put shards here
            self._add_folder(folder, None, above)
        elif len(candidates) == 1:
            self._add_folder(folder, read_weights(folder / candidates[0]), above)
        elif candidates or _is_another_export(folder):
            self.left_out.append(place)
        else:
            self._add_folder(folder, None, above)

    def _add_weights(self, weights: Weights) -> None:
        if weights.files[0].header.format != "safetensors":
            raise bad_file(
                weights.path,
                "it is a GGUF file, and only safetensors checkpoints can be converted. "
                "llama-quantize changes the types of a GGUF",
            )
        refuse_quantized_tensors(weights)
        plans = [self._plan_tensor_file(file) for file in weights.files]
        self.tensor_files |= {plan.source.path.relative_to(self.root): plan for plan in plans}
        if weights.shard_index is not None:
            total = {"total_size": sum(plan.data_bytes for plan in plans)}
            weight_map = weights.shard_index["weight_map"] | {
                move.target.name: plan.source.path.relative_to(weights.path.parent).as_posix()
                for plan in plans
                for move in plan.moves
            }
            metadata = (weights.shard_index.get("metadata") or {}) | total
            index = weights.shard_index | {"metadata": metadata, "weight_map": weight_map}
            self.rewritten[weights.path.relative_to(self.root)] = _json.format_object(index)

    def _plan_tensor_file(self, file: TensorFile) -> TensorFilePlan:
        unplaced = [TensorMove(t, self._retyped(t)) for t in in_file_order(file.header.tensors)]
        # The format allows no padding between tensors, so the widest types go first: then each
        # starts at a multiple of its own item size.
        unplaced.sort(key=lambda move: -_alignment(move.target.type))
        moves, offset = [], 0
        for source, target in unplaced:
            moves.append(TensorMove(source, target._replace(offset=offset)))
            offset += target.nbytes
        targets = {move.target.name: move.target for move in moves}
        listed = [targets[tensor.name] for tensor in file.header.tensors]
        return TensorFilePlan(file, _safetensors.format_header(file.header.metadata, listed), moves)

    def _retyped(self, tensor: TensorEntry) -> TensorEntry:
        matched = [pattern for pattern in self._keep if fnmatchcase(tensor.name, pattern)]
        self.unmatched_keep = [p for p in self.unmatched_keep if p not in matched]
        if matched or tensor.type.name not in _CAST_TYPES:
            return tensor
        return tensor._replace(type=self._target, nbytes=self._target.bytes_of(tensor.size))


def _alignment(storage: StorageType) -> int:
    return storage.block_bytes if storage.dtype else 1


def _is_another_export(folder: Path) -> bool:
    """Whether a folder, such as onnx/ or coreml/, holds weights and none of them safetensors."""
    weights = [name for _, _, names in os.walk(folder) for name in names if is_weight_file(name)]
    return bool(weights) and not any(name.endswith(".safetensors") for name in weights)


def _is_side_file(path: Path) -> bool:
    return (
        not is_weight_file(path.name)
        and path.is_file()
        and path.stat().st_size <= _MAX_SIDE_FILE_BYTES
    )
