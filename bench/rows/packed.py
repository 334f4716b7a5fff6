"""`linear` on packed weights, on a large square and on the shapes of SmolLM2-135M."""

import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

import gg
import gg.cpu
from bench import peers
from bench.harness import arrays
from bench.harness.arrays import Array, M
from bench.harness.contest import Call, Entry, Problem, Row, Section, Target, Unavailable
from bench.peers import limits
from bench.report import tables

Weight = Array | gg.Quantized
Shape = tuple[int, int]

_SQUARE = (4096, 4096)
_UP, _DOWN, _QUERY, _KEY = (1536, 576), (576, 1536), (576, 576), (192, 576)
_BLOCKS_OF_32 = ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL", "MXFP4")
_BLOCKS_OF_256 = ("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS")
# What SmolLM2's files hold: its Q4_K_M has blocks of 256 only where the rows are long enough.
_SMALL_MODEL = (
    *product(["Q5_0"], (_KEY, _QUERY)),
    *product(("Q4_0", "Q5_0", "Q8_0"), [_UP]),
    *product(("Q4_K", "Q6_K"), [_DOWN]),
)
_CYCLED_BYTES = 256 * M
_DISTINCT_ROWS = 64
_TOLERANCES = {"float32": 1e-4, "bf16": 0.02, "int8": 0.05}


