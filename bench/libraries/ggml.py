"""ggml's CPU backend: its row functions where it exports them, else a graph planned beforehand.

It has no allocating calls, so in those rows it writes into a new `numpy.empty`.
"""

import ctypes
from pathlib import Path
from typing import Any

import ggml
import numpy as np

import gg
from bench.arrays import Array, type_name
from bench.contest import Call
from bench.libraries.foreign import ALLOCATE, allocation, pointer, procedure
from bench.problems import TABLE_TOLERANCE

_api: Any = ggml
_CPU_LIBRARY = str(next((Path(_api.__file__).parent / "lib").glob("*ggml-cpu.*")))
_TYPES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "int32": "I32"}
_FLOAT32 = np.dtype(np.float32)

_api.ggml_cpu_init()
# Without a pool of its own, every run of a graph makes one.
_ONE_THREAD = _api.ggml_threadpool_new(ctypes.pointer(_api.ggml_threadpool_params_default(1)))


class _Graph:
    """Operations on the arrays' own memory, each of which writes to the one output."""

    def __init__(self) -> None:
        self._memory = np.empty(2**20, np.uint8)
        self._kept: list[object] = []
        self._results: list[Any] = []
        self._context = _api.ggml_init(
            _api.ggml_init_params(self._memory.size, pointer(self._memory), True)
        )

    def tensor(self, array: Array | gg.Quantized) -> Any:
        if isinstance(array, gg.Quantized):
            kind, data = array.format, array.data
        else:
            kind, data = _TYPES[array.dtype.name], array
        extents = (ctypes.c_int64 * array.ndim)(*reversed(array.shape))
        code = getattr(_api, f"GGML_TYPE_{kind}")
        tensor = _api.ggml_new_tensor(self._context, code, array.ndim, extents)
        tensor.contents.data = data.ctypes.data
        self._kept.append(data)
        return tensor

    def apply(self, operation: str, *operands: Any) -> Any:
        self._results.append(getattr(_api, f"ggml_{operation}")(self._context, *operands))
        return self._results[-1]

    def _names(self) -> dict[str, object]:
        graph = _api.ggml_new_graph(self._context)
        _api.ggml_build_forward_expand(graph, self._results[-1])
        plan = _api.ggml_graph_plan(graph, 1, _ONE_THREAD)
        work = np.empty(plan.work_size + 1, np.uint8)
        plan.work_data = work.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))
        return {
            "compute": procedure(_CPU_LIBRARY, "ggml_graph_compute"),
            "graph": graph,
            "plan": ctypes.byref(plan),
            "kept": (self, work),
        }

    def into(self, out: Array, tolerance: float = 0) -> list[Call]:
        for result in self._results:
            result.contents.data = out.ctypes.data
        return [Call("compute(graph, plan)", self._names(), tolerance=tolerance)]

    def allocating(self, shape: tuple[int, ...]) -> list[Call]:
        results = {f"result{i}": result.contents for i, result in enumerate(self._results)}
        code = (
            f"{' = '.join(f'{name}.data' for name in results)} = {ALLOCATE}; compute(graph, plan)"
        )
        return [_with_new_out(code, self._names() | results, shape, _FLOAT32)]


def _with_new_out(
    code: str, names: dict[str, object], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Call:
    # As in the others' loops, the last result is freed before the next is made.
    names = names | allocation(shape, dtype)
    return Call(f"out = None; {code}; out", names, read=lambda out: out.view(dtype))


def cast(x: Array, dtype: np.dtype[Any], out: Array | None) -> list[Call]:
    pair = type_name(x.dtype), type_name(dtype)
    if set(pair) not in ({"fp32", "fp16"}, {"fp32", "bf16"}):
        return []
    convert = procedure(_CPU_LIBRARY, "ggml_cpu_{}_to_{}".format(*pair))
    names = {"convert": convert, "x": pointer(x), "n": ctypes.c_int64(x.size)}
    if out is None:
        code = f"convert(x, void_p({ALLOCATE}), n)"
        return [_with_new_out(code, names | {"void_p": ctypes.c_void_p}, x.shape, dtype)]
    return [Call("convert(x, out, n)", names | {"out": pointer(out)})]


def activation(name: str, x: Array, out: Array) -> list[Call]:
    if name == "silu" and x.dtype == _FLOAT32:
        silu = procedure(_CPU_LIBRARY, "ggml_vec_silu_f32")
        names = {"silu": silu, "n": x.size, "out": pointer(out), "x": pointer(x)}
        return [Call("silu(n, out, x)", names)]
    if x.dtype.name == "bfloat16":
        return []
    graph = _Graph()
    graph.apply(name, graph.tensor(x))
    return graph.into(out, 0 if name == "gelu_erf" else TABLE_TOLERANCE)


def fill(value: float, out: Array) -> list[Call]:
    graph = _Graph()
    graph.apply("fill", graph.tensor(out), value)
    return graph.into(out)


def binary(name: str, x: Array, y: Array | float, out: Array) -> list[Call]:
    graph = _Graph()
    if isinstance(y, float):
        graph.apply("scale_bias", graph.tensor(x), *((1.0, y) if name == "add" else (y, 0.0)))
    else:
        graph.apply(name, graph.tensor(x), graph.tensor(y))
    return graph.into(out)


def get_rows(table: Array | gg.Quantized, ids: Array, out: Array | None) -> list[Call]:
    graph = _Graph()
    graph.apply("get_rows", graph.tensor(table), graph.tensor(ids.astype(np.int32)))
    return graph.allocating((len(ids), table.shape[1])) if out is None else graph.into(out)


def linear(x: Array, weight: Array, out: Array) -> list[Call]:
    if not weight.flags.c_contiguous:
        return []
    graph = _Graph()
    graph.apply("mul_mat", graph.tensor(weight), graph.tensor(x))
    return graph.into(out, tolerance=0.05)  # It rounds x to the weight's type.


def softmax(x: Array, out: Array) -> list[Call]:
    if x.dtype != _FLOAT32:
        return []
    graph = _Graph()
    graph.apply("soft_max", graph.tensor(x))
    return graph.into(out)


def norm(name: str, x: Array, parameters: list[Array], out: None) -> list[Call]:
    if x.dtype != _FLOAT32:
        return []
    graph = _Graph()
    y = graph.apply(name.removeprefix("layer_"), graph.tensor(x), 1e-5)
    for operation, parameter in zip(("mul", "add"), parameters, strict=False):
        y = graph.apply(operation, y, graph.tensor(parameter))
    return graph.allocating(x.shape)
