"""Reductions, division and mixed types, on 4 million 16-bit values."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

import gg.cpu
from bench import peers
from bench.harness import arrays, problems
from bench.harness.arrays import Array, M
from bench.harness.contest import Call, Entry, Problem, Row, Section, Target

_SHAPE = (4096, M // 1024)
_TARGETS = (Target(1.1, "torch"), Target(10, "NumPy"))


def _reduce(name: str, kind: str, axis: int | None) -> list[Entry]:
    x = arrays.uniform(_SHAPE, kind)
    expected = np.atleast_1d(getattr(np, name)(x.astype(np.float64), axis))
    scale = 1 if name == "max" else np.sqrt(x.size / expected.size)

    def pick(result: Array) -> Array:
        return np.asarray(np.atleast_1d(result).astype(np.float64) / scale)

    operands = (name, x, axis)
    problem = Problem("reduce", operands, None, expected / scale, x.size, 1e-4, pick)
    return problems.race(problem, "numpy", "torch")


def _divide(kind: str) -> list[Entry]:
    x, y = arrays.uniform(_SHAPE, kind), arrays.uniform(_SHAPE, kind, seed=1)
    y[abs(y) < 0.01] = 1
    return problems.race(problems.binary("div", x, y), "numpy", "torch")


def _mixed() -> list[Entry]:
    x, y = arrays.uniform(_SHAPE, "bf16"), arrays.uniform(_SHAPE, seed=1)
    expected = (arrays.sample(x).astype(np.float32) + arrays.sample(y)).astype(x.dtype)
    problem = Problem("binary", ("add", x, y), arrays.empty(_SHAPE, "bf16"), expected, x.size)

    def spell(name: str, x: Array, y: Array, out: Array) -> list[Call]:
        names = {name: gg.cpu.add, "x": x, "y": y, "out": out}
        return [Call("add(x, y, out=out, dtype='bf16')", names)]

    def torch(name: str, *operands: Array) -> list[Call]:
        module = peers.load("torch").torch
        x, y, out = (module.from_dlpack(gg.to_dlpack(each)) for each in operands)
        return [Call("add(x, y, out=out)", {name: module.add, "x": x, "y": y, "out": out})]

    return [
        Entry("gg", "gg", problem, "ours", spell=spell),
        Entry("torch", "torch", problem, spell=torch),
    ]


def rows() -> Iterator[Row]:
    for name, kind, axis in product(("sum", "max"), ("fp16", "bf16"), (None, 0, 1)):
        what = f"{name}-{kind}" + ("" if axis is None else f"-axis-{axis}")
        yield Row(f"sums/{what}/4M", partial(_reduce, name, kind, axis), _TARGETS)
    for kind in ("fp16", "bf16"):
        yield Row(f"division/{kind}/4M", partial(_divide, kind), _TARGETS)
    yield Row("mixed-types/bf16-plus-fp32-to-bf16/4M", _mixed)


SECTIONS = (
    Section(
        "sums",
        "`sum` and `max`",
        "The array is 4,096 × 1,024. NumPy is asked for a float32 sum, since its own is far off. "
        "torch runs the faster of a float32 sum and one that it rounds to 16 bits.",
    ),
    Section("division", "`div`"),
    Section("mixed-types", "`dtype=`"),
)
