"""Rows that race on one thread and on two."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial

import numpy as np

from bench.harness.arrays import Array, M
from bench.harness.contest import Call, Entry, Problem, Role, Row, Target
from bench.peers import LIBRARIES, limits

CYCLED_BYTES = 256 * M
"""Enough to empty the cache, when a call meets all of it in turn."""

# OpenMP's idle workers spin for milliseconds, on the core that the next contender needs.
_SETTLING_SECONDS = 0.015

Spell = Callable[..., list[Call]]


def on_each_count(
    name: str,
    size: str,
    entries: Callable[[int], list[Entry]],
    targets: Sequence[Target],
    unit: str,
) -> Iterator[Row]:
    yield Row(f"{name}/{size}", partial(entries, 1), targets, unit)
    yield Row(f"{name}-on-two-threads/{size}", partial(entries, 2), targets, unit)


def entry(library: str, problem: Problem, spell: Spell, threads: int, name: str = "") -> Entry:
    """`spell(threads, *operands, out)` gives the calls. A named entry of gg is a reference."""

    def settled(*operands: object) -> list[Call]:
        calls = spell(threads, *operands)
        pause = partial(time.sleep, _SETTLING_SECONDS)
        return [replace(call, prepare=pause) for call in calls] if threads > 1 else calls

    ours: Role = "reference" if name else "ours"
    role: Role = ours if library == "gg" else "peer"
    return Entry(
        name or LIBRARIES[library].title, library, problem, role, threads=threads, spell=settled
    )


@cache
def _ones() -> Array:
    return np.ones(2 * CYCLED_BYTES // 4, np.int32)


def plain_read(size: int, work: float, threads: int) -> Entry:
    """The limit: each thread sums its share of `size` bytes."""
    shares = np.split(_ones()[: size // (64 * threads) * 16 * threads], threads)
    reads = [limits.read(share, work) for share in shares]

    def spell(_: int, out: Array) -> list[Call]:
        first, *others = (each.spell(out)[0] for each in reads if each.spell)
        names = {"first": first, "others": others, "pool": ThreadPoolExecutor(threads)}
        code = "rest = pool.map(type(first).run, others); first.run(); list(rest)"
        return [Call(code, names) if others else first]

    return replace(entry("loops", reads[0].problem, spell, threads, "read"), role="reference")
