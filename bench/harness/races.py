"""What races on whole models share: llama.cpp's two tests, sides in processes, and their rows."""

import functools
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from bench.harness import records, terminal
from bench.harness.arrays import Array
from bench.harness.environment import level_the_field
from bench.harness.records import Result, Timing, rounded
from gg._timing import speedup

TESTS = {"pp512": (512, True), "tg128": (128, False)}
"""How many tokens, and whether they come at once."""
PAUSE_SECONDS = 0.2
"""OpenBLAS and OpenMP workers spin after a call, on the cores that the next contender needs."""


class Model(Protocol):
    length: int

    def __call__(self, tokens: Sequence[int]) -> Array: ...


def feed(model: Model, vocabulary: int, count: int, at_once: bool) -> tuple[float, Array]:
    """Feed `count` seeded tokens to an empty context. Returns the seconds and the last logits."""
    tokens = np.random.default_rng(0).integers(vocabulary, size=count).tolist()
    steps = [tokens] if at_once else [[token] for token in tokens]
    model.length = 0
    start = time.perf_counter()
    for step in steps:
        logits = model(step)
    return time.perf_counter() - start, logits


@functools.cache
def _all_cpus() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def share_cores(threads: int) -> None:
    """Later processes get the same cores, since a shared machine's cores differ in speed."""
    level_the_field(os.environ, threads)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, _all_cpus()[-threads:])


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def peak_mib() -> float:
    unit = 1 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


class Measured(NamedTuple):
    """One contender of a row."""

    role: str
    code: str
    seconds: Sequence[float]
    """Of each round."""
    tokens: int
    error: float | None
    """None if it shows no result."""
    figures: Mapping[str, float] = {}


def row(
    id: str,
    threads: int,
    contenders: Mapping[str, Measured],
    targets: Mapping[str | None, float],
    missing: Mapping[str, str],
) -> Result:
    """The first contender is ours."""
    per_token = {name: [s / each.tokens for s in each.seconds] for name, each in contenders.items()}
    ours = next(iter(per_token.values()))
    timings = {
        name: Timing(
            role=each.role,
            code=each.code,
            seconds=rounded(statistics.median(each.seconds)),
            work=each.tokens,
            error=each.error and rounded(each.error),
            ratio=[*map(rounded, speedup(ours, per_token[name]))],
            figures={label: rounded(figure) for label, figure in each.figures.items()},
        )
        for name, each in contenders.items()
    }
    return Result(
        id=f"{id}/{threads} thread{'s' * (threads > 1)}",
        unit="tokens/s",
        rounds=len(ours),
        targets=[(least, against) for against, least in targets.items()],
        timings=timings,
        missing=dict(missing),
    )


def publish(results: Iterable[Result], path: Path | None) -> None:
    """Prints each row as it comes, and stores it with the others of its group."""
    document = records.open_for_update(path) if path else {}
    for result in results:
        terminal.print_row(result, verbose=True)
        group = result["id"].partition("/")[0]
        rows = {each["id"]: each for each in (*document.get(group, []), result)}
        document[group] = [rows[id] for id in sorted(rows)]
        if path:
            records.save(path, document)
