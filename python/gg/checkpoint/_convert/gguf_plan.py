"""The plan for a GGUF file: from another, from a model folder, or from loose tensors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gg.checkpoint._common.messages import FormatError, bad_file, blame, counted, quoted, some_of
from gg.checkpoint._convert import config_file, split
from gg.checkpoint._convert.edits import edited
from gg.checkpoint._convert.gguf_choices import Origin, TypeChoice
from gg.checkpoint._convert.plan import Plan, TensorFilePlan, TensorMove, only_an_adapter, retyped
from gg.checkpoint._convert.request import Request
from gg.checkpoint._formats import gguf_writer
from gg.checkpoint._formats.gguf_types import TYPES_BY_NAME
from gg.checkpoint._models.folder import ModelFolder
from gg.checkpoint._models.importance import NOTES, Importance, without_paths
from gg.checkpoint._models.model import Model
from gg.checkpoint._models.recipes import RECIPES
from gg.checkpoint._read.folders import PEFT, find_weights
from gg.checkpoint._read.shards import Weights, part_paths, read_weights
from gg.checkpoint._sources.decoders import Decoded
from gg.checkpoint._sources.lora.adapter import Adapter, has_adapter
from gg.checkpoint._sources.repacked import MXFP4, is_repacked
from gg.checkpoint._sources.schemes import COMFY_METADATA, Scheme, is_encoded
from gg.checkpoint._sources.source import Source

_FILE_TYPE = "general.file_type"
_CALIBRATION = "quantize.gg.calibration."
_QUANTIZATION_VERSION = 2


class GgufPlan(Plan):
    def __init__(
        self, request: Request, destination: Path, chosen: Mapping[str, str] | None = None
    ) -> None:
        """`chosen` has the types that `bits` came to, once they are known."""
        super().__init__(request)
        self._chosen = chosen or {}
        self._metadata: dict[str, Any] = {}
        self._kept: set[str] = set()
        is_folder = self.root.is_dir()
        weights = read_weights(self.index or (find_weights(self.root) if is_folder else self.root))
        self._is_from_gguf = weights.files[0].header.format == "gguf"
        if self._is_from_gguf:
            origin, tensors = Origin.GGUF, self._from_gguf(weights)
        elif is_folder:
            self._take_adapter_beside(weights)
            origin, tensors = Origin.FOLDER, self._from_folder(weights)
        else:
            origin, tensors = Origin.FILE, self._from_file(weights)

        if request.calibrate and origin == Origin.FILE:
            raise bad_file(self.root, "it is no whole model, to calibrate. Give the model's folder")
        self.model_metadata = dict(self._metadata)
        choice = TypeChoice(tensors, self._metadata, origin)
        types = self._choose_types(tensors, choice)
        moves = [self._move(name, tensor, types[name]) for name, tensor in tensors.items()]
        self.open_to_bits = [
            move.target.name
            for move in moves
            if request.bits
            and move.is_quantized
            and self._asked_type(move.target.name, move.source.name) is None
        ]
        if request.recipe or not self._is_from_gguf:
            self._note_calibration(moves)
            moves = self._with_importance(moves)
            self._label(choice.file_types(types, request.recipe), origin == Origin.FOLDER)
        with blame(weights.path):
            if request.metadata:
                self._edit(weights, choice, moves)
            self._add_files(moves, destination)

    def _from_gguf(self, weights: Weights) -> dict[str, Source]:
        self._metadata = weights.metadata
        for key in gguf_writer.SPLIT_KEYS:
            self._metadata.pop(key, None)
        return self._merged(weights, self._tensors(weights, Scheme(), self.warnings), {})

    def _take_adapter_beside(self, weights: Weights) -> None:
        """transformers would apply it, and a GGUF has no place to keep it apart."""
        if weights.path.name.lower().startswith(f"{PEFT}."):
            raise only_an_adapter(self.root)
        self._check_is_only_adapter()
        if self._adapter is None and has_adapter(self.root):
            if self.request.recipe is None:
                raise bad_file(self.root, "merging its adapter needs a dtype (--dtype). Give one")
            self._adapter = Adapter(self.root)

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
        tensors = self._merged(weights, self._tensors(weights, scheme, self.warnings), {})
        with blame(weights.path):
            for name, tensor in tensors.items():
                gguf_writer.check_loadable(name, tensor.shape)
        return tensors

    def _from_folder(self, weights: Weights) -> dict[str, Source]:
        replaced = self._adapter.side_files() if self._adapter else None
        folder = ModelFolder(self.root, self.warnings, replaced)
        dequantize = self.request.dequantize
        repacks = is_repacked(folder.config) and not dequantize
        if repacks:
            del folder.config["quantization_config"]
        scheme = config_file.take_scheme(folder.config_path, folder.config, dequantize=dequantize)
        tensors = self._tensors(weights, scheme, self.warnings, repacks=repacks)
        tensors = self._merged(weights, tensors, folder.config)
        model = Model(folder)
        if encoded := next(
            (t for t in tensors.values() if is_encoded(t) and t.type != MXFP4), None
        ):
            raise self._undecoded(encoded)
        with blame(weights.path):
            tensors = model.arrange(tensors)
        self._metadata = model.metadata()
        self.sources += folder.read
        return tensors

    def _choose_types(self, tensors: dict[str, Source], choice: TypeChoice) -> dict[str, str]:
        self._kept = {name for name, t in tensors.items() if self._is_kept(name, t.name)}
        if not self._is_from_gguf:  # gpt-oss's experts are never rounded again
            self._kept |= {name for name, tensor in tensors.items() if tensor.type == MXFP4}
        if self.request.recipe is None:
            self._kept = set(tensors)
            return choice.copied()
        return choice.converted(
            self.request.recipe,
            self._kept,
            lambda name: self._asked_type(name, tensors[name].name) or self._chosen.get(name),
            self.warnings,
            is_guided=self.request.importance is not None or self.request.calibrate,
        )

    def _move(self, name: str, tensor: Source, type_name: str) -> TensorMove:
        is_kept = name in self._kept
        if isinstance(tensor, Decoded) and self._is_from_gguf:
            stored = tensor.stored
            is_same = stored.type.name == type_name and not self.request.calibrate
            if is_kept or is_same:  # the same blocks, with no further loss
                return TensorMove(stored, retyped(name, stored, stored.type))
        if is_encoded(tensor) and not (is_kept and (self._is_from_gguf or tensor.type == MXFP4)):
            raise self._undecoded(tensor)
        storage = tensor.type if type_name == tensor.type.name else TYPES_BY_NAME[type_name]
        is_checked = tensor.is_merged or (tensor.type.is_float and not is_kept)
        return TensorMove(tensor, retyped(name, tensor, storage), is_checked)

    def _note_calibration(self, moves: list[TensorMove]) -> None:
        """A source's own notes stay only if its blocks do, and no others are made."""
        request = self.request
        has_copies = any(move.is_copied and move.target.type.dtype is None for move in moves)
        if not has_copies or any(move.is_quantized for move in moves):
            self._metadata = {
                k: v for k, v in self._metadata.items() if not k.startswith(_CALIBRATION)
            }
        if request.calibrate:
            self._metadata[_CALIBRATION + "text"] = "given" if request.text else "own"
        if request.bits:
            self._metadata[_CALIBRATION + "bits"] = request.bits

    def _with_importance(self, moves: list[TensorMove]) -> list[TensorMove]:
        """The metadata then tells of a matrix only if it guided the blocks that are written."""
        quantized = [move.target.name for move in moves if move.is_quantized]
        copied = [m.target.name for m in moves if m.is_copied and m.target.type.dtype is None]
        notes = {
            key: self._metadata.pop(key) for key in list(self._metadata) if key.startswith(NOTES)
        }
        notes = without_paths(notes) if copied and not quantized else {}
        if path := self.request.importance:
            importance = Importance(path, {m.target.name: m.target.shape for m in moves}, quantized)
            self.sources.append(path)
            self.warnings += importance.warnings
            moves = [m._replace(importance=importance.weights.get(m.target.name)) for m in moves]
            if not importance.weights:
                self.warnings.append("the importance matrix is unused: it guides no new block")
            else:
                notes = importance.metadata
                if copied:
                    self.warnings.append(
                        f"{counted(len(copied), 'tensor')} copied as blocks, which the importance "
                        f"matrix doesn't change: {some_of(copied)}"
                    )
        elif quantized and self.request.recipe == RECIPES["Q2_K_S"] and not self.request.calibrate:
            self.warnings.append("Q2_K_S is meant for an importance matrix. Give one, or take Q2_K")
        self._metadata |= notes
        return moves

    def _label(self, file_types: list[int], is_model: bool) -> None:
        if file_types:
            self._metadata[_FILE_TYPE] = file_types[0]
        else:  # llama.cpp then shows the commonest type, as a guess
            self._metadata.pop(_FILE_TYPE, None)
        if is_model or self.request.block_formats:
            self._metadata["general.quantization_version"] = _QUANTIZATION_VERSION

    def _edit(self, weights: Weights, choice: TypeChoice, moves: list[TensorMove]) -> None:
        edits, label = dict(self.request.metadata or {}), self._metadata.get(_FILE_TYPE)
        for key in gguf_writer.SPLIT_KEYS:
            if key in edits and edits.pop(key) not in (None, weights.metadata.get(key)):
                raise FormatError(f"{quoted(key)} can't be set. It follows from --split-size")
        shapes = {move.target.name: move.target.shape for move in moves}
        types = {move.target.name: move.target.type.name for move in moves}
        self._metadata = edited(self._metadata, edits, shapes, self.warnings)
        new = self._metadata.get(_FILE_TYPE)
        if new not in (None, label) and new not in choice.file_types(types, None):
            raise FormatError(
                f"{quoted(_FILE_TYPE)} can't be {new}, which the result's types don't bear out. "
                "It follows from --dtype"
            )

    def _add_files(self, moves: list[TensorMove], destination: Path) -> None:
        targets, pending = [move.target for move in moves], iter(moves)
        parts = split.lay_out_parts(self._metadata, targets, self.request.split_size, self.warnings)
        # llama.cpp finds the other parts from the name of the first, and only in lower case.
        names = part_paths(Path(), destination.name[: -len(".gguf")], len(parts), ".gguf")
        for name, layout in zip(names if len(parts) > 1 else [Path()], parts, strict=True):
            own = [next(pending) for _ in layout.tensors]
            self.tensor_files[name] = TensorFilePlan(self.root.name, layout, own)
