"""The plan for a result in safetensors: one file, or a model folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gg.checkpoint._common.messages import bad_file, blame, quoted
from gg.checkpoint._convert import config_file
from gg.checkpoint._convert.doubts import tensor_warnings
from gg.checkpoint._convert.plan import Plan, Request, TensorFilePlan, TensorMove, retyped
from gg.checkpoint._formats import json_text, safetensors
from gg.checkpoint._formats.gguf_writer import SPLIT_KEYS
from gg.checkpoint._read.inventory import Contents
from gg.checkpoint._read.shards import Weights, read_weights
from gg.checkpoint._sources.scaled_weights import CONFIG_KEYS
from gg.checkpoint._sources.schemes import COMFY_METADATA, Scheme, is_encoded
from gg.checkpoint._sources.source import Source, Stored

# They describe the GGUF file, not the model.
_GGUF_FILE_KEYS = ("general.alignment", "general.file_type", "general.quantization_version")


class SafetensorsPlan(Plan):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._target = safetensors.TYPES[request.recipe.base]
        contents = Contents(self.root, self.index) if self.root.is_dir() else None
        checkpoints = contents.checkpoints if contents else [read_weights(self.root)]
        if not checkpoints:
            raise bad_file(request.source, "it holds no safetensors file")
        if checkpoints[0].files[0].header.format == "gguf":
            self._add_gguf(checkpoints[0])
        elif contents:
            self._add_contents(contents)
        else:
            scheme = config_file.scheme_beside(self.root) if request.dequantize else Scheme()
            self._add_weights(checkpoints[0], scheme)

    def _add_contents(self, contents: Contents) -> None:
        self.is_folder = True
        self.copied, self.left_out = contents.copied, contents.left_out
        self.warnings += contents.warnings
        schemes = {}
        for place in contents.configs:
            path = self.root / place
            config = config_file.read_config(path)
            schemes[path.parent] = config_file.take_scheme(
                path, config, dequantize=self.request.dequantize
            )
            config = config_file.retyped_config(config, str(self._target.dtype))
            self.rewritten[place] = json_text.format_object(config)
        for weights in contents.checkpoints:
            self._add_weights(weights, schemes.get(weights.path.parent, Scheme()))
        if self.request.dequantize:
            self._forget_quantization()
        self.sources += [self.root / place for place in self.places]

    def _forget_quantization(self) -> None:
        """Other programs than transformers learn of it from files of their own."""
        for place in list(self.copied):
            if place.name == "hf_quant_config.json":
                self.copied.remove(place)
                self.left_out.append(place)
            elif place.name == "params.json":  # Mistral's
                config = config_file.read_config(self.root / place)
                if [config.pop(key) for key in CONFIG_KEYS if key in config]:
                    self.copied.remove(place)
                    self.rewritten[place] = json_text.format_object(config)

    def _add_weights(self, weights: Weights, scheme: Scheme) -> None:
        warnings: list[str] = []
        moves: dict[Path, list[TensorMove]] = {file.path: [] for file in weights.files}
        for tensor in self._tensors(weights, scheme, warnings).values():
            moves[tensor.path].append(self._move(tensor))
        for file in weights.files:
            place, metadata = file.path.relative_to(self.root), dict(file.header.metadata)
            if self.request.dequantize:
                metadata.pop(COMFY_METADATA, None)
            if moves[file.path] or weights.shard_index is None:
                self._add_file(place, metadata, moves[file.path])
            else:  # it held only scales
                self.left_out.append(place)

        every = [move for in_file in moves.values() for move in in_file]
        warnings += _doubts(every)
        part = weights.path.relative_to(self.root).parent
        prefix = f"in {quoted(part.as_posix())}: " if part.name else ""
        self.warnings += (prefix + warning for warning in warnings)
        if weights.shard_index is not None:
            index = _new_index(weights.shard_index, weights.path.parent, every)
            self.rewritten[weights.path.relative_to(self.root)] = json_text.format_object(index)

    def _add_gguf(self, weights: Weights) -> None:
        self.warnings.append(
            "this is no model conversion: the tensors keep their GGUF names and their order of "
            "rows, so transformers won't load the result as a model"
        )
        moves = []
        for tensor in self._tensors(weights, Scheme(), self.warnings).values():
            if is_encoded(tensor):
                raise self._undecoded(tensor)
            if not safetensors.is_text(tensor.name):
                raise bad_file(tensor.path, f"the name {quoted(tensor.name)} is not UTF-8")
            moves.append(self._move(tensor))
        metadata = {
            _as_text(key): _as_text(value)
            for key, value in weights.metadata.items()
            if key not in (*SPLIT_KEYS, *_GGUF_FILE_KEYS)
        }
        self._add_file(Path(), metadata, moves)
        self.warnings += _doubts(moves)

    def _move(self, tensor: Source) -> TensorMove:
        is_cast = not self._is_kept(tensor.name) and tensor.type.is_float
        target = retyped(tensor.name, tensor, self._target if is_cast else tensor.type)
        # The old offset keeps the source's order, so that the file is read from start to end.
        return TensorMove(tensor, target._replace(offset=tensor.offset), tensor.is_decoded)

    def _add_file(self, place: Path, metadata: Mapping[str, str], moves: list[TensorMove]) -> None:
        with blame(self.root / place):
            layout = safetensors.lay_out(metadata, [move.target for move in moves])
        label = place.as_posix() if self.is_folder else self.root.name
        self.tensor_files[place] = TensorFilePlan(label, layout, moves)


def _doubts(moves: list[TensorMove]) -> list[str]:
    stored = [(m.source.entry, m.target) for m in moves if isinstance(m.source, Stored)]
    return list(tensor_warnings(stored))


def _new_index(old: dict[str, Any], folder: Path, moves: list[TensorMove]) -> dict[str, Any]:
    homes = {move.target.name: move.source.path.relative_to(folder).as_posix() for move in moves}
    weight_map = {name: homes[name] for name in old["weight_map"] if name in homes} | homes
    total = {"total_size": sum(move.target.nbytes for move in moves)}
    return old | {"metadata": (old.get("metadata") or {}) | total, "weight_map": weight_map}


def _as_text(value: object) -> str:
    """safetensors' metadata holds only strings, so all else becomes JSON."""
    return value if isinstance(value, str) and safetensors.is_text(value) else json.dumps(value)
