"""Compare the values of two checkpoints, as plain data that is also the JSON of `gg diff`."""

import threading
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import TypedDict

from gg import cpu
from gg.checkpoint._common.messages import StrPath
from gg.checkpoint._read.files import TensorReader
from gg.checkpoint._read.mapping import is_readable, load_weights
from gg.checkpoint._read.shards import Weights
from gg.checkpoint._sources.decoding import decoded_tensors
from gg.checkpoint._sources.schemes import Scheme
from gg.checkpoint._sources.source import Reader, Source, Stored
from gg.checkpoint._survey.distance import Distance
from gg.checkpoint._survey.scan import PIECE_VALUES, decoded, stored_pieces

# Each holds a few MiB and two descriptors, and more would wait for the disk or the GIL.
_MOST_THREADS = 8


class _Named(TypedDict, total=False):
    name: str  # in a folder whose tensor is compared under GGUF's name


class Side(_Named):
    type: str
    shape: list[int]


class Difference(TypedDict):
    name: str
    a: Side | None  # None where the checkpoint lacks the tensor
    b: Side | None


class ValueDifference(Difference):
    values: int
    changed: int
    non_finite: int  # those of `changed` with a NaN or an infinity on either side
    largest: float  # these three leave out NaNs and infinities
    rms: float
    relative_rms: float  # over the RMS of A


class Comparison(TypedDict):
    equal: bool | None  # None if only unreadable tensors could tell
    tensors: int
    tensors_equal: int
    missing: list[Difference]
    reshaped: list[Difference]
    unreadable: list[Difference]
    changed: list[ValueDifference]  # worst first
    retyped: list[Difference]  # with equal values
    warnings: list[str]


class Diff:
    """Two checkpoints whose headers are read. `run` reads their tensors."""

    def __init__(self, a: StrPath, b: StrPath) -> None:
        paths, both = (Path(a), Path(b)), (load_weights(a), load_weights(b))
        sides = [dict[str, Source](_as_stored(each)) for each in both]
        warnings = [list(each.warnings) for each in both]
        self._converted: int | None = None
        is_gguf = [each.files[0].header.format == "gguf" for each in both]
        for own, other in ((0, 1), (1, 0)):
            is_source = is_gguf[other] and not is_gguf[own] and paths[own].is_dir()
            if is_source and not sides[0].keys() & sides[1].keys():
                # Here, so that other comparisons don't wait for the tables of all families.
                from gg.checkpoint._survey.converted import as_in_gguf

                try:
                    sides[own], self._converted = (
                        as_in_gguf(paths[own], both[own], warnings[own]),
                        own,
                    )
                except ValueError as error:
                    warnings[own].append(f"its names can't be translated to GGUF's: {error}")
        for own, other in ((0, 1), (1, 0)):
            if is_gguf[own] and _is_scaled(sides[own], sides[other]):
                kept = {name: t for name, t in sides[own].items() if name in sides[other]}
                sides[own] = kept | decoded_tensors(both[own], Scheme(), [])
        self._a, self._b = sides
        self._warnings = [
            f"in {side}: {warning}"
            for side, own in zip("AB", warnings, strict=True)
            for warning in own
        ]
        self._common = [name for name in self._a if name in self._b]
        self._paired = [n for n in self._common if self._a[n].shape == self._b[n].shape]
        self.values = sum(self._a[name].size for name in self._paired)

    def run(self, advance: Callable[[int], None] = lambda values: None) -> Comparison:
        """`advance` hears of each part of `values` as it is done, from any thread."""
        distances = dict(zip(self._paired, self._distances(advance), strict=True))
        names = list(self._a | self._b)
        missing = [name for name in names if name not in self._a or name not in self._b]
        reshaped = [name for name in self._common if name not in distances]
        unreadable = [name for name, distance in distances.items() if distance is None]
        changed = [self._measured(name, d) for name, d in distances.items() if d and d.changed]
        changed.sort(key=lambda row: (row["non_finite"], row["largest"], row["rms"]), reverse=True)
        same = [name for name, distance in distances.items() if distance and not distance.changed]
        retyped = [n for n in same if self._a[n].type.name != self._b[n].type.name]
        return Comparison(
            equal=False if missing or reshaped or changed else (None if unreadable else True),
            tensors=len(names),
            tensors_equal=len(same),
            missing=list(map(self._described, missing)),
            reshaped=list(map(self._described, reshaped)),
            unreadable=list(map(self._described, unreadable)),
            changed=changed,
            retyped=list(map(self._described, retyped)),
            warnings=self._warnings,
        )

    def _distances(self, advance: Callable[[int], None]) -> list[Distance | None]:
        stopped, pending = threading.Event(), iter(self._paired)
        distances: dict[str, Distance | None] = {}
        errors: list[Exception] = []

        def step(values: int) -> None:
            if stopped.is_set():  # or Ctrl-C would wait for the end of a large tensor
                raise InterruptedError
            advance(values)

        def work() -> None:
            try:
                for name in pending:
                    distances[name] = _distance(self._a[name], self._b[name], step)
            except Exception as error:
                errors.append(error)
                stopped.set()

        helpers = []
        try:
            for _ in range(min(cpu.num_threads(), _MOST_THREADS, len(self._paired)) - 1):
                helper = threading.Thread(target=work, name="gg-diff")
                with suppress(RuntimeError):  # the system refuses it, so the others do more
                    helper.start()
                    helpers.append(helper)
            work()
            for helper in helpers:
                helper.join()
        finally:
            stopped.set()
        if errors:
            raise errors[0]
        return [distances[name] for name in self._paired]

    def _described(self, name: str) -> Difference:
        sides: list[Side | None] = []
        for number, tensor in enumerate((self._a.get(name), self._b.get(name))):
            side = Side(type=tensor.type.name, shape=list(tensor.shape)) if tensor else None
            if tensor and side and number == self._converted:
                side["name"] = tensor.name
            sides.append(side)
        return Difference(name=name, a=sides[0], b=sides[1])

    def _measured(self, name: str, distance: Distance) -> ValueDifference:
        return ValueDifference(
            **self._described(name),
            values=self._a[name].size,
            changed=distance.changed,
            non_finite=distance.non_finite,
            largest=distance.largest,
            rms=distance.rms,
            relative_rms=distance.relative_rms,
        )


