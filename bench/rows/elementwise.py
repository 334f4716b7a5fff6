"""Activations and arithmetic: beside the peers, and on each instruction set."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import gg.cpu
from bench.harness import problems
from bench.harness.arrays import K, M, size_name, uniform
from bench.harness.contest import Entry, Problem, Row, Section, Target
from bench.report import tables

_ACTIVATION_TARGETS = {"gelu": 1.8, "gelu_erf": 1.7, "silu": 1.15}
_FORMS = ("vec_set", "add1", "acc", "acc1", "mul")
_ARITHMETIC_SIZES = (128, K, 8 * K, 64 * K, 512 * K)


def activation(name: str, kind: str, n: int) -> list[Entry]:
    problem = problems.activation(name, uniform(n, kind))
    entries = problems.race(problem, "numpy", "torch", "ggml", "onnxruntime")
    return [*entries, problems.memcpy(problem)]


def _form(form: str, n: int, kind: str) -> Problem:
    """One of ggml's vector operations, with its work counted in bytes."""
    if form == "vec_set":
        problem = problems.fill(n)
    else:
        y = 1.5 if form.endswith("1") else uniform(n, kind, seed=1)
        name = "mul" if form == "mul" else "add"
        problem = problems.binary(name, uniform(n, kind), y, in_place=form.startswith("acc"))
    return replace(problem, work=problems.bytes_moved(problem))


def arithmetic(form: str, n: int, kind: str = "fp32") -> list[Entry]:
    problem = _form(form, n, kind)
    return [*problems.race(problem, "numpy", "torch", "ggml", "numkong"), problems.memcpy(problem)]


def _other_isas() -> list[str]:
    return [isa for isa in gg.cpu.available_isas() if isa != gg.cpu.isa()]


def _arithmetic_on_each_isa(form: str, n: int) -> list[Entry]:
    problem = _form(form, n, "fp32")
    others = [problems.variant(isa, problem, isa) for isa in _other_isas()]
    return [*problems.race(problem, "numpy"), *others]


def _gelu_on_each_isa() -> list[Entry]:
    gelu = problems.activation("gelu", uniform(16 * M), check_all=True)
    table = problems.through_table(gelu)
    return [
        problems.ours(gelu),
        *(problems.variant(f"gelu, {isa}", gelu, isa) for isa in _other_isas()),
        *(problems.variant(f"gelu_table, {isa}", table, isa) for isa in gg.cpu.available_isas()),
        Entry("tanhf loop", "loops", gelu),
        Entry("table loop", "loops", table),
    ]


def rows() -> Iterator[Row]:
    for name, least in _ACTIVATION_TARGETS.items():
        for n in (64 * K, 16 * M):
            build = partial(activation, name, "fp32", n)
            yield Row(f"activation/{name}/{size_name(n)}", build, [Target(least)])
    yield Row("activation/gelu_quick/64K", partial(activation, "gelu_quick", "fp32", 64 * K))
    for kind in ("fp16", "bf16"):
        for n in (64 * K, 16 * M):
            build = partial(activation, "gelu", kind, n)
            yield Row(f"activation/gelu-{kind}/{size_name(n)}", build, [Target(6, "torch")])

    for form in _FORMS:
        for n in _ARITHMETIC_SIZES:
            name, targets = f"{form}/{size_name(n)}", [Target(2 if n <= K else 1.0)]
            yield Row(f"arithmetic/{name}", partial(arithmetic, form, n), targets, "GB/s")
    for kind in ("fp16", "bf16"):
        build = partial(arithmetic, "mul", 64 * K, kind)
        yield Row(f"arithmetic/mul-{kind}/64K", build, unit="GB/s")

    for form in _FORMS:
        for n in _ARITHMETIC_SIZES:
            build = partial(_arithmetic_on_each_isa, form, n)
            yield Row(f"isa/{form}/{size_name(n)}", build, unit="GB/s")
    targets = [Target(32, "tanhf loop"), Target(2.2, "table loop")]
    yield Row("isa-gelu/gelu/16M", _gelu_on_each_isa, targets, "Melem/s")


SECTIONS = (
    Section(
        "activation",
        "Activations",
        "`gelu` is the tanh form. ggml looks up `gelu` and `gelu_quick` in an fp16 table, and is "
        "checked to that table's accuracy only. NumPy's entry is the formula in in-place ufuncs.",
    ),
    Section(
        "isa-gelu",
        "GELU on each instruction set",
        "Seeded values, uniform on [−6, 6]. The two loops of [`loops.c`](../peers/loops.c) "
        "take one element at a time: one calls `tanhf`, and the other reads an fp16 table with "
        "the help of F16C. The error is against float64 over all the values: absolute for results"
        " below 1, and relative above.",
        render=tables.gelu_by_isa,
    ),
    Section(
        "arithmetic",
        "Arithmetic",
        "ggml's five forms: `vec_set(y, v)`, add1 (`z = x + v`), acc (`y += x`), acc1 (`y += v`) "
        "and mul (`z = x * y`). The bytes are those read plus those written. Up to 1K elements, "
        "these rows mostly measure the cost of a call from Python, which for ggml goes through "
        "ctypes.",
    ),
    Section("isa", "Arithmetic on each instruction set", render=tables.by_isa),
)
