"""llama.cpp's ggml: its row functions where it exports them, else a graph planned beforehand.

It has no allocating calls, so in those rows it writes into a new `numpy.empty`.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import gg
from bench.harness.arrays import Array, type_name
from bench.harness.contest import Call
from bench.harness.problems import TABLE_TOLERANCE
from bench.peers.foreign import ALLOCATE, pointer, with_new_out
from bench.peers.ggml_api import Graph, Weight, cpu_procedure

_FLOAT32 = np.dtype(np.float32)
# It rounds x to the weight's 16-bit type, or to 8-bit blocks.
_PRODUCT_TOLERANCE = 0.05


def cast(x: Array, dtype: np.dtype[Any], out: Array | None) -> list[Call]:
    pair = type_name(x.dtype), type_name(dtype)
    if set(pair) not in ({"fp32", "fp16"}, {"fp32", "bf16"}):
        return []
    convert = cpu_procedure("ggml_cpu_{}_to_{}".format(*pair))
    names = {"convert": convert, "x": pointer(x), "n": ctypes.c_int64(x.size)}
    if out is None:
        code = f"convert(x, void_p({ALLOCATE}), n)"
        return [with_new_out(code, names | {"void_p": ctypes.c_void_p}, x.shape, dtype)]
    return [Call("convert(x, out, n)", names | {"out": pointer(out)})]


def activation(name: str, x: Array, out: Array) -> list[Call]:
    if name == "silu" and x.dtype == _FLOAT32:
        silu = cpu_procedure("ggml_vec_silu_f32")
        names = {"silu": silu, "n": x.size, "out": pointer(out), "x": pointer(x)}
        return [Call("silu(n, out, x)", names)]
    if x.dtype.name == "bfloat16":
        return []
    graph = Graph()
    graph.apply(name, graph.tensor(x))
    return graph.into(out, 0 if name == "gelu_erf" else TABLE_TOLERANCE)


def fill(value: float, out: Array) -> list[Call]:
    graph = Graph()
    graph.apply("fill", graph.tensor(out), value)
    return graph.into(out)


def binary(name: str, x: Array, y: Array | float, out: Array) -> list[Call]:
    graph = Graph()
    if isinstance(y, float):
        graph.apply("scale_bias", graph.tensor(x), *((1.0, y) if name == "add" else (y, 0.0)))
    else:
        graph.apply(name, graph.tensor(x), graph.tensor(y))
    return graph.into(out)


def get_rows(table: Array | gg.Quantized, ids: Array, out: Array | None) -> list[Call]:
    graph = Graph()
    graph.apply("get_rows", graph.tensor(table), graph.tensor(ids.astype(np.int32)))
    return graph.allocating((len(ids), table.shape[1])) if out is None else graph.into(out)


def mul_mat(
    x: Array, weights: Sequence[Weight], out: Array, tolerance: float = _PRODUCT_TOLERANCE
) -> list[Call]:
    """`x` times each (n, k) weight in turn: plain, and repacked if ggml can on this CPU."""
    calls = []
    for layout in ("plain", "repacked"):
        graph = Graph()
        rows = graph.tensor(x)
        for weight in weights:
            tensor = graph.tensor(weight) if layout == "plain" else graph.repacked(weight)
            if tensor is None:
                break
            graph.apply("mul_mat", tensor, rows)
        else:
            calls += graph.into(out, tolerance, name=layout)
    return calls


def linear(x: Array, weight: Weight, out: Array) -> list[Call]:
    if isinstance(weight, np.ndarray) and not weight.flags.c_contiguous:
        return []
    return mul_mat(x, [weight], out)


def softmax(x: Array, out: Array) -> list[Call]:
    if x.dtype != _FLOAT32:
        return []
    graph = Graph()
    graph.apply("soft_max", graph.tensor(x))
    return graph.into(out)


def norm(name: str, x: Array, parameters: list[Array], out: None) -> list[Call]:
    if x.dtype != _FLOAT32:
        return []
    graph = Graph()
    y = graph.apply(name.removeprefix("layer_"), graph.tensor(x), 1e-5)
    for operation, parameter in zip(("mul", "add"), parameters, strict=False):
        y = graph.apply(operation, y, graph.tensor(parameter))
    return graph.allocating(x.shape)


def attention(q: Array, k: Array, v: Array, out: None) -> list[Call]:
    """Causal. It takes float32 caches too, but may be faster on fp16 ones."""
    (heads, queries, size), keys = q.shape, k.shape[1]
    visible = np.tri(queries, keys, keys - queries, dtype=bool)
    mask = np.where(visible, 0, -np.inf).astype(np.float16)
    calls = []
    for dtype in [k.dtype, mask.dtype] if k.dtype == np.float32 else [k.dtype]:
        graph = Graph()
        tensors = map(graph.tensor, (q, k.astype(dtype, copy=False), v.astype(dtype, copy=False)))
        hidden = graph.tensor(mask) if queries > 1 else None
        graph.apply("flash_attn_ext", *tensors, hidden, size**-0.5, 0.0, 0.0)
        [call] = graph.allocating((queries, heads, size))
        calls.append(replace(call, read=lambda y: y.view(q.dtype).swapaxes(0, 1), tolerance=0.05))
    return calls


def gated(name: str, gate: Array, up: Array, out: Array) -> list[Call]:
    if name == "swiglu":
        names = {"out": pointer(out), "gate": pointer(gate), "up": pointer(up), "n": gate.size}
        return [Call("f(n, out, gate, up)", {"f": cpu_procedure("ggml_vec_swiglu_f32"), **names})]
    graph = Graph()
    graph.apply("geglu_split", graph.tensor(gate), graph.tensor(up))
    return graph.into(out, TABLE_TOLERANCE)
