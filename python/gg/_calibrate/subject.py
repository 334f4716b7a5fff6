"""The model to calibrate: the GGUF that a conversion plans, with its values not yet rounded.

So it is the model that llama.cpp will run, with any adapter merged, wherever it came from.
"""

import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gg import cpu
from gg.checkpoint._common.messages import blame
from gg.checkpoint._models import mixes
from gg.checkpoint._models.loading import describe
from gg.checkpoint._models.origins import Piece
from gg.checkpoint._read.mapping import as_tensor
from gg.checkpoint._sources.source import Reader, Source, Span
from gg.torch._files import Stored, model_files
from gg.torch._formats import Values
from gg.torch._load import load_files, with_weights_on_disk
from gg.torch._tokenizer import tokenizer_of

_PIECE_VALUES = 2**20


class Subject:
    def __init__(
        self, path: Path, metadata: Mapping[str, Any], tensors: Mapping[str, Source]
    ) -> None:
        self.path, self.tensors, self._metadata = path, tensors, metadata
        stored = {
            name: Stored(tensor.shape, True, functools.partial(self._whole, name))
            for name, tensor in tensors.items()
        }
        self._files = model_files(metadata, stored, path)
        self.config = self._files.config
        model = describe(metadata, stored, self._whole, path)
        self.is_generative = model.task == "generates"
        self.pieces: dict[str, tuple[Piece, ...]] = {
            name: origin.pieces
            for name, origin in model.tensors.items()
            if origin.recoding is None and all(map(self._is_matrix, origin.pieces))
        }
        """The matrices of the GGUF, by the name of the parameter that they make up."""

    def _is_matrix(self, piece: Piece) -> bool:
        is_spared = mixes.is_spared(piece.name, self._metadata["general.architecture"])
        return mixes.is_matrix(piece.shape) and not is_spared and piece.scale is None

    @functools.cached_property
    def tokenizer(self) -> Any:
        with blame(self.path):
            return tokenizer_of(self._metadata)

    def model(self, format: str) -> Any:
        return load_files(self._files, self.path, format, ())

    def unread_model(self) -> Any:
        """Its matrices are still on the disk."""
        model = with_weights_on_disk(self._files, self.path)
        model.set_experts_implementation("eager")  # a product for each expert
        return model

    def _whole(self, name: str) -> Values:
        shape = self.tensors[name].shape
        return self._read(name, [range(math.prod(shape[:-1]))], shape[:-1])

    def rows(self, name: str, rows: range) -> Values:
        """Of a tensor whose leading axes are merged, and in its own type."""
        return self._read(name, [rows], (len(rows),))

    def look_up(self, name: str, ids: NDArray[np.int64]) -> NDArray[np.float32]:
        rows, places = np.unique(ids, return_inverse=True)
        values = self._read(name, [range(row, row + 1) for row in rows.tolist()], rows.shape)
        floats: NDArray[np.float32] = cpu.get_rows(values, places.reshape(ids.shape))
        return floats

    def _read(self, name: str, runs: list[range], leading: tuple[int, ...]) -> Values:
        source = self.tensors[name]
        length, matrix_rows = source.row_length, (1, 1, *source.shape)[-2]
        data = np.empty((math.prod(leading), source.type.bytes_of(length)), np.uint8)
        done = 0
        with Reader() as reader:
            for run in runs:
                row = run.start
                while row < run.stop:
                    most = max(1, _PIECE_VALUES // length)
                    count = min(most, run.stop - row, matrix_rows - row % matrix_rows)
                    span = Span(row, count, 0, length)
                    data[done : done + count] = source.read(reader, span).reshape(count, -1)
                    row, done = row + count, done + count
        values = as_tensor(data.reshape(-1).data, source.type, (*leading, length), "little")
        return cpu.cast(values, "float32") if source.type.name == "F64" else values
