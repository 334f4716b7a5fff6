"""Compare the values of two checkpoints, as plain data that is also the JSON of `gg diff`."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypedDict

from gg import cpu
from gg.checkpoint._common.messages import StrPath
from gg.checkpoint._formats.header import TensorEntry
from gg.checkpoint._read.files import TensorFile, TensorReader
from gg.checkpoint._read.mapping import is_readable, load_weights
from gg.checkpoint._survey.distance import Distance
from gg.checkpoint._survey.scan import decoded, stored_pieces

# Each holds a few MiB and two descriptors, and more would wait for the disk or the GIL.
_MOST_THREADS = 8


class Side(TypedDict):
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


class _Stored(NamedTuple):
    file: TensorFile
    entry: TensorEntry

    @property
    def is_readable(self) -> bool:
        return is_readable(self.file.header, self.entry.type)

    @property
    def encoding(self) -> object:
        return self.entry.type, self.entry.nbytes, self.file.header.byte_order


class Diff:
    """Two checkpoints whose headers are read. `run` reads their tensors."""

    def __init__(self, a: StrPath, b: StrPath) -> None:
        both = load_weights(a), load_weights(b)
        self._a, self._b = (
            {
                entry.name: _Stored(file, entry)
                for file in each.files
                for entry in file.header.tensors
            }
            for each in both
        )
        self._warnings = [
            f"in {side}: {warning}"
            for side, weights in zip("AB", both, strict=True)
            for warning in weights.warnings
        ]
        self._common = [name for name in self._a if name in self._b]
        self._paired = [n for n in self._common if self._a[n].entry.shape == self._b[n].entry.shape]
        self.values = sum(self._a[name].entry.size for name in self._paired)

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
        retyped = [n for n in same if self._a[n].entry.type.name != self._b[n].entry.type.name]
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
        a, b = (
            Side(type=stored.entry.type.name, shape=list(stored.entry.shape)) if stored else None
            for stored in (self._a.get(name), self._b.get(name))
        )
        return Difference(name=name, a=a, b=b)

    def _measured(self, name: str, distance: Distance) -> ValueDifference:
        return ValueDifference(
            **self._described(name),
            values=self._a[name].entry.size,
            changed=distance.changed,
            non_finite=distance.non_finite,
            largest=distance.largest,
            rms=distance.rms,
            relative_rms=distance.relative_rms,
        )


def _distance(a: _Stored, b: _Stored, advance: Callable[[int], None]) -> Distance | None:
    """How far apart two tensors of one shape are, or None if we can't tell."""
    distance, size = Distance(), a.entry.size
    if not size:
        return distance
    with TensorReader(a.file) as first, TensorReader(b.file) as second:

        def pieces() -> "zip[tuple[memoryview, memoryview]]":
            return zip(stored_pieces(first, a.entry), stored_pieces(second, b.entry), strict=True)

        # Equal bytes are the common case, and the only answer for a type that we can't decode.
        if a.encoding == b.encoding and a.file.header.knows_size(a.entry):
            for old, new in pieces():
                if old.tobytes() != new.tobytes():
                    break
                advance(0)
            else:
                advance(size)
                return distance
        if not (a.is_readable and b.is_readable):
            advance(size)
            return None
        for old, new in pieces():
            values = decoded(first, a.entry, old)
            distance.add(values, decoded(second, b.entry, new))
            advance(values.size)
    return distance
