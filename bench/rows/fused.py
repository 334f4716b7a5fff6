"""The products that `gg.torch` fuses, on SmolLM2-135M's shapes, beside their separate calls."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

import gg.cpu
from bench.harness import arrays
from bench.harness.arrays import Array
from bench.harness.contest import Call, Entry, Problem, Row, Section, Target, Unavailable
from bench.harness.records import cores

_WIDTH = 576
_SEPARATE = "separate"
# Each layer's weights, and its two spellings. Both allocate their results.
_LAYERS = {
    "qkv": (
        (576, 192, 192),
        "linears(x, weights, (None, None, None))[2]",
        "(linear(x, a), linear(x, b), linear(x, c))[2]",
    ),
    "gated": (
        (1536, 1536),
        "fused(x, a, activation='silu', up=b)",
        "swiglu(gate := linear(x, a), linear(x, b), out=gate)",
    ),
}


def _entries(layer: str, kind: str, rows: int) -> list[Entry]:
    if cores() < 2:
        raise Unavailable("needs two cores")
    widths, fused, separate = _LAYERS[layer]
    x = arrays.uniform((rows, _WIDTH), bound=1)
    weights = [
        gg.cpu.quantize(arrays.uniform((n, _WIDTH), seed=1 + i, bound=_WIDTH**-0.5), kind)
        for i, n in enumerate(widths)
    ]
    first, *_, last = (x.astype(np.float64) @ gg.cpu.cast(w, "float64").T for w in weights)
    expected = last if layer == "qkv" else first / (1 + np.exp(-first)) * last
    work = 2 * rows * sum(widths) * _WIDTH
    problem = Problem(layer, (x,), None, expected, work, 0.05, lambda y: y)
    packed = [gg.cpu.pack(weight, compute="int8") for weight in weights]

    def spell(code: str, x: Array, out: None) -> list[Call]:
        functions = {"linear": gg.cpu.linear, "swiglu": gg.cpu.swiglu}
        private = {"linears": gg.cpu._linears, "fused": gg.cpu._fused_linear}
        operands = {"x": x, "weights": packed, **dict(zip("abc", packed, strict=False))}
        return [Call(code, {**functions, **private, **operands})]

    return [
        Entry("gg", "gg", problem, "ours", threads=2, spell=partial(spell, fused)),
        Entry(_SEPARATE, "gg", problem, "reference", threads=2, spell=partial(spell, separate)),
    ]


def rows() -> Iterator[Row]:
    for layer, kind, count in product(_LAYERS, ("Q4_0", "Q8_0"), (1, 512)):
        build = partial(_entries, layer, kind, count)
        yield Row(f"fused/{layer}-{kind}/{count}", build, [Target(1.1, _SEPARATE)], "GOP/s")


SECTIONS = (
    Section(
        "fused",
        "Fused products",
        "Two threads, on weights that are packed for int8 and lie in the cache. The size is the "
        "rows of `x`. “qkv” is three projections of one `x`, and “gated” is the first half of the "
        "MLP: two projections and `swiglu`.",
    ),
)
