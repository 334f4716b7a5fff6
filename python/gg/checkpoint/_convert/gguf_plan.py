"""The plan for a GGUF file: from another, from a model folder, or from loose tensors."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gg.checkpoint._common.messages import blame, counted, some_of
from gg.checkpoint._convert import config_file
from gg.checkpoint._convert.plan import Plan, Request, TensorFilePlan, TensorMove, retyped
from gg.checkpoint._formats import gguf_writer
from gg.checkpoint._formats.gguf_types import TYPES_BY_NAME
from gg.checkpoint._models import mixes
from gg.checkpoint._models.folder import ModelFolder
from gg.checkpoint._models.importance import Importance
from gg.checkpoint._models.model import Model
from gg.checkpoint._read.folders import find_weights
from gg.checkpoint._read.shards import Weights, read_weights
from gg.checkpoint._sources.decoders import Decoded
from gg.checkpoint._sources.schemes import COMFY_METADATA, Scheme, is_encoded
from gg.checkpoint._sources.source import Source

_QUANTIZATION_VERSION = 2


class GgufPlan(Plan):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._metadata: dict[str, Any] = {}
        self._kept: set[str] = set()
        self._is_from_folder = is_folder = self.root.is_dir()
        weights = read_weights(self.index or (find_weights(self.root) if is_folder else self.root))
        self._is_from_gguf = weights.files[0].header.format == "gguf"
        if self._is_from_gguf:
            tensors = self._from_gguf(weights)
        else:
            tensors = self._from_folder(weights) if is_folder else self._from_file(weights)

        types = self._choose_types(tensors)
        self._metadata["general.file_type"] = request.recipe.file_type
        if request.recipe.is_quantized or is_folder:
            self._metadata["general.quantization_version"] = _QUANTIZATION_VERSION
        moves = [self._move(name, tensor, types[name]) for name, tensor in tensors.items()]
        if request.importance is not None:
            moves = self._with_importance(request.importance, moves)
        with blame(weights.path):
            layout = gguf_writer.lay_out(self._metadata, [move.target for move in moves])
        self.tensor_files[Path()] = TensorFilePlan(self.root.name, layout, moves)

    def _from_gguf(self, weights: Weights) -> dict[str, Source]:
        self._metadata = weights.metadata
        for key in gguf_writer.SPLIT_KEYS:
            self._metadata.pop(key, None)
        return self._tensors(weights, Scheme(), self.warnings)

    def _from_file(self, weights: Weights) -> dict[str, Source]:
        self.warnings.append(
            "this is no model conversion: the tensors keep their names and get no configuration "
            "or tokenizer, so llama.cpp won't load the result. For that, convert the model's folder"
        )
        # Strings, whatever GGUF's own keys of those names must be.
        unusable = (*gguf_writer.SPLIT_KEYS, "general.alignment", "")
        self._metadata = {k: v for k, v in weights.metadata.items() if k not in unusable}
        if left_out := [key for key in unusable if key in weights.metadata]:
            self.warnings.append(f"metadata left out, which GGUF can't hold: {some_of(left_out)}")
        scheme = Scheme()
        if self.request.dequantize:
            scheme = config_file.scheme_beside(weights.path)
            self._metadata.pop(COMFY_METADATA, None)
        tensors = self._tensors(weights, scheme, self.warnings)
        with blame(weights.path):
            for name, tensor in tensors.items():
                gguf_writer.check_loadable(name, tensor.shape)
        return tensors

    def _from_folder(self, weights: Weights) -> dict[str, Source]:
        folder = ModelFolder(self.root, self.warnings)
        dequantize = self.request.dequantize
        scheme = config_file.take_scheme(folder.config_path, folder.config, dequantize=dequantize)
        model = Model(folder)
        tensors = self._tensors(weights, scheme, self.warnings)
        if encoded := next(filter(is_encoded, tensors.values()), None):
            raise self._undecoded(encoded)
        with blame(weights.path):
            tensors = model.arrange(tensors)
        self._metadata = model.metadata()
        self.sources += folder.read
        if folder.find("adapter_config.json"):
            self.warnings.append("the folder's adapter is left out. Merge it into the model first")
        return tensors

    def _choose_types(self, tensors: Mapping[str, Source]) -> dict[str, str]:
        self._kept = {name for name, t in tensors.items() if self._is_kept(name, t.name)}
        floats = {name: t.shape for name, t in tensors.items() if t.type.is_float or is_encoded(t)}
        matrices = {name: shape for name, shape in floats.items() if len(shape) >= 2}
        if self._is_from_gguf and "general.architecture" in self._metadata:
            matrices = {name: shape for name, shape in matrices.items() if mixes.is_matrix(shape)}
            if spared := [name for name in matrices if mixes.is_spared(name)]:
                self.warnings.append(
                    f"{counted(len(spared), 'tensor')} left unchanged, as llama.cpp needs them: "
                    f"{some_of(spared)}"
                )
            matrices = {name: s for name, s in matrices.items() if not mixes.is_spared(name)}

        # llama.cpp aborts on a norm or a bias of 16 bits. A GGUF's own are right as they are.
        vectors = set() if self._is_from_gguf else floats.keys() - matrices.keys()
        types = {name: tensor.type.name for name, tensor in tensors.items()}
        types |= dict.fromkeys(vectors if self._is_from_folder else vectors - self._kept, "F32")
        substitutes: Counter[tuple[str, str]] = Counter()
        for name, wanted in mixes.wanted_types(
            self.request.recipe, matrices, self._metadata
        ).items():
            if name not in self._kept:
                types[name] = mixes.type_that_fits(wanted, matrices[name][-1])
                substitutes[wanted, types[name]] += types[name] != wanted
        self.warnings += (
            f"{counted(count, 'tensor')} stored as {actual}, since their rows are not whole "
            f"{wanted} blocks of {TYPES_BY_NAME[wanted].block_values}"
            for (wanted, actual), count in (+substitutes).items()
        )
        return types

    def _move(self, name: str, tensor: Source, type_name: str) -> TensorMove:
        is_kept = name in self._kept
        if isinstance(tensor, Decoded) and self._is_from_gguf:
            stored = tensor.stored
            if is_kept or stored.type.name == type_name:  # the same blocks, with no further loss
                return TensorMove(stored, retyped(name, stored, stored.type))
        if is_encoded(tensor) and not (is_kept and self._is_from_gguf and tensor.type.is_known):
            raise self._undecoded(tensor)
        storage = tensor.type if type_name == tensor.type.name else TYPES_BY_NAME[type_name]
        is_checked = tensor.type.is_float and not is_kept
        return TensorMove(tensor, retyped(name, tensor, storage), is_checked)

    def _with_importance(self, path: Path, moves: list[TensorMove]) -> list[TensorMove]:
        shapes = {move.target.name: move.target.shape for move in moves}
        importance = Importance(path, shapes, [m.target.name for m in moves if m.is_quantized])
        self.sources.append(path)
        self.warnings += importance.warnings
        self._metadata |= importance.metadata
        return [
            move._replace(importance=importance.weights.get(move.target.name)) for move in moves
        ]
