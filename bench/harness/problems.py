"""Each operation as a Problem, with its answer from NumPy or float64, and the usual entries."""

from dataclasses import replace
from typing import Any

import numpy as np

import gg
from bench.harness import arrays
from bench.harness.arrays import Array, sample, type_name
from bench.harness.contest import Entry, Problem
from bench.peers import LIBRARIES
from gg import _formulas as formulas

_TOLERANCE = {"fp32": 1e-5, "fp16": 2.0**-10, "bf16": 2.0**-7}
TABLE_TOLERANCE = 4e-3


def _float64(array: Array) -> Array:
    return array.astype(np.float64)


def _out(shape: tuple[int, ...], kind: str, allocating: bool) -> Array | None:
    return None if allocating else arrays.empty(shape, kind)


def cast(x: Array, kind: str, allocating: bool = False, check_all: bool = False) -> Problem:
    pick = arrays.whole if check_all else sample
    to = arrays.dtype(kind)
    out = _out(x.shape, kind, allocating)
    return Problem("cast", (x, to), out, pick(x).astype(to), x.size, pick=pick)


def activation(name: str, x: Array, check_all: bool = False) -> Problem:
    pick = arrays.whole if check_all else sample
    kind = type_name(x.dtype)
    expected = getattr(formulas, name)(_float64(pick(x)))
    out = arrays.empty(x.shape, kind)
    return Problem("activation", (name, x), out, expected, x.size, _TOLERANCE[kind], pick)


def through_table(gelu: Problem) -> Problem:
    """The same GELU problem on the same buffers, for `gelu_table`."""
    return replace(gelu, operands=("gelu_table", gelu.operands[1]), tolerance=TABLE_TOLERANCE)


def fill(n: int) -> Problem:
    out = arrays.empty(n)
    return Problem("fill", (1.5,), out, sample(np.full(n, 1.5)), n)


def binary(name: str, x: Array, y: Array | float, in_place: bool = False) -> Problem:
    ufunc = {"add": np.add, "mul": np.multiply, "div": np.divide}[name]
    spread_y = np.broadcast_to(np.asarray(y, x.dtype), x.shape)
    expected = ufunc(_float64(sample(x)), _float64(sample(spread_y))).astype(x.dtype)
    if in_place:
        return Problem("binary", (name, x, y), x, expected, x.size, initial=x.copy())
    out = arrays.empty(x.shape, type_name(x.dtype))
    return Problem("binary", (name, x, y), out, expected, x.size)


def get_rows(table: Any, count: int, allocating: bool) -> Problem:
    ids = arrays.random_ids(count, len(table))
    if isinstance(table, gg.Quantized):
        import gguf

        expected = gguf.dequantize(table.data[ids], gguf.GGMLQuantizationType[table.format])
    else:
        expected = table[ids].astype(np.float32)
    out = _out(expected.shape, "fp32", allocating)
    return Problem("get_rows", (table, ids), out, expected, expected.size, pick=arrays.whole)


def linear(rows: int, weight: Array) -> Problem:
    n, k = weight.shape
    x = arrays.uniform((rows, k), seed=1, bound=1)
    checked = np.r_[0:n:61, n - 1]
    expected = _float64(x) @ _float64(weight[checked]).T
    out = arrays.empty((rows, n))
    return Problem(
        "linear", (x, weight), out, expected, 2 * rows * n * k, 1e-4, lambda y: y[:, checked]
    )


def softmax(x: Array) -> Problem:
    kind = type_name(x.dtype)
    # Scaled so that the mean is 1: the probabilities of a long row would all pass as zero.
    columns = x.shape[-1]
    expected = sample(formulas.softmax(_float64(x))) * columns
    out = arrays.empty(x.shape, kind)
    return Problem(
        "softmax",
        (x,),
        out,
        expected,
        x.size,
        2 * _TOLERANCE[kind],
        lambda y: _float64(sample(y)) * columns,
    )


def norm(name: str, x: Array) -> Problem:
    """Allocating, since torch's norms can't write into a given buffer."""
    kind = type_name(x.dtype)
    seeds = (1, 2) if name == "layer_norm" else (1,)
    parameters = [arrays.uniform(x.shape[-1], kind, seed, bound=1) for seed in seeds]
    expected = sample(getattr(formulas, name)(*map(_float64, (x, *parameters))))
    return Problem("norm", (name, x, parameters), None, expected, x.size, 2 * _TOLERANCE[kind])


def ours(problem: Problem) -> Entry:
    return Entry("gg", "gg", problem, "ours")


def variant(name: str, problem: Problem, isa: str | None = None, threads: int = 1) -> Entry:
    """gg in another setting, to compare with."""
    return Entry(name, "gg", problem, "reference", isa, threads)


def race(problem: Problem, *peers: str) -> list[Entry]:
    return [ours(problem), *(Entry(LIBRARIES[peer].title, peer, problem) for peer in peers)]


def bytes_moved(problem: Problem) -> int:
    """Read plus written, for an elementwise problem with `out`."""
    assert problem.out is not None
    operands = (*problem.operands, problem.out)
    return sum(operand.nbytes for operand in operands if isinstance(operand, np.ndarray))


def memcpy(problem: Problem) -> Entry:
    """The limit: a copy that moves as many bytes, read plus written."""
    x = arrays.uniform(bytes_moved(problem) // 8)
    copy = Problem("copy", (x,), arrays.empty(x.shape), sample(x), problem.work)
    return Entry("memcpy", "memcpy", copy, "reference")
