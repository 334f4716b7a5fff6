"""How speed goes with the size of the array and the number of threads."""

import itertools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

import gg.cpu
from bench.harness import problems
from bench.harness.arrays import Array, K, M, size_name, uniform
from bench.harness.contest import Call, Entry, Problem, Row, Section, Target, Unavailable
from bench.harness.records import cores
from bench.report import tables
from bench.rows import conversions, elementwise, lookups, reductions

_ONE_THREAD = "1 thread"
_ONE_EACH = "a thread a core"
_TWO_CALLERS = "two callers"
_SMALLER = "at 16M"
_GIGABYTE_ROWS_NEED = 6 * 2**30
_SWEEP_SIZES = [2**power for power in range(6, 25, 2)]

_BY_SIZE: dict[str, Callable[[int], Problem]] = {
    "fp32-to-fp16": lambda n: problems.cast(uniform(n), "fp16"),
    "bf16-to-fp32": lambda n: problems.cast(uniform(n, "bf16"), "fp32"),
    "gelu": lambda n: problems.activation("gelu", uniform(n)),
    "mul": lambda n: problems.binary("mul", uniform(n), uniform(n, seed=1)),
    "get_rows": lambda n: problems.get_rows(uniform((8 * K, K), "fp16"), n // K, allocating=False),
    "softmax": lambda n: problems.softmax(uniform((n // K, K))),
    "layer_norm": lambda n: problems.norm("layer_norm", uniform((n // K, K))),
    "linear": lambda n: replace(reductions.linear_problem("fp16", "nk", 1, (n // K, K)), work=n),
}


def _gigabyte(name: str) -> list[Entry]:
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < _GIGABYTE_ROWS_NEED:
        raise Unavailable(f"needs {_GIGABYTE_ROWS_NEED >> 30} GiB of memory")
    make = _BY_SIZE[name]
    return [problems.ours(make(256 * M)), problems.variant(_SMALLER, make(16 * M))]


def _threaded(make: Callable[[], Problem], *counts: int) -> list[Entry]:
    """The last count is ours, and the others are references."""
    if cores() < 2:
        raise Unavailable("needs two cores")
    problem = make()
    return [
        replace(problems.ours(problem), threads=counts[-1]),
        problems.variant(_ONE_THREAD, problem),
        *(problems.variant(f"{count} threads", problem, threads=count) for count in counts[:-1]),
    ]


def _half_each(name: str, x: Array, out: Array) -> list[Call]:
    (x0, x1), (out0, out1) = np.split(x, 2), np.split(out, 2)
    names = {"f": getattr(gg.cpu, name), "x0": x0, "x1": x1, "out0": out0, "out1": out1}
    code = "other = submit(f, x1, out=out1); f(x0, out=out0); other.result()"
    return [Call(code, names | {"submit": ThreadPoolExecutor(1).submit})]


def _gelu_on_two_threads() -> list[Entry]:
    entries = _threaded(partial(_BY_SIZE["gelu"], 16 * M), 2)
    return [*entries, replace(entries[1], name=_TWO_CALLERS, spell=_half_each)]


def _too_many_threads(make: Callable[[], Problem]) -> list[Entry]:
    problem = make()
    return [
        replace(problems.ours(problem), threads=4 * cores()),
        problems.variant(_ONE_EACH, problem, threads=cores()),
    ]


def _thread_rows() -> Iterator[Row]:
    for name, n in itertools.product(("gelu", "softmax", "linear"), (512 * K, 4 * M)):
        build = partial(_too_many_threads, partial(_BY_SIZE[name], n))
        yield Row(f"too-many-threads/{name}/{size_name(n)}", build, [Target(0.7, _ONE_EACH)])
    yield Row("two-threads/gelu/16M", _gelu_on_two_threads, [Target(0.97, _TWO_CALLERS)])
    for name, make in _BY_SIZE.items():
        if name != "bf16-to-fp32":
            for n in (K, 16 * K, 64 * K, 128 * K, 256 * K, 512 * K, M, 4 * M):
                build = partial(_threaded, partial(make, n), cores())
                yield Row(f"threads/{name}/{size_name(n)}", build, [Target(0.95, _ONE_THREAD)])


def _scaling_rows() -> Iterator[Row]:
    counts = [*(2**power for power in range(1, 12) if 2**power < cores()), cores()]
    product = partial(reductions.linear_problem, "fp16", "nk")
    cases: list[tuple[str, Callable[[], Problem], str]] = [
        *(
            (f"{name}/16M", partial(_BY_SIZE[name], 16 * M), "Gelem/s")
            for name in ("fp32-to-fp16", "gelu", "mul", "softmax", "layer_norm")
        ),
        ("get_rows-fp16/8192-ids", partial(lookups.sixteen_bit, "fp16", 8192), "Gelem/s"),
        ("linear-fp16/1x14336x4096", partial(product, 1, (14_336, 4096)), "GFLOP/s"),
        ("linear-fp16/512x3072x768", partial(product, 512, (3072, 768)), "GFLOP/s"),
    ]
    for name, make, unit in cases:
        build = partial(_threaded, make, *counts)
        yield Row(f"scaling/{name}", build, [Target(0.95, _ONE_THREAD)], unit)


def _sweep_rows() -> Iterator[Row]:
    for name, build, unit in (
        ("fp32-to-fp16", partial(conversions.with_out, "fp32", "fp16"), "Gelem/s"),
        ("bf16-to-fp32", partial(conversions.with_out, "bf16", "fp32"), "Gelem/s"),
        ("gelu", partial(elementwise.activation, "gelu", "fp32"), "Gelem/s"),
        ("mul", partial(elementwise.arithmetic, "mul"), "GB/s"),
    ):
        for n in _SWEEP_SIZES:
            yield Row(f"sweep/{name}/{size_name(n)}", partial(build, n), unit=unit)


def rows() -> Iterator[Row]:
    for name in ("fp32-to-fp16", "bf16-to-fp32", "gelu"):
        # Time per element within 15% of the smaller array's.
        yield Row(f"gigabyte/{name}/256M", partial(_gigabyte, name), [Target(0.87, _SMALLER)])
    yield from _thread_rows()
    yield from _scaling_rows()
    yield from _sweep_rows()


SECTIONS = (
    Section(
        "gigabyte",
        "A gigabyte",
        "Time per element at 256M elements should be within 15% of that at 16M.",
    ),
    Section(
        "threads",
        "Threads against size",
        "gg's speed with all cores allowed, over its speed with one. Small calls stay on the "
        "calling thread. The target is 0.95 everywhere, and a miss is in bold.",
        render=tables.thread_gains,
    ),
    Section(
        "two-threads",
        "What the pool costs",
        "One call on two threads, against two single-threaded callers that take half each: all "
        "that the machine's two cores give.",
    ),
    Section(
        "too-many-threads",
        "More threads than cores",
        "Four threads for each core, as in a container whose limit can't be seen.",
    ),
    Section("scaling", "Threads on large arrays", render=tables.by_threads),
    Section("sweep", "Throughput against size", "The figures behind the plots."),
)
