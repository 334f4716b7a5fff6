"""Where each of transformers' tensors lies in a GGUF, and how its values are put back together."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gg import cpu
from gg._quantized import BLOCK_FORMATS, Quantized
from gg.checkpoint._common.messages import FormatError, quoted
from gg.checkpoint._models.families.layouts import Recoding
from gg.checkpoint._models.families.schema import Place
from gg.checkpoint._sources.rearranged import Picks

Array = NDArray[Any] | Quantized
Fetch = Callable[[str], Array]

# llama.cpp takes either form of these, and its converter's choice has changed over time.
_JOINED = {
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
}


class Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...


class Piece(NamedTuple):
    """A tensor of the file, or some of its rows, and where these go."""

    name: str
    shape: tuple[int, ...]  # of what is taken
    first: int | None = None  # the row at which that starts, or for a vector the column
    rows: Picks | None = None  # for each of its rows, transformers'. None if nothing has moved
    columns: Picks | None = None
    scale: str | None = None  # a tensor with a factor for each of its matrices

    def read(self, fetch: Fetch) -> Array:
        values = fetch(self.name)
        if self.first is not None:
            axis = -min(len(self.shape), 2)
            rows = slice(self.first, self.first + self.shape[axis])
            values = values[(..., rows, slice(None))[: 1 - axis]]
        return _like(values, _data(values).reshape(*self.shape[:-1], -1))


class Origin(NamedTuple):
    pieces: tuple[Piece, ...]
    shape: tuple[int, ...]  # of them all together, with the inputs on the last axis
    own_shape: tuple[int, ...]  # in transformers
    transposed: bool
    recoding: Recoding | None

    @property
    def is_side_by_side(self) -> bool:
        """Whether the pieces' rows follow one another as they are."""
        rows = [row for piece in self.pieces if piece.rows is not None for row in piece.rows]
        return np.array_equal(rows, np.arange(self.shape[-2]))

    def read(self, fetch: Fetch) -> Array:
        """In `shape`. Blocks stay as they are, unless that can't give transformers' order."""
        parts = [piece.read(fetch) for piece in self.pieces]
        needs_floats = (
            self.recoding is not None
            or len({format_of(values) for values in parts}) > 1
            or any(piece.scale for piece in self.pieces)
            or any(
                splits_blocks(p.columns, format_of(v))
                for p, v in zip(self.pieces, parts, strict=True)
            )
        )
        if needs_floats:
            parts = [
                _floats(p, values, fetch) for p, values in zip(self.pieces, parts, strict=True)
            ]
        whole = self._joined(parts)
        if self.recoding is None:
            return whole
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.recoding.back(np.asarray(whole))

    def _joined(self, parts: list[Array]) -> Array:
        first, example = self.pieces[0], parts[0]
        if first.rows is None and first.columns is None:
            return example
        # Each cell is a block, or one value.
        values, cell = BLOCK_FORMATS.get(format_of(example), (1, 1))
        whole = np.zeros((*self.shape[:-1], self.shape[-1] // values, cell), _data(example).dtype)
        for piece, part in zip(self.pieces, parts, strict=True):
            cells = _data(part).reshape(*piece.shape[:-1], -1, cell)
            columns = slice(None) if piece.columns is None else piece.columns[::values] // values
            if piece.rows is None:
                whole[..., columns, :] = cells
            else:
                whole[
                    ..., piece.rows if piece.columns is None else piece.rows[:, None], columns, :
                ] = cells
        return _like(example, whole.reshape(*self.shape[:-1], -1))


def format_of(values: Array) -> str:
    return values.format if isinstance(values, Quantized) else values.dtype.name


def splits_blocks(columns: Picks | None, format: str) -> bool:
    """Whether no order of whole blocks puts these columns in their places."""
    if columns is None or format not in BLOCK_FORMATS:
        return False
    size = BLOCK_FORMATS[format][0]
    blocks = columns.reshape(-1, size)
    return not np.array_equal(blocks, blocks[:, :1] // size * size + np.arange(size))


def _data(values: Array) -> NDArray[Any]:
    return values.data if isinstance(values, Quantized) else values


def _like(example: Array, data: NDArray[Any]) -> Array:
    return Quantized(data, example.format) if isinstance(example, Quantized) else data


def _floats(piece: Piece, values: Array, fetch: Fetch) -> NDArray[np.float32]:
    floats: NDArray[np.float32] = cpu.cast(values, np.float32)
    if piece.scale is None:
        return floats
    return floats * cpu.cast(fetch(piece.scale), np.float32).reshape(-1, *[1] * (floats.ndim - 1))


def pieces_of(place: Place, places: Mapping[str, Place], file: Mapping[str, Shaped]) -> list[Piece]:
    """Empty if the file lacks the tensor. `places` has all of the model's, by their GGUF names."""
    whole = Piece(place.gguf, place.shape)
    if place.gguf in file:
        _check(place, place.gguf, file[place.gguf].shape, place.shape)
        pieces = [whole]
    else:
        pieces = _in_other_form(place, places, file) if place.layer is not None else []
    # The shapes are now known to be the file's, so these are no larger than it is.
    if len(pieces) == 1:
        pieces = [pieces[0]._replace(rows=place.rows, columns=place.columns)]
    return [piece._replace(scale=_scale_of(piece, places, file)) for piece in pieces]


def _in_other_form(
    place: Place, places: Mapping[str, Place], file: Mapping[str, Shaped]
) -> list[Piece]:
    layer, own, kind = (*place.gguf.rsplit(".", 2), "")[:3]
    axis = -min(len(place.shape), 2)

    def with_rows(count: int) -> tuple[int, ...]:
        return (*place.shape[:axis], count, *place.shape[axis:][1:])

    for joined, parts in _JOINED.items():
        name, names = f"{layer}.{joined}.{kind}", [f"{layer}.{part}.{kind}" for part in parts]
        if own in parts and name in file and all(each in places for each in names):
            counts = [places[each].shape[axis] for each in names]
            _check(place, name, file[name].shape, with_rows(sum(counts)))
            return [Piece(name, place.shape, sum(counts[: parts.index(own)]))]
        if own == joined and place.rows is None and all(each in file for each in names):
            counts = [(1, 1, *file[each].shape)[axis] for each in names]
            for each, count in zip(names, counts, strict=True):
                _check(place, each, file[each].shape, with_rows(count))
            place.check_shape(name, with_rows(sum(counts)), place.shape)
            runs = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
            return [
                Piece(each, with_rows(len(run)), rows=run)
                if axis == -2
                else Piece(each, with_rows(len(run)), columns=run)
                for each, run in zip(names, runs, strict=True)
            ]
    return []


def _check(place: Place, name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    """ggml doesn't count leading axes of one."""
    if (1,) * (4 - len(shape)) + shape != (1,) * (4 - len(expected)) + expected:
        place.check_shape(name, shape, expected)


def _scale_of(piece: Piece, places: Mapping[str, Place], file: Mapping[str, Shaped]) -> str | None:
    name = piece.name.removesuffix("weight") + "scale"
    if len(piece.shape) < 2 or name in places or name not in file:
        return None
    expected = piece.shape[:-2] or (1,)
    if file[name].shape != expected:
        shapes = f"{list(file[name].shape)}; expected {list(expected)}"
        raise FormatError(f"tensor {quoted(name)} has the shape {shapes}")
    return name
