"""linear, softmax and the norms, on the shapes of GPT-2 and of Llama 3 8B."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from bench.harness import problems
from bench.harness.arrays import Array, uniform
from bench.harness.contest import Entry, Problem, Row, Section, Target

# Weights as (n, k). These two take 74 and 112 MiB in 16 bits.
PAST_THE_CACHE = ((50_257, 768), (14_336, 4096))
_GPT2_MLP = ((3072, 768), (768, 3072))
_LLAMA_PROJECTION = (4096, 4096)
_LAYOUTS = ("nk", "kn")
_NUMPY, _NARROW_TORCH = "NumPy fp32", "torch 16-bit"
_PEERS = ("numpy", "torch", "ggml", "onnxruntime")


def linear_problem(kind: str, layout: str, rows: int, shape: tuple[int, int]) -> Problem:
    stored = uniform(shape if layout == "nk" else shape[::-1], kind, bound=shape[1] ** -0.5)
    return problems.linear(rows, stored if layout == "nk" else stored.T)


def _linear(kind: str, layout: str, rows: int, shape: tuple[int, int]) -> list[Entry]:
    problem = linear_problem(kind, layout, rows, shape)
    entries = [problems.ours(problem), Entry(_NUMPY, "numpy", problem)]
    if rows > 1:
        return [*entries, Entry("torch fp32", "torch", problem)]
    # Only on one row: on more, these two are slower than fp32 unless the CPU has 16-bit products.
    narrow = replace(problem, operation="linear_narrow", out=None, tolerance=0.05)
    return [*entries, Entry(_NARROW_TORCH, "torch", narrow), Entry("ggml", "ggml", problem)]


def _linear_row(kind: str, layout: str, rows: int, shape: tuple[int, int], *targets: Target) -> Row:
    name = f"linear/{kind}-{layout}/{rows}x{shape[0]}x{shape[1]}"
    return Row(name, partial(_linear, kind, layout, rows, shape), targets, "GFLOP/s")


def _row_wise(name: str, kind: str, shape: tuple[int, int]) -> list[Entry]:
    x = uniform(shape, kind)
    problem = problems.softmax(x) if name == "softmax" else problems.norm(name, x)
    return problems.race(problem, *_PEERS)


def _transposed(name: str, kind: str) -> list[Entry]:
    x = uniform((4096, 1024), kind).T

    def allocating(x: Array) -> Problem:
        problem = problems.softmax(x) if name == "softmax" else problems.norm(name, x)
        return replace(problem, out=None)

    contiguous = problems.variant("contiguous", allocating(np.ascontiguousarray(x)))
    return [problems.ours(allocating(x)), contiguous]


def _row_wise_rows(name: str, least: float, *shapes: tuple[int, int]) -> Iterator[Row]:
    cases = [*product(["fp32"], shapes), ("fp16", shapes[0]), ("bf16", shapes[0])]
    for kind, shape in cases:
        build = partial(_row_wise, name, kind, shape)
        yield Row(f"reduction/{name}-{kind}/{shape[0]}x{shape[1]}", build, [Target(least, "torch")])


def rows() -> Iterator[Row]:
    for shape, kind, layout in product(PAST_THE_CACHE, ("fp16", "bf16"), _LAYOUTS):
        yield _linear_row(kind, layout, 1, shape, Target(1.6, _NUMPY), Target(1.15, _NARROW_TORCH))
    for count in (8, 64, 512):
        for shape, kind, layout in product(_GPT2_MLP, ("fp16", "bf16"), _LAYOUTS):
            yield _linear_row(kind, layout, count, shape, Target(0.95, _NUMPY))
        for layout in _LAYOUTS if count < 512 else _LAYOUTS[:1]:
            yield _linear_row("fp16", layout, count, _LLAMA_PROJECTION, Target(0.95, _NUMPY))
    # One attention head: queries times keys, then probabilities times values.
    yield _linear_row("fp32", "nk", 128, (512, 64))
    yield _linear_row("fp32", "kn", 128, (64, 512))

    yield from _row_wise_rows("softmax", 1.5, (512, 512), (6144, 512), (12, 128), (1, 50_257))
    for name in ("layer_norm", "rms_norm"):
        yield from _row_wise_rows(name, 1.2, (512, 768), (512, 4096), (1, 768))
    for name, kind in product(("softmax", "layer_norm", "rms_norm"), ("fp32", "fp16")):
        build = partial(_transposed, name, kind)
        yield Row(f"transposed/{name}-{kind}/1024x4096", build, [Target(0.25, "contiguous")])


SECTIONS = (
    Section(
        "linear",
        "Matrix products",
        "The size is rows × n × k. `nk` weights are stored as in `torch.nn.Linear`, and `kn` ones"
        " as in GPT-2, passed as a transposed view. NumPy and “torch fp32” multiply by a float32 "
        "copy of the weights, made off the clock. On one row the weights are larger than the last"
        " cache. There, “torch 16-bit” always gets its faster layout, `nk`, and it and ggml round"
        " `x` to 16 bits, which gg doesn't. The two fp32 rows are the products of one attention "
        "head.",
    ),
    Section(
        "reduction",
        "Softmax and norms",
        "The norms allocate on every side, since torch's can't write into a given buffer.",
    ),
    Section(
        "transposed",
        "Softmax and norms of a transposed array",
        "The input is the transpose of a 4096 × 1024 array, and the result is laid out like it.",
    ),
)
