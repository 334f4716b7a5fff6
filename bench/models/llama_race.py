"""Time examples/llama.py beside llama.cpp, and beside any llama-bench, on the same files.

pp512 reads a prompt of 512 tokens at once, and tg128 takes 128 tokens one at a time.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gg.cpu
from bench.harness import races, records, terminal
from bench.harness.arrays import Array
from bench.harness.contest import UsageError
from bench.harness.races import PAUSE_SECONDS, TESTS, Measured, new_process
from bench.harness.records import Result
from bench.models import llama_bench, llama_contenders, llama_files
from bench.models.llama_contenders import OURS, PEER
from bench.models.real_weights import CACHE
from gg._timing import interleave
from gg._timing_console import add_rounds_argument, positive_integer, progress_bar


class _Model(NamedTuple):
    computes: Mapping[str, str | None]
    """Its files, with the `compute` that gg runs them in. None is mapped and unpacked."""
    widths: llama_files.Widths | None = None
    """Of a model with random weights."""
    layers: int = 0


def _in_int8(*dtypes: str) -> dict[str, str | None]:
    return dict.fromkeys(dtypes, "int8")


_MODELS = {
    "4b-widths": _Model(_in_int8("Q4_0", "Q4_K_M", "Q8_0", "IQ4_XS"), llama_files.QWEN3_4B, 4),
    "smollm2": _Model(_in_int8("Q4_0", "Q4_K_M", "Q8_0") | {"F16": "float32", "BF16": "bf16"}),
    "llama3-8b": _Model(_in_int8("Q4_K_M") | {"F16": None}, llama_files.LLAMA3_8B, 32),
}
_TRIAL_TOKENS = {"pp512": 32, "tg128": 4}
# Between the two sides' logits, as a share of their spread. Each rounds activations its own way,
# which makes about 0.1 over 32 layers. Unrelated logits make 1.4.
_TOLERANCE = 0.3


def _targets(model: str, dtype: str, test: str) -> dict[str | None, float]:
    if model == "4b-widths":
        return {None: 1.0 if test == "tg128" else 2.0 if dtype == "Q4_0" else 1.2}
    if model != "smollm2":
        return {}
    if _MODELS[model].computes[dtype] != "int8":
        return {PEER: 1.3 if test == "pp512" else 1.0}
    has_byte_dots = any(name.endswith(("vnni", "dotprod")) for name in gg.cpu.features())
    return {PEER: 1.15 if test == "tg128" else 2.0 if has_byte_dots else 1.5}


def _disagreement(ours: Array, theirs: Array) -> float:
    error = float(np.std(ours - theirs) / np.std(theirs))
    if not error <= _TOLERANCE:
        raise ValueError(f"the two sides' logits differ by {error:.2g} of their spread")
    return error


def _race(args: argparse.Namespace, dtype: str, path: Path, threads: int) -> Iterator[Result]:
    compute = _MODELS[args.model].computes[dtype]
    commands: dict[str, list[str]] = {}
    for name, command in args.llama_bench:
        commands.setdefault(name, []).append(command)
    with ExitStack() as stack, progress_bar(terminal.console) as progress:
        turns_in_all = (2 + len(commands)) * len(TESTS) * args.rounds
        task = progress.add_task(f"{dtype}: loading", total=turns_in_all)
        processes = {name: stack.enter_context(new_process()) for name in (OURS, PEER)}

        def feed(name: str, test: str, count: int) -> tuple[float, Array]:
            job = partial(llama_contenders.run, name, path, compute, threads, test, count)
            return processes[name].submit(job).result()

        def in_process(name: str, test: str) -> float:
            return feed(name, test, TESTS[test][0])[0]

        def turn(label: str, side: Callable[[], float]) -> float:
            progress.update(task, description=label, advance=1, refresh=True)
            time.sleep(PAUSE_SECONDS if threads > 1 else 0)
            return side()

        for test, (count, at_once) in TESTS.items():
            error = _disagreement(*(feed(name, test, _TRIAL_TOKENS[test])[1] for name in processes))
            tools = {
                name: llama_bench.LlamaBench(each, path, threads, test)
                for name, each in commands.items()
            }
            sides: dict[str, Callable[[], float]] = {
                **{name: partial(in_process, name, test) for name in processes},
                **tools,
            }
            turns = {n: partial(turn, f"{dtype} {test}: {n}", side) for n, side in sides.items()}
            seconds = interleave(turns, args.rounds)
            roles = {OURS: ("ours", f"compute={compute!r}"), PEER: ("peer", "llama_decode")}
            measured = {}
            for name, process in processes.items():
                peak = {"peak GiB": round(process.submit(races.peak_mib).result() / 1024, 2)}
                figures = {} if at_once else peak
                measured[name] = Measured(*roles[name], seconds[name], count, error, figures)
            for name, tool in tools.items():
                measured[name] = Measured("peer", tool.spelling, seconds[name], count, None)
            targets = _targets(args.model, dtype, test)
            yield races.row(f"{args.model}/{test}-{dtype}", threads, measured, targets, {})


@contextmanager
def _file(model: _Model, dtype: str) -> Iterator[Path]:
    """Made in another process, since a child inherits its parent's peak memory."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        make = partial(llama_files.smollm2, dtype)
        if model.widths:
            make = partial(
                llama_files.random_llama, model.widths, dtype, model.layers, Path(folder)
            )
        with new_process() as process:
            path = process.submit(make).result()
        yield path


def _results(args: argparse.Namespace, model: _Model) -> Iterator[Result]:
    for dtype in args.dtypes or model.computes:
        with _file(model, dtype) as path:
            for threads in args.threads:
                races.share_cores(threads)
                yield from _race(args, dtype, path, threads)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dtypes", nargs="*", type=str.upper, help="which of the model's files (default: all)")
    add("--model", choices=_MODELS, default="4b-widths", help="llama3-8b needs 20 GiB of disk")
    add("--layers", type=positive_integer, help="of a model with random weights, for a trial")
    add("--threads", type=positive_integer, nargs="+", default=[1, 2], help="default: 1 2")
    add(
        "--llama-bench",
        nargs=2,
        metavar=("NAME", "COMMAND"),
        action="append",
        default=[],
        help="another peer: the path of a llama-bench, with any options of its own. "
        "Of several commands under one name, the fastest counts",
    )
    add_rounds_argument(parser, default=3)
    records.add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    model = _MODELS[args.model]
    if unknown := [dtype for dtype in args.dtypes if dtype not in model.computes]:
        known = ", ".join(model.computes)
        raise UsageError(f"{args.model} has no {unknown[0]}; choose from {known}")
    if args.layers and (args.json or not model.widths):
        raise UsageError("--layers is for a trial with random weights, and without --json")
    for name, command in args.llama_bench:
        if name in (OURS, PEER):
            raise UsageError(f"--llama-bench: {name} is taken; choose another name")
        if not llama_bench.is_runnable(command):
            raise UsageError(f"--llama-bench: {command!r} doesn't start with a program's path")
    races.publish(_results(args, model._replace(layers=args.layers or model.layers)), args.json)
