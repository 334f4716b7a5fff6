"""llama.cpp's ggml: its row functions where it exports them, else a graph planned beforehand.

It has no allocating calls, so in those rows it writes into a new `numpy.empty`.
"""

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

import gg
from bench.harness.arrays import Array, copied, empty, type_name
from bench.harness.contest import Call
from bench.harness.problems import TABLE_TOLERANCE
from bench.peers.foreign import ALLOCATE, pointer, with_new_out
from bench.peers.ggml_api import Graph, Tensor, Weight, cpu_procedure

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


def _in_both_layouts(
    weights: Sequence[Weight], threads: int = 1
) -> Iterator[tuple[str, Graph, list[Tensor]]]:
    """Plain, and repacked if ggml can on this CPU."""
    graph = Graph(threads)
    yield "plain", graph, [graph.tensor(weight) for weight in weights]
    graph = Graph(threads)
    repacked = [tensor for tensor in map(graph.repacked, weights) if tensor is not None]
    if repacked:
        yield "repacked", graph, repacked


def mul_mat(
    x: Array, weights: Sequence[Weight], out: Array, tolerance: float = _PRODUCT_TOLERANCE
) -> list[Call]:
    """`x` times each (n, k) weight in turn."""
    calls = []
    for layout, graph, tensors in _in_both_layouts(weights):
        rows = graph.tensor(x)
        for tensor in tensors:
            graph.apply("mul_mat", tensor, rows)
        calls += graph.into(out, tolerance, name=layout)
    return calls


def mul_mat_id(
    x: Array, stacks: Sequence[Weight], choices: Sequence[Array], out: Array, threads: int
) -> list[Call]:
    """`x` times each (experts, n, k) stack in turn, with each array of int32 ids."""
    calls = []
    for layout, graph, tensors in _in_both_layouts(stacks, threads):
        rows = graph.tensor(x)
        for tensor, ids in product(tensors, map(graph.tensor, choices)):
            graph.apply("mul_mat_id", tensor, rows, ids)
        calls += graph.into(out, _PRODUCT_TOLERANCE, name=layout)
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


def _causal_mask(queries: int, keys: int, window: int | None = None) -> Array:
    visible = np.tri(queries, keys, keys - queries, dtype=bool)
    if window is not None:
        visible &= ~np.tri(queries, keys, keys - queries - window, dtype=bool)
    return np.where(visible, np.float16(0), np.float16(-np.inf))


def attention(q: Array, k: Array, v: Array, out: None) -> list[Call]:
    """Causal. It takes float32 caches too, but may be faster on fp16 ones."""
    (heads, queries, size), keys = q.shape, k.shape[1]
    mask = _causal_mask(queries, keys)
    calls = []
    for dtype in [k.dtype, mask.dtype] if k.dtype == np.float32 else [k.dtype]:
        graph = Graph()
        tensors = map(graph.tensor, (q, k.astype(dtype, copy=False), v.astype(dtype, copy=False)))
        hidden = graph.tensor(mask) if queries > 1 else None
        graph.apply("flash_attn_ext", *tensors, hidden, size**-0.5, 0.0, 0.0)
        [call] = graph.allocating((queries, heads, size))
        calls.append(replace(call, read=lambda y: y.view(q.dtype).swapaxes(0, 1), tolerance=0.05))
    return calls


def attention_in_turn(
    q: Array, caches: Sequence[Sequence[Weight]], window: int | None, out: Array, threads: int
) -> list[Call]:
    """Causal, on each pair of k and v. `out` is (queries, heads, size)."""
    (_, queries, size), keys = q.shape, caches[0][0].shape[1]
    graph = Graph(threads)
    mask = graph.tensor(_causal_mask(queries, keys, window)) if queries > 1 else None
    for cache in caches:
        graph.apply("flash_attn_ext", *map(graph.tensor, (q, *cache)), mask, size**-0.5, 0.0, 0.0)
    return graph.into(out, _PRODUCT_TOLERANCE)


def gated_delta(
    inputs: Sequence[Array], states: Sequence[Array], laps: int, out: None, threads: int
) -> list[Call]:
    """Tokens come first. Its heads take the key heads in turn, and its states are transposed."""
    q, k, *by_head = inputs
    tokens, heads, size = by_head[0].shape
    order = np.arange(heads).reshape(k.shape[1], -1).T.ravel()
    graph = Graph(threads)
    reordered = (copied(each[:, order].reshape(tokens, heads, -1), "fp32") for each in by_head)
    tensors = list(map(graph.tensor, (q, k, *reordered)))
    transposed = [graph.tensor(copied(state[order].swapaxes(1, 2))) for state in states]
    for state in transposed * laps:
        graph.apply("gated_delta_net", *tensors, state, 1)
    result = empty((tokens + size, heads, size))
    [call] = graph.into(result)
    names = {**call.names, "y": result}
    return [Call(f"{call.code}\ny", names, read=lambda y: y[:tokens, np.argsort(order)])]


def gated(name: str, gate: Array, up: Array, out: Array) -> list[Call]:
    if name == "swiglu":
        names = {"out": pointer(out), "gate": pointer(gate), "up": pointer(up), "n": gate.size}
        return [Call("f(n, out, gate, up)", {"f": cpu_procedure("ggml_vec_swiglu_f32"), **names})]
    graph = Graph()
    graph.apply("geglu_split", graph.tensor(gate), graph.tensor(up))
    return graph.into(out, TABLE_TOLERANCE)
