"""Every file and byte of a conversion's result, decided before anything is written."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gg.checkpoint._common.messages import bad_file, blame, quoted
from gg.checkpoint._convert.request import Request
from gg.checkpoint._formats.header import Layout, StorageType, TensorEntry
from gg.checkpoint._read.shards import Weights
from gg.checkpoint._sources.decoding import decoded_tensors
from gg.checkpoint._sources.lora.adapter import Adapter, has_adapter
from gg.checkpoint._sources.lora.merge import merge
from gg.checkpoint._sources.repacked import repacked_tensors
from gg.checkpoint._sources.scaled_weights import DEQUANTIZE, refuse_quantized_tensors
from gg.checkpoint._sources.schemes import Scheme
from gg.checkpoint._sources.source import Bytes, Source, stored_tensors

if TYPE_CHECKING:
    from gg.checkpoint._models.importance import ColumnWeights


class TensorMove(NamedTuple):
    source: Source
    target: TensorEntry
    is_checked: bool = False  # for NaN and infinity
    importance: "ColumnWeights | None" = None
    # Calibrated ones, from a first row and a count, or None for rows that calibration didn't reach.
    blocks: Callable[[int, int], Bytes | None] | None = None

    @property
    def is_copied(self) -> bool:
        return self.source.type == self.target.type and not self.source.is_computed

    @property
    def is_quantized(self) -> bool:
        return not self.is_copied and self.target.type.dtype is None


class TensorFilePlan(NamedTuple):
    label: str
    layout: Layout
    moves: list[TensorMove]  # in the order of the layout's tensors


class Plan:
    """What to write. Places are relative to the destination, which for one file is ".".

    The places of a split file's parts are their names.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        source = request.source
        # An index stands for its folder.
        self.index = source if source.suffix.lower() == ".json" and not source.is_dir() else None
        self.root = source.parent if self.index else source
        self.is_folder = False  # of the result
        self.sources: list[Path] = []  # the files that are read
        self.tensor_files: dict[Path, TensorFilePlan] = {}
        self.rewritten: dict[Path, bytes] = {}
        self.copied: dict[Path, Path] = {}  # with the file that each is a copy of
        self.model_metadata: dict[str, Any] = {}  # a GGUF's, before any edit
        self.open_to_bits: list[str] = []  # the tensors whose types `bits` chooses
        self.left_out: list[Path] = []
        self.warnings: list[str] = []
        self.unmatched_keep = list(request.keep)
        self.unmatched_types = list(request.types)
        self._adapter = Adapter(request.adapter) if request.adapter else None

    @property
    def places(self) -> list[Path]:
        return [*self.tensor_files, *self.rewritten, *self.copied]

    @property
    def moves(self) -> list[TensorMove]:
        return [move for file in self.tensor_files.values() for move in file.moves]

    @property
    def file_bytes(self) -> int:
        return (
            sum(file.layout.nbytes for file in self.tensor_files.values())
            + sum(map(len, self.rewritten.values()))
            + sum(path.stat().st_size for path in self.copied.values())
        )

    def _is_kept(self, *names: str) -> bool:
        matched = [glob for glob in self.request.keep if any(fnmatchcase(n, glob) for n in names)]
        self.unmatched_keep = [glob for glob in self.unmatched_keep if glob not in matched]
        return bool(matched)

    def _asked_type(self, *names: str) -> str | None:
        for glob, type_name in self.request.types.items():
            if any(fnmatchcase(name, glob) for name in names):
                self.unmatched_types = [each for each in self.unmatched_types if each != glob]
                return type_name
        return None

    def _tensors(
        self, weights: Weights, scheme: Scheme, warnings: list[str], *, repacks: bool = False
    ) -> dict[str, Source]:
        """A checkpoint's tensors by name, decoded if that was asked for."""
        header = weights.files[0].header
        if header.byte_order != "little":
            advice = "Swap its bytes with gguf-convert-endian, from the gguf package"
            raise bad_file(weights.path, f"it is big-endian, which gg can't convert. {advice}")
        self.sources += [weights.path, *(file.path for file in weights.files)]
        warnings += weights.warnings
        if self.request.dequantize:
            return decoded_tensors(weights, scheme, warnings)
        if repacks:
            with blame(weights.path):
                return repacked_tensors(stored_tensors(weights))
        if header.format == "safetensors":
            refuse_quantized_tensors(weights)
        return dict(stored_tensors(weights))

    def _check_is_only_adapter(self) -> None:
        if (
            self._adapter
            and has_adapter(self.root)
            and not self._adapter.folder.samefile(self.root)
        ):
            raise bad_file(
                self.root,
                "it holds an adapter of its own, beside the one to merge, and gg can't tell "
                "whether both are meant. Merge them one at a time, or move that one away",
            )

    def _merged(
        self, weights: Weights, tensors: dict[str, Source], config: dict[str, Any]
    ) -> dict[str, Source]:
        """The tensors with the adapter, if there is one. It may change `config`."""
        if self._adapter is None:
            return tensors
        if weights.files[0].header.format == "gguf":
            advice = "Give the folder of the model that it was trained on"
            raise bad_file(weights.path, f"an adapter can't be merged into a GGUF. {advice}")
        if weights.path.samefile(self._adapter.path):
            raise only_an_adapter(self.root)
        self.sources += self._adapter.files
        return merge(self._adapter, tensors, config, self.warnings)

    def _undecoded(self, tensor: Source) -> ValueError:
        """The error for blocks or fp8 where values are needed."""
        advice = f"Convert the unquantised model, or decode this one with {DEQUANTIZE}"
        if self.request.dequantize:
            advice = "gg has no decoder for that type. Convert the unquantised model"
        cause = f"tensor {quoted(tensor.name)} is quantised, as {quoted(tensor.type.name)}"
        return bad_file(tensor.path, f"{cause}. {advice}")


def only_an_adapter(path: Path) -> ValueError:
    advice = "Convert its base model, and name the adapter with --adapter (adapter= in Python)"
    return bad_file(path, f"it is an adapter, not a model. {advice}")


def retyped(name: str, tensor: Source, storage: StorageType) -> TensorEntry:
    """A new tensor, which has no place yet."""
    nbytes = storage.bytes_of(tensor.size) if storage.is_known else tensor.stored_bytes
    return TensorEntry(name, storage, tensor.shape, 0, nbytes)
