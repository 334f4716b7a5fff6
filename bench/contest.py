"""The words of the benchmark: a Row races Entries, each a library's Calls on a Problem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bench.arrays import Array, sample
from gg._timing import Statement

Role = Literal["ours", "peer", "reference"]
"""Only a peer can be "the fastest peer". References are memcpy, and gg in other settings."""


class Unavailable(Exception):
    """This machine lacks a peer, a model or a tool. The message says how to get it."""


@dataclass(frozen=True)
class Call(Statement):
    """One library's spelling of a problem."""

    read: Callable[[Any], Array] = np.asarray
    """Turns what an allocating call returns into a NumPy array."""
    tolerance: float = 0
    """For a library that is less exact than the problem asks, by its own design."""


@dataclass(frozen=True)
class Problem:
    """Each library module answers it with `operation(*operands, out) -> list[Call]`."""

    operation: str
    operands: tuple[Any, ...]
    out: Array | None
    """None to have the library allocate."""
    expected: Array
    """What `pick` should find in the result."""
    work: float
    """What one call gets done, in the unit of the row: elements, bytes or operations."""
    tolerance: float = 0
    pick: Callable[[Array], Array] = sample
    initial: Array | None = None
    """What `out` holds before a call that works in place."""


@dataclass(frozen=True)
class Entry:
    name: str
    library: str
    """A module of bench.libraries."""
    problem: Problem
    role: Role = "peer"
    isa: str | None = None
    threads: int = 1
    cold: bool = False


@dataclass(frozen=True)
class Target:
    least: float
    against: str | None = None
    """An entry's name, or None for the fastest peer."""


@dataclass(frozen=True)
class Row:
    id: str
    """group/what/size"""
    entries: Callable[[], list[Entry]]
    """Makes the arrays, so it is called only for the rows that run. The first entry is ours."""
    targets: Sequence[Target] = ()
    unit: str = "Gelem/s"
