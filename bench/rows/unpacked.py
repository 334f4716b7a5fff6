"""`linear` on quantised and fp8 weights that are read where they lie, beside gg's own fp16."""

import functools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import gg
from bench.harness import arrays
from bench.harness.arrays import Array
from bench.harness.contest import Call, Entry, Problem, Row, Section, Target
from gg._quantized import BLOCK_FORMATS

_FP16 = "gg fp16"
_FLOATS = {"fp16": np.dtype(np.float16), "e4m3": arrays.dtype("e4m3"), "e5m2": arrays.dtype("e5m2")}
_LARGE, _SMOLLM2 = (4096, 4096), ((576, 576), (1536, 576), (576, 1536))
_CYCLED_BYTES = 256 << 20


@functools.cache
def _pool(which: int) -> Array:
    """Bytes that are ordinary numbers in every format. Each side of a race has its own."""
    piece = np.random.default_rng(which).integers(0x28, 0x38, 1 << 20, dtype=np.uint8)
    return np.tile(piece, _CYCLED_BYTES >> 20)


def _weights(kind: str, shape: tuple[int, int], cycled: bool) -> list[Any]:
    values, size = BLOCK_FORMATS.get(kind) or (1, _FLOATS[kind].itemsize)
    nbytes = shape[0] * shape[1] // values * size
    count = _CYCLED_BYTES // nbytes if cycled else 1
    stored = _pool(kind == "fp16")[: count * nbytes].reshape(count, shape[0], -1)
    if kind == "MXFP4":  # where those bytes would be scales of 2⁻⁸⁰
        stored = np.where(np.arange(stored.shape[-1]) % size, stored[:1], 124).astype(np.uint8)
        stored = np.tile(stored, (count, 1, 1))
    return [gg.Quantized(w, kind) if values > 1 else w.view(_FLOATS[kind]) for w in stored]


def _spell(x: Array, weights: list[Any], out: Array) -> list[Call]:
    names = {"linear": gg.cpu.linear, "x": x, "weights": weights, "out": out}
    return [Call("[linear(x, w, out=out) for w in weights]", names)]


def _problem(kind: str, rows: int, shape: tuple[int, int]) -> Problem:
    weights = _weights(kind, shape, cycled=rows == 1)
    x = arrays.uniform((rows, shape[1]), seed=1, bound=1)
    checked = weights[-1][::61]
    values = gg.base.dequantize(checked) if kind in BLOCK_FORMATS else checked
    expected = x.astype(np.float64) @ values.astype(np.float64).T
    work = 2 * rows * shape[0] * shape[1] * len(weights)
    out = arrays.empty((rows, shape[0]))
    return Problem("linear", (x, weights), out, expected, work, 1e-2, lambda y: y[:, ::61])


def _entries(kind: str, rows: int, shape: tuple[int, int]) -> list[Entry]:
    return [
        Entry("gg", "gg", _problem(kind, rows, shape), "ours", spell=_spell),
        Entry(_FP16, "gg", _problem("fp16", rows, shape), "reference", spell=_spell),
    ]


def _row(kind: str, rows: int, shape: tuple[int, int]) -> Row:
    least = 0.9 if rows > 1 else 1.2 if kind in BLOCK_FORMATS else 1.0
    name = f"unpacked/{kind}/{rows}x{shape[0]}x{shape[1]}"
    return Row(name, partial(_entries, kind, rows, shape), [Target(least, _FP16)], "GFLOP/s")


def rows() -> Iterator[Row]:
    for count in (512, 1):
        for shape in _SMOLLM2:
            for kind in ("Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q6_K", "e4m3"):
                if shape[1] % BLOCK_FORMATS.get(kind, (1,))[0] == 0:
                    yield _row(kind, count, shape)
        kinds = [*BLOCK_FORMATS, "e4m3", "e5m2"] if count == 1 else ["Q4_0", "Q5_1", "Q6_K", "e4m3"]
        for kind in kinds:
            yield _row(kind, count, _LARGE)


SECTIONS = (
    Section(
        "unpacked",
        "Unpacked weights",
        "The size is rows × n × k. On one row, each side cycles through 256 MiB of weights. On "
        "512, all formats share one kernel, and differ only in how they are widened.",
    ),
)