def _as_stored(weights: Weights) -> dict[str, Stored]:
    return {t.name: Stored(file, t) for file in weights.files for t in file.header.tensors}


def _is_scaled(tensors: dict[str, Source], other: dict[str, Source]) -> bool:
    """Whether a GGUF's weight has a multiplier that the other side must hold in its values."""
    weights = (n for n, t in tensors.items() if t.type.name in ("NVFP4", "F8_E4M3") and n in other)
    names = (name.removesuffix("weight") + "scale" for name in weights)
    return any(name in tensors and name not in other for name in names)


def _byte_order(tensor: Source) -> str:
    return tensor.file.header.byte_order if isinstance(tensor, Stored) else "little"


def _is_readable(tensor: Source) -> bool:
    return not isinstance(tensor, Stored) or is_readable(tensor.file.header, tensor.type)


def _pieces(a: Source, b: Source) -> Generator[tuple[memoryview, memoryview], None, None]:
    """The bytes of the same values on each side."""
    if isinstance(a, Stored) and isinstance(b, Stored):  # whose types may be unknown
        with TensorReader(a.file) as first, TensorReader(b.file) as second:
            yield from zip(
                stored_pieces(first, a.entry), stored_pieces(second, b.entry), strict=True
            )
        return
    with Reader() as one, Reader() as other:
        for span in a.spans(PIECE_VALUES, by_matrix=len(a.shape) > 2):
            yield a.read(one, span).data, b.read(other, span).data


def _have_equal_bytes(a: Source, b: Source, advance: Callable[[int], None]) -> bool:
    """That is the common case, and the only answer for a type that we can't decode."""
    if not (isinstance(a, Stored) and isinstance(b, Stored) and a.file.header.knows_size(a.entry)):
        return False
    if (a.type, a.stored_bytes, _byte_order(a)) != (b.type, b.stored_bytes, _byte_order(b)):
        return False
    with closing(_pieces(a, b)) as pieces:
        for old, new in pieces:
            if old.tobytes() != new.tobytes():
                return False
            advance(0)
    return True


def _distance(a: Source, b: Source, advance: Callable[[int], None]) -> Distance | None:
    """How far apart two tensors of one shape are, or None if we can't tell."""
    distance = Distance()
    is_equal = not a.size or _have_equal_bytes(a, b, advance)
    if is_equal or not (_is_readable(a) and _is_readable(b)):
        advance(a.size)
        return distance if is_equal else None
    with closing(_pieces(a, b)) as pieces:
        for old, new in pieces:
            values = decoded(old, a.type, _byte_order(a))
            distance.add(values, decoded(new, b.type, _byte_order(b)))
            advance(values.size)
    return distance
