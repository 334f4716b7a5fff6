"""Casts among the float types."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bench.harness import problems
from bench.harness.arrays import K, M, size_name, uniform
from bench.harness.contest import Entry, Row, Section, Target

FOUR_CONVERSIONS = (("fp32", "fp16"), ("fp16", "fp32"), ("fp32", "bf16"), ("bf16", "fp32"))
_FP8_PAIRS = (("fp32", "e4m3"), ("e4m3", "fp32"), ("fp32", "e5m2"), ("e5m2", "fp32"))
_PEERS = ("numpy", "torch", "ggml", "numkong", "onnxruntime")
_WITH_OUT = "gg with out"
_OVER_NUMPY = {("fp32", "fp16"): 25, ("fp16", "fp32"): 15}


def with_out(source: str, target: str, n: int) -> list[Entry]:
    problem = problems.cast(uniform(n, source), target)
    return [*problems.race(problem, *_PEERS), problems.memcpy(problem)]


def _with_base(source: str, target: str, n: int) -> list[Entry]:
    entries = with_out(source, target, n)
    return [*entries, Entry("gg.base", "base", entries[0].problem, "reference")]


def _allocating(source: str, target: str, cold: bool) -> list[Entry]:
    x = uniform(16 * M, source)
    entries = problems.race(problems.cast(x, target, allocating=True), *_PEERS)
    if cold:
        return [replace(entry, cold=True) for entry in entries]
    return [*entries, problems.variant(_WITH_OUT, problems.cast(x, target))]


def _row(group: str, pair: tuple[str, str], n: int, *targets: Target) -> Row:
    build = _with_base if n == 64 * K else with_out
    return Row(f"{group}/{'-to-'.join(pair)}/{size_name(n)}", partial(build, *pair, n), targets)


def rows() -> Iterator[Row]:
    for pair in FOUR_CONVERSIONS:
        over_numpy = [Target(_OVER_NUMPY[pair], "NumPy")] if pair in _OVER_NUMPY else []
        yield _row("cast", pair, 64 * K, Target(1.0), *over_numpy)
    for pair in FOUR_CONVERSIONS:
        yield _row("cast", pair, 16 * M, Target(1.1))
    for pair in (("bf16", "fp16"), ("fp16", "bf16")):
        yield _row("cast", pair, 64 * K, Target(1.5))
    for pair in (("fp64", "fp32"), ("fp64", "fp16"), ("fp64", "bf16")):
        yield _row("cast", pair, 64 * K)

    for pair in FOUR_CONVERSIONS:
        name = f"allocating/{'-to-'.join(pair)}"
        yield Row(f"{name}/16M", partial(_allocating, *pair, cold=False), [Target(0.9, _WITH_OUT)])
        yield Row(f"{name}-cold/16M", partial(_allocating, *pair, cold=True))

    for pair in (*_FP8_PAIRS, ("bf16", "e4m3"), ("e4m3", "bf16")):
        yield _row("fp8", pair, 64 * K, Target(1.3))
    for pair in _FP8_PAIRS:
        yield _row("fp8", pair, 16 * M, Target(1.3))


SECTIONS = (
    Section(
        "cast",
        "Conversions",
        "From float64, torch goes through float32 and rounds twice. gg rounds once.",
    ),
    Section(
        "allocating",
        "Allocating the result",
        "Fresh memory costs a page fault for each page. In a loop gg reuses the memory of the "
        "result that was just freed. The cold rows time a first call, with nothing to reuse. ggml"
        " has no allocating call, so it writes into a new `numpy.empty`, which gets huge pages.",
    ),
    Section("fp8", "fp8"),
)
