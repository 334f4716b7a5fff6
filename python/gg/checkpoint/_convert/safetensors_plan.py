"""The plan for a result in safetensors: one file, or a model folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gg.checkpoint._common.messages import bad_file, blame, quoted
from gg.checkpoint._convert import config_file
from gg.checkpoint._convert.doubts import tensor_warnings
from gg.checkpoint._convert.plan import Plan, TensorFilePlan, TensorMove, only_an_adapter, retyped
from gg.checkpoint._convert.request import Request
from gg.checkpoint._formats import detect, json_text, safetensors
from gg.checkpoint._read.folders import PEFT
from gg.checkpoint._read.inventory import Contents
from gg.checkpoint._read.shards import Weights, read_weights
from gg.checkpoint._sources.lora.adapter import ADAPTER_CONFIG, Adapter
from gg.checkpoint._sources.scaled_weights import CONFIG_KEYS
from gg.checkpoint._sources.schemes import COMFY_METADATA, Scheme, is_encoded
from gg.checkpoint._sources.source import Source, Stored

# They describe the GGUF file, not the model.
_GGUF_FILE_KEYS = ("general.alignment", "general.file_type", "general.quantization_version")
_GGUF_FILE_PREFIXES = ("split.", "quantize.")


class SafetensorsPlan(Plan):
    def __init__(self, request: Request, type_name: str) -> None:
        super().__init__(request)
        self._target = safetensors.TYPES[type_name]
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
            self._add_weights(checkpoints[0], scheme, {})

    def _add_contents(self, contents: Contents) -> None:
        self.is_folder = True
        self.copied = {place: self.root / place for place in contents.copied}
        self.left_out = contents.left_out
        self.warnings += contents.warnings
        checkpoints = contents.checkpoints
        if self._adapter:
            checkpoints = self._make_room_for(self._adapter, checkpoints)
        schemes, configs = {}, {}
        for path in (self.root / place for place in contents.configs):
            configs[path.parent] = config = config_file.read_config(path)
            schemes[path.parent] = config_file.take_scheme(
                path, config, dequantize=self.request.dequantize
            )
        for weights in checkpoints:
            folder = weights.path.parent
            adapted = configs.get(folder, {}) if folder == self.root else None
            self._add_weights(weights, schemes.get(folder, Scheme()), adapted)
        for place in contents.configs:
            config = configs[(self.root / place).parent]
            config = config_file.retyped_config(config, str(self._target.dtype))
            self.rewritten[place] = json_text.format_object(config)
        if self.request.dequantize:
            self._forget_quantization()
        self.sources += [self.copied.get(place, self.root / place) for place in self.places]

    def _make_room_for(self, adapter: Adapter, checkpoints: list[Weights]) -> list[Weights]:
        """Take its side files, and leave out the adapter itself, which would be applied again."""
        self._check_is_only_adapter()
        replaced = adapter.side_files()
        folder, root = adapter.folder.resolve(), self.root.resolve()
        own = folder.relative_to(root) if folder.is_relative_to(root) else None

        def is_adapters(place: Path) -> bool:
            is_beside = place.name.lower().startswith((f"{PEFT}.", ADAPTER_CONFIG))
            return own is not None and place.is_relative_to(own) and (is_beside or own != Path())

        kept = [w for w in checkpoints if not is_adapters(w.path.relative_to(self.root))]
        if not any(weights.path.parent == self.root for weights in kept):
            if own == Path():
                raise only_an_adapter(self.root)
            advice = "Convert the subfolder of the part that the adapter was trained on"
            raise bad_file(self.root, f"its weights lie in subfolders. {advice}")
        brought: dict[Path, Path] = {}
        for path in filter(None, replaced.values()):
            files = sorted(path.glob("*.jinja")) if path.is_dir() else [path]
            brought |= {file.relative_to(adapter.folder): file for file in files}
        for path in brought.values():
            if pointer := detect.pointer_at(path):
                raise bad_file(path, f"it is {pointer}")
        outdated = {place for place in self.copied if place.parts[0].lower() in replaced}
        self.left_out += sorted(outdated - brought.keys())
        self.copied = {
            place: path
            for place, path in self.copied.items()
            if not is_adapters(place) and place not in outdated
        } | brought
        return kept

    def _forget_quantization(self) -> None:
        """Other programs than transformers learn of it from files of their own."""
        for place in list(self.copied):
            if place.name.lower() == config_file.MODELOPT_CONFIG:
                del self.copied[place]
                self.left_out.append(place)
            elif place.name == "params.json":  # Mistral's
                config = config_file.read_config(self.root / place)
                if [config.pop(key) for key in CONFIG_KEYS if key in config]:
                    del self.copied[place]
                    self.rewritten[place] = json_text.format_object(config)

    def _add_weights(self, weights: Weights, scheme: Scheme, config: dict[str, Any] | None) -> None:
        """The adapter is for those with a `config`, even an empty one."""
        warnings: list[str] = []
        tensors = self._tensors(weights, scheme, warnings)
        homes = {name: tensor.path for name, tensor in tensors.items()}
        if config is not None:
            tensors = self._merged(weights, tensors, config)
        homes = {name: homes.get(name, weights.files[-1].path) for name in tensors}
        moves: dict[Path, list[TensorMove]] = {file.path: [] for file in weights.files}
        for name, tensor in tensors.items():
            moves[homes[name]].append(self._move(name, tensor))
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
            shards = {
                n: path.relative_to(weights.path.parent).as_posix() for n, path in homes.items()
            }
            index = _new_index(weights.shard_index, shards, every)
            self.rewritten[weights.path.relative_to(self.root)] = json_text.format_object(index)

    def _add_gguf(self, weights: Weights) -> None:
        self.warnings.append(
            "this is no model conversion: the tensors keep their GGUF names and their order of "
            "rows, so transformers won't load the result as a model"
        )
        moves = []
        for tensor in self._merged(
            weights, self._tensors(weights, Scheme(), self.warnings), {}
        ).values():
            if is_encoded(tensor):
                raise self._undecoded(tensor)
            if not safetensors.is_text(tensor.name):
                raise bad_file(tensor.path, f"the name {quoted(tensor.name)} is not UTF-8")
            moves.append(self._move(tensor.name, tensor))
        metadata = {
            _as_text(key): _as_text(value)
            for key, value in weights.metadata.items()
            if key not in _GGUF_FILE_KEYS and not key.startswith(_GGUF_FILE_PREFIXES)
        }
        self._add_file(Path(), metadata, moves)
        self.warnings += _doubts(moves)

    def _move(self, name: str, tensor: Source) -> TensorMove:
        storage = tensor.type
        if not self._is_kept(name) and storage.is_float:
            storage = safetensors.TYPES[self._asked_type(name) or self._target.name]
        target = retyped(name, tensor, storage)
        # The old offset keeps the source's order, so that the file is read from start to end.
        return TensorMove(tensor, target._replace(offset=tensor.offset), tensor.is_computed)

    def _add_file(self, place: Path, metadata: Mapping[str, str], moves: list[TensorMove]) -> None:
        with blame(self.root / place):
            layout = safetensors.lay_out(metadata, [move.target for move in moves])
        label = place.as_posix() if self.is_folder else self.root.name
        self.tensor_files[place] = TensorFilePlan(label, layout, moves)


def _doubts(moves: list[TensorMove]) -> list[str]:
    stored = [(m.source.entry, m.target) for m in moves if isinstance(m.source, Stored)]
    return list(tensor_warnings(stored))


def _new_index(
    old: dict[str, Any], homes: dict[str, str], moves: list[TensorMove]
) -> dict[str, Any]:
    weight_map = {name: homes[name] for name in old["weight_map"] if name in homes} | homes
    total = {"total_size": sum(move.target.nbytes for move in moves)}
    return old | {"metadata": (old.get("metadata") or {}) | total, "weight_map": weight_map}


def _as_text(value: object) -> str:
    """safetensors' metadata holds only strings, so all else becomes JSON."""
    return value if isinstance(value, str) and safetensors.is_text(value) else json.dumps(value)
