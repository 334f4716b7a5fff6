"""The formats of under four bits, and NVFP4: decoding them, and their packed products."""

import ctypes
from collections.abc import Iterator
from functools import partial

import numpy as np

import gg
import gg.cpu
from bench import peers
from bench.harness import arrays, problems
from bench.harness.arrays import Array
from bench.harness.contest import Call, Entry, Problem, Row, Section, Target
from bench.peers.foreign import pointer
from bench.rows.packed import int8_entries

_FORMATS = (
    *("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"),
    *("TQ1_0", "TQ2_0", "Q1_0", "Q2_0", "NVFP4"),
)
_SIDE = 4096
_DISTINCT_ROWS = 64


def _weight(kind: str) -> gg.Quantized:
    few = np.random.default_rng(0).normal(0, _SIDE**-0.5, (_DISTINCT_ROWS, _SIDE))
    blocks = peers.load("ggml_api").quantize(few, kind, np.ones(_SIDE)).data
    return gg.Quantized(np.tile(blocks, (_SIDE // _DISTINCT_ROWS, 1)), kind)


def _gg(weight: gg.Quantized, out: Array) -> list[Call]:
    names = {"cast": gg.cpu.cast, "weight": weight, "out": out}
    return [Call('cast(weight, "float32", out=out)', names)]


def _ggml(weight: gg.Quantized, out: Array) -> list[Call]:
    decode = peers.load("ggml_api").cpu_procedure(f"dequantize_row_{weight.format.lower()}")
    names = {"x": pointer(weight.data), "out": pointer(out), "n": ctypes.c_int64(out.size)}
    return [Call("dequantize_row(x, out, n)", {"dequantize_row": decode, **names})]


def _cast(kind: str) -> list[Entry]:
    weight = _weight(kind)
    expected, out = gg.base.dequantize(weight[::61]), arrays.empty(weight.shape)
    problem = Problem("cast", (weight,), out, expected, weight.size, pick=lambda y: y[::61])
    return [
        Entry("gg", "gg", problem, "ours", spell=_gg),
        Entry("ggml", "ggml", problem, spell=_ggml),
        problems.variant("fill", problems.fill(weight.size)),
    ]


def _product(kind: str, count: int) -> list[Entry]:
    return int8_entries(_weight(kind), count)


def rows() -> Iterator[Row]:
    for count, least in ((512, 1.1), (1, 1.0)):
        for kind in _FORMATS:
            name = f"small-int8/{kind}/{count}x{_SIDE}x{_SIDE}"
            yield Row(name, partial(_product, kind, count), [Target(least, "ggml")], "GOP/s")
    for kind in _FORMATS:
        yield Row(f"small-cast/{kind}/{_SIDE}x{_SIDE}", partial(_cast, kind), [Target(2, "ggml")])


SECTIONS = (
    Section(
        "small-int8",
        "Packed for int8",
        "The size is rows × n × k, and the method that of [the other formats](packed.md). The "
        "blocks are ggml's own, of normally distributed values.",
    ),
    Section(
        "small-cast",
        "To float32",
        "ggml runs its `dequantize_row` on the whole matrix. “fill” is "
        "`vec_set`, which stores as many floats past the cache and reads nothing.",
    ),
)
