"""Time gg.torch beside its peers, on one thread and on two, and say which targets it meets."""

import argparse
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import gg.cpu
from bench.harness import races, records
from bench.harness.arrays import Array
from bench.harness.contest import UsageError
from bench.harness.races import TESTS, new_process
from bench.harness.records import Result
from bench.models import llama_files, random_families
from bench.models import torch_contenders as contenders
from bench.models import torch_works as works
from bench.models.real_weights import CACHE
from bench.models.torch_contenders import EXACT, LLAMA_CPP, ONNX, OURS, TORCH, TRANSFORMERS
from gg._timing import interleave
from gg._timing_console import add_rounds_argument

ALONE = "gg on 1 thread"
_THREADS = (1, 2)
_PAUSE_SECONDS = 0.05  # for the last contender's workers to stop spinning
_GGUF_TARGETS = {
    "SmolLM2-Q4_K_M": {"tg128": {LLAMA_CPP: 0.7, TRANSFORMERS: 4.0}},
    "4B-widths-Q4_K_M": {"tg128": {LLAMA_CPP: 0.95}, "pp512": {LLAMA_CPP: 2.0}},
    **{
        f"{name}-Q4_K_M": {"tg128": {LLAMA_CPP: 0.85}, "pp512": {LLAMA_CPP: 1.5}}
        for name in random_families.MODELS
    },
}
_NAMES = (*works.WORKS, *_GGUF_TARGETS)
_SLOW_TOKENS = 16  # transformers alone would take most of the run
_MOST_ERROR = {OURS: 0.3, EXACT: 1e-4}


