"""The words of the benchmark: a Row races Entries, each a library's Calls on a Problem."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from bench.harness.arrays import Array, sample
from gg._formulas import largest_error
from gg._timing import Statement

Role = Literal["ours", "peer", "reference"]
"""Only a peer can be "the fastest peer". References are memcpy, and gg in other settings."""


class Unavailable(Exception):
    """This machine lacks a peer, a model or a tool. The message says how to get it."""


class UsageError(Exception):
    """A command's arguments don't fit together."""


@dataclass(frozen=True)
class Call(Statement):
    """One library's spelling of a problem."""

    read: Callable[[Any], Array] = np.asarray
    """Turns what an allocating call returns into a NumPy array."""
    tolerance: float = 0
    """For a library that is less exact than the problem asks, by its own design."""
    figures: Mapping[str, float] = field(default_factory=dict)
    """More to publish beside the speed, such as recall or bytes."""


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
    error: Callable[[Array, Array], float] = largest_error
    """Of what `pick` found, against `expected`. It must not exceed the tolerance."""


@dataclass(frozen=True)
class Entry:
    name: str
    library: str
    """A key of bench.peers.LIBRARIES."""
    problem: Problem
    role: Role = "peer"
    isa: str | None = None
    threads: int = 1
    cold: bool = False
    spell: Callable[..., list[Call]] | None = None
    """`spell(*operands, out)` gives the calls, in place of the library module's function."""


@dataclass(frozen=True)
class Target:
    least: float
    against: str | None = None
    """An entry's name, or None for the fastest peer."""
    otherwise: "Target | None" = None
    """A second way to meet it. The results name the one that was met, or else the first."""


@dataclass(frozen=True)
class Row:
    id: str
    """group/what/size"""
    entries: Callable[[], list[Entry]]
    """Makes the arrays, so it is called only for the rows that run. The first entry is ours."""
    targets: Sequence[Target] = ()
    unit: str = "Gelem/s"
    """Work per second. A leading k, M, G or T scales it."""


@dataclass(frozen=True)
class Section:
    """A group of rows, or another record of the results file, on its module's page."""

    group: str
    title: str
    text: str = ""
    """Markdown: what the rows do, and how the contenders differ."""
    render: Callable[[Any], str] | None = None
    """One machine's rows, or its record, as Markdown. The default is `tables.comparison`."""
