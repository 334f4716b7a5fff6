"""How speed goes with the size of the array and the number of threads."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from bench import problems
from bench.arrays import K, M, size_name, uniform
from bench.contest import Entry, Problem, Row, Target, Unavailable
from bench.records import cores
from bench.rows import conversions, elementwise, lookups, reductions

_ONE_THREAD = "1 thread"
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


def _thread_rows() -> Iterator[Row]:
    build = partial(_threaded, partial(_BY_SIZE["gelu"], 16 * M), 2)
    yield Row("threads/gelu-on-two/16M", build, [Target(1.6, _ONE_THREAD)])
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