class Processes:
    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._started = stack, dict[str, ProcessPoolExecutor]()

    def call(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        library = name if name in contenders.OWN_PROCESS else TORCH
        if library not in self._started:
            self._started[library] = self._stack.enter_context(new_process())
        return self._started[library].submit(function, *arguments).result()


class Side(NamedTuple):
    turn: Callable[[int], float]
    """From a number of threads to seconds."""
    work: int
    error: float
    figures: Mapping[str, float] = {}


def _error(name: str, result: Array, expected: Array) -> float:
    error = float(np.linalg.norm(result - expected) / np.linalg.norm(expected))
    if not error <= _MOST_ERROR.get(name, np.inf):
        raise ValueError(f"{name} is off by {error:.2g}")
    return error


def _paused(turn: Callable[[int], float], threads: int) -> float:
    time.sleep(_PAUSE_SECONDS)
    return turn(threads)


def _race(sides: Mapping[str, Side], rounds: int) -> dict[str, list[float]]:
    turns = {
        f"{name}/{threads}": partial(_paused, side.turn, threads)
        for threads in _THREADS
        for name, side in sides.items()
    }
    return interleave(turns, rounds)


def _rows(
    id: str,
    seconds: Mapping[str, Sequence[float]],
    sides: Mapping[str, Side],
    targets: Mapping[str, float],
    missing: Mapping[str, str],
) -> Iterator[Result]:
    """The first side is ours."""
    ours, *peers = sides
    for threads in _THREADS:
        shown = {OURS: (ours, threads)} | {name: (name, threads) for name in peers}
        wanted = dict[str | None, float](targets.items())
        if threads > 1:
            shown[ALONE], wanted[ALONE] = (ours, 1), 1.0
        measured = {
            label: races.Measured(
                "ours" if label == OURS else "reference" if name.startswith(OURS) else "peer",
                name,
                seconds[f"{name}/{count}"],
                sides[name].work,
                sides[name].error,
                {} if label == ALONE else sides[name].figures,
            )
            for label, (name, count) in shown.items()
        }
        yield races.row(id, threads, measured, wanted, missing)


def _target(work: str) -> dict[str, float]:
    if work.startswith("MiniLM"):
        return {ONNX: 1.1 if works.WORKS[work].texts > 1 else 0.8}
    usual, with_vnni = (1.4, 2.0) if work.startswith("Whisper") else (1.7, 2.5)
    return {TORCH: with_vnni if any("vnni" in name for name in gg.cpu.features()) else usual}


def _forward(work: str, processes: Processes, args: argparse.Namespace) -> Iterator[Result]:
    names = [OURS, EXACT, TORCH, contenders.DYNAMIC]
    if work.startswith("MiniLM"):
        names += [ONNX, contenders.OPENVINO, contenders.TORCHAO]
    formats = contenders.OTHER_FORMATS if work.startswith("bert") else []
    names += formats
    inputs = processes.call(TORCH, works.inputs, work)
    results, missing = {}, {}
    for name in (name for name in names if name not in args.without):
        try:
            for threads in _THREADS:
                arguments = (name, work, inputs, threads)
                results[name] = processes.call(name, contenders.result, *arguments)
        except ModuleNotFoundError as error:
            missing[name] = f"{error.name} is not installed"
    tokens = works.WORKS[work].texts * works.WORKS[work].tokens
    sides = {
        name: Side(
            partial(processes.call, name, contenders.seconds, name, work, inputs),
            tokens,
            _error(name, result, results[TORCH]),
        )
        for name, result in results.items()
    }
    seconds = _race(sides, args.rounds)
    peers = [name for name in sides if not name.startswith(OURS)]

    def only(*names: str) -> dict[str, Side]:
        return {name: sides[name] for name in names}

    yield from _rows(f"torch-Q8_0/{work}", seconds, only(OURS, *peers), _target(work), missing)
    yield from _rows(f"torch-float32/{work}", seconds, only(EXACT, TORCH), {TORCH: 1.0}, {})
    if formats:
        yield from _rows(
            f"torch-formats/{work}", seconds, only(OURS, EXACT, *formats, TORCH), {}, {}
        )


def _gguf(work: str, processes: Processes, args: argparse.Namespace) -> Iterator[Result]:
    def run(name: str, test: str, count: int, threads: int) -> Any:
        return processes.call(name, contenders.on_gguf, name, path, threads, test, count)

    def turn(name: str, test: str, count: int, threads: int) -> float:
        return float(run(name, test, count, threads)[0])

    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        if work.startswith("SmolLM2"):
            path = llama_files.smollm2("Q4_K_M")
        elif (model := work.removesuffix("-Q4_K_M")) in random_families.MODELS:
            path = random_families.save(model, "Q4_K_M", Path(folder))
        else:
            path = llama_files.random_llama(llama_files.QWEN3_4B, "Q4_K_M", 4, Path(folder))
        with new_process() as process:
            memory = process.submit(contenders.memory_of_load, path).result()
        for test, targets in _GGUF_TARGETS[work].items():
            names = [name for name in (OURS, *targets) if name not in args.without]
            logits = {name: run(name, "pp512", 8, 1)[1] for name in names}
            sides = {}
            for name in names:
                count = _SLOW_TOKENS if name == TRANSFORMERS else TESTS[test][0]
                for threads in _THREADS:
                    run(name, test, 4, threads)
                error = _error(name, logits[name], logits[names[-1]])
                figures = memory if (name, test) == (OURS, "tg128") else {}
                sides[name] = Side(partial(turn, name, test, count), count, error, figures)
            yield from _rows(
                f"torch-gguf/{test}-{work}", _race(sides, args.rounds), sides, targets, {}
            )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    peers = [contenders.DYNAMIC, contenders.TORCHAO, *contenders.OWN_PROCESS, TRANSFORMERS]
    add = parser.add_argument
    add("filter", nargs="?", default="", help=f"a regex, for some of: {', '.join(_NAMES)}")
    add("--without", nargs="+", default=[], choices=peers, help="peers to leave out")
    add_rounds_argument(parser, default=5)
    records.add_json_argument(parser)


def _results(chosen: list[str], args: argparse.Namespace) -> Iterator[Result]:
    with ExitStack() as stack:
        processes = Processes(stack)
        for work in chosen:
            yield from (_forward if work in works.WORKS else _gguf)(work, processes, args)
            processes.call(TORCH, contenders.forget_models)


def run(args: argparse.Namespace) -> None:
    if not (chosen := [name for name in _NAMES if re.search(args.filter, name)]):
        raise UsageError(f"nothing matches {args.filter!r}; there are {', '.join(_NAMES)}")
    races.publish(_results(chosen, args), args.json)