def _weight(kind: str, shape: Shape) -> Weight:
    n, k = shape
    if kind not in _BLOCKS_OF_32 + _BLOCKS_OF_256:
        return arrays.uniform(shape, kind, bound=k**-0.5)
    few = np.random.default_rng(0).normal(0, k**-0.5, (_DISTINCT_ROWS, k)).astype(np.float32)
    blocks = peers.load("ggml_api").quantize(few, kind).data
    return gg.Quantized(np.tile(blocks, (n // _DISTINCT_ROWS, 1)), kind)


@functools.cache
def _cycled_memory() -> Array:
    return np.empty(_CYCLED_BYTES, np.uint8)


@functools.cache
def _ones() -> Array:
    return np.ones(_CYCLED_BYTES // 4, np.int32)


def _copies(weight: Weight) -> Sequence[Weight]:
    data = weight.data if isinstance(weight, gg.Quantized) else weight
    count = _CYCLED_BYTES // data.nbytes
    stack = _cycled_memory()[: count * data.nbytes].view(data.dtype).reshape(count, *data.shape)
    stack[...] = data
    if isinstance(weight, gg.Quantized):
        return [gg.Quantized(each, weight.format) for each in stack]
    return list(stack)


def _problem(rows: int, weight: Weight, tolerance: float, outlier: float = 1) -> Problem:
    """Its operands are x and a list of weights: one, or for one row enough to empty the cache."""
    n, k = weight.shape
    x = arrays.uniform((rows, k), seed=1, bound=1)
    x[:, k // 3] *= outlier
    checked = np.r_[0:n:61, n - 1]
    expected = x.astype(np.float64) @ gg.cpu.cast(weight[checked], "float64").T
    weights = _copies(weight) if rows == 1 else [weight]
    work = 2 * rows * n * k * len(weights)
    out = arrays.empty((rows, n))
    return Problem("linear", (x, weights), out, expected, work, tolerance, lambda y: y[:, checked])


def _gg(compute: Any, x: Array, weights: Sequence[Weight], out: Array) -> list[Call]:
    ready = [gg.cpu.pack(each, compute=compute) for each in weights] if compute else weights
    names = {"linear": gg.cpu.linear, "x": x, "weights": ready, "out": out}
    return [Call("for w in weights: linear(x, w, out=out)", names)]


def _ggml(x: Array, weights: Sequence[Weight], out: Array) -> list[Call]:
    return list(peers.load("ggml").mul_mat(x, weights, out))


def _numpy(x: Array, weights: Sequence[Array], out: Array) -> list[Call]:
    return list(peers.load("numpy").linear(x, weights[0], out))


def _peer(name: str) -> Callable[..., list[Call]]:
    return lambda *operands: getattr(peers.load("packed_peers"), name)(*operands)


def _ours_and_limit(compute: str, problem: Problem) -> list[Entry]:
    x, weights = problem.operands
    ours = Entry("gg", "gg", problem, "ours", spell=partial(_gg, compute))
    if len(x) > 1:
        return [ours, *limits.peak(compute)]
    size = sum(each.nbytes for each in weights)
    return [ours, limits.read(_ones()[: size // 64 * 16], problem.work)]


def int8_entries(weight: Weight, rows: int) -> list[Entry]:
    problem = _problem(rows, weight, _TOLERANCES["int8"])
    return [*_ours_and_limit("int8", problem), Entry("ggml", "ggml", problem, spell=_ggml)]


def _int8(kind: str, rows: int, shape: Shape) -> list[Entry]:
    return int8_entries(_weight(kind, shape), rows)


def _bf16(rows: int, shape: Shape) -> list[Entry]:
    if "avx512_bf16" not in gg.cpu.features():
        raise Unavailable("needs avx512_bf16")
    problem = _problem(rows, _weight("bf16", shape), _TOLERANCES["bf16"])
    x, weights = problem.operands
    problem = replace(problem, operands=(arrays.copied(x, "bf16"), weights))
    torch = Entry("torch", "torch", replace(problem, out=None), spell=_peer("torch_bf16"))
    return [*_ours_and_limit("bf16", problem), torch]


def _float32(rows: int, shape: Shape) -> list[Entry]:
    problem = _problem(rows, _weight("fp16", shape), _TOLERANCES["float32"])
    unpacked = Entry("unpacked", "gg", problem, "reference", spell=partial(_gg, None))
    numpy = [Entry("NumPy", "numpy", problem, spell=_numpy)] if rows > 1 else []
    return [*_ours_and_limit("float32", problem), unpacked, *numpy]


def _relative_rms(result: Array, expected: Array) -> float:
    return math.sqrt(np.mean(np.square(result - expected)) / np.mean(np.square(expected)))


def _outlier(rows: int, shape: Shape) -> list[Entry]:
    problem = replace(_problem(rows, _weight("Q4_0", shape), 0.5, 100), error=_relative_rms)
    return [
        *_ours_and_limit("int8", problem),
        Entry("ggml", "ggml", problem, spell=_ggml),
        Entry("ONNX Runtime", "onnxruntime", problem, spell=_peer("onnxruntime_4_bits")),
        Entry("torch", "torch", replace(problem, out=None), spell=_peer("torch_dynamic_int8")),
    ]


def _packing(kind: str, compute: str) -> list[Entry]:
    weight = _weight(kind, _SQUARE)
    product = _problem(2, weight, _TOLERANCES[compute])

    def read(packed: gg.cpu.Packed) -> Array:
        # The copy is of this build, even if the original is of the one that `--against` names.
        return gg.cpu.linear(product.operands[0], copy.copy(packed))

    def spell(out: None) -> list[Call]:
        names = {"pack": gg.cpu.pack, "weight": weight, "compute": compute}
        return [Call("pack(weight, compute=compute)", names, read=read)]

    problem = replace(product, operands=(), out=None, work=weight.nbytes)
    return [Entry("gg", "gg", problem, "ours", spell=spell)]


def _int8_target(kind: str, rows: int) -> Target:
    if rows == 1:
        return Target(1.2, "ggml", otherwise=Target(0.9, "read"))
    if rows < 512 or kind in _BLOCKS_OF_256:
        return Target(1.2, "ggml")
    has_dot_product = {"avx_vnni", "avx512_vnni", "dotprod"} & set(gg.cpu.features())
    return Target(1.4 if kind[1] in "58" and not has_dot_product else 2, "ggml")


def _limit_targets(kind: str, rows: int) -> list[Target]:
    if rows == 1 and kind in ("Q4_0", "Q4_K", "Q6_K", "Q8_0"):
        return [Target(0.9, "read")]
    has_vnni = {"avx_vnni", "avx512_vnni"} & set(gg.cpu.features())
    return [Target(0.7, "peak")] if rows == 512 and kind in _BLOCKS_OF_32 and has_vnni else []


def rows() -> Iterator[Row]:
    def row(
        name: str, count: int, shape: Shape, build: Callable[..., list[Entry]], *targets: Target
    ) -> Row:
        size = f"{count}x{shape[0]}x{shape[1]}"
        return Row(f"{name}/{size}", partial(build, count, shape), targets, "GOP/s")

    cases = (*_SMALL_MODEL, *product(_BLOCKS_OF_32 + _BLOCKS_OF_256, [_SQUARE]))
    for count, (kind, shape) in product((512, 32, 8, 1), cases):
        build = partial(_int8, kind)
        targets = _int8_target(kind, count), *_limit_targets(kind, count)
        yield row(f"packed-int8/{kind}", count, shape, build, *targets)
    shapes = (_QUERY, _UP, _DOWN, _SQUARE)
    for count, shape in product((512, 8), shapes):
        yield row("packed-bf16/bf16", count, shape, _bf16, Target(1, "torch"))
    for count, shape in product((512, 8, 1), shapes):
        targets = Target(1, "unpacked"), *[Target(1.05, "NumPy")] * (count == 512)
        yield row("packed-float32/fp16", count, shape, _float32, *targets)
    for count, shape in ((512, _UP), *product((512, 8, 1), [_SQUARE])):
        yield row("packed-outlier/Q4_0", count, shape, _outlier)
    for kind, compute in (
        *product(("Q4_0", "Q5_0", "Q8_0", "Q2_K", "Q4_K", "Q6_K"), ["int8"]),
        *product(("fp32", "fp16", "bf16", "e4m3"), ["float32"]),
        ("fp32", "bf16"),
    ):
        build = partial(_packing, kind, compute)
        yield Row(f"packing/{kind}-to-{compute}/4096x4096", build, unit="GB/s")


SECTIONS = (
    Section(
        "packed-int8",
        "Quantised weights, packed for int8",
        "The size is rows × n × k. ggml runs the faster of its plain and repacked layouts, and "
        "rounds `x` to 8 bits as gg does. One row meets 256 MiB of weights in turn, and “read” is "
        "a plain loop over as many bytes. More rows meet one weight, and “peak” is the dot-product "
        "instruction on registers alone: without VNNI, `vpmaddubsw` and an addition, which 8-bit "
        "codes need twice over. Every block of 32 also takes gg two or three float "
        "operations, on top of its eight dot products.",
    ),
    Section(
        "packed-bf16",
        "bf16",
        "torch runs oneDNN on a weight that it has reordered beforehand. Both are given `x` in "
        "bf16. torch returns bf16, and gg float32.",
    ),
    Section(
        "packed-float32",
        "float32",
        "“unpacked” is `linear` on the fp16 array itself. NumPy multiplies by a float32 copy.",
    ),
    Section(
        "packed-outlier",
        "Other 8-bit products, and their errors",
        "One column of `x` is 100 times the others, as in trained models. The error is the RMS "
        "against float64, relative to the result's. ONNX Runtime's `MatMulNBits` has the same "
        "4-bit weights, at accuracy level 4. torch's dynamic int8 stores them in 8 bits with a "
        "scale for each row, and rounds all of `x` with one scale.",
        partial(tables.comparison, errors=True),
    ),
    Section("packing", "`pack` itself", "In bytes of the weight, with the copy's fresh memory."),
)
