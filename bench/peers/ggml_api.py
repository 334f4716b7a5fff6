"""The ggml inside llama-cpp-python, which pip builds for this CPU, through ctypes.

LLAMA_CPP_LIB_PATH names another build's folder, as it does for llama_cpp itself.
"""

import ctypes
import functools
import importlib.util
import os
from ctypes import c_bool, c_char, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

import gg
from bench.harness.arrays import Array
from bench.harness.contest import Call, Unavailable
from bench.peers.foreign import ALLOCATE, pointer, procedure, with_new_out
from gg.checkpoint._formats.gguf_types import TYPE_NUMBERS

Weight = Array | gg.Quantized

_TYPES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "int32": "I32"}
_CONTEXT_BYTES = 2**25  # Room for many thousand tensors. Untouched pages cost nothing.
_OBJECT_HEADER_BYTES = 32
_CACHE_LINE = 64


class Tensor(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("buffer", c_void_p),
        ("ne", c_int64 * 4),
        ("nb", c_size_t * 4),
        ("op", c_int),
        ("op_params", c_int32 * 16),
        ("flags", c_int32),
        ("src", c_void_p * 10),
        ("view_src", c_void_p),
        ("view_offs", c_size_t),
        ("data", c_void_p),
        ("name", c_char * 64),
        ("extra", c_void_p),
        ("padding", c_char * 8),
    )


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class _PoolParams(ctypes.Structure):
    _fields_ = (
        ("cpumask", c_bool * 512),
        ("n_threads", c_int),
        ("prio", c_int),
        ("poll", ctypes.c_uint32),
        ("strict_cpu", c_bool),
        ("paused", c_bool),
    )


class _Plan(ctypes.Structure):
    _fields_ = (
        ("work_size", c_size_t),
        ("work_data", c_void_p),
        ("n_threads", c_int),
        ("threadpool", c_void_p),
        ("abort_callback", c_void_p),
        ("abort_callback_data", c_void_p),
        ("use_ref", c_bool),
    )


def _cpu_library() -> str:
    folder = os.environ.get("LLAMA_CPP_LIB_PATH")
    if not folder:
        package = importlib.util.find_spec("llama_cpp")
        if package is None or package.origin is None:
            raise ModuleNotFoundError(name="llama_cpp")
        folder = str(Path(package.origin).with_name("lib"))
    for path in sorted(Path(folder).glob("*ggml-cpu.*")):
        return str(path)
    raise Unavailable(f"{folder} has no ggml-cpu library")


_CPU_LIBRARY = _cpu_library()
_library = ctypes.CDLL(_CPU_LIBRARY)  # Look-ups also reach ggml-base, which it needs.


def cpu_procedure(name: str) -> Any:
    """A function to time: pass it ready-made ctypes values."""
    return procedure(_CPU_LIBRARY, name)


def _argument(value: object) -> object:
    if isinstance(value, Tensor):
        return ctypes.byref(value)
    if isinstance(value, np.ndarray):
        return pointer(value)
    if isinstance(value, float):
        return ctypes.c_float(value)
    return c_int64(value) if isinstance(value, int) else value


def call(name: str, *arguments: object, returns: Any = c_void_p) -> Any:
    """Any function of ggml. Floats go as float, tensors and arrays by address, None as null."""
    function = _library[name]
    function.restype = returns
    return function(*map(_argument, arguments))


def type_code(name: str) -> int:
    """Of a block format, or of a NumPy type's name."""
    return TYPE_NUMBERS[_TYPES.get(name, name)]


if call("ggml_tensor_overhead") != ctypes.sizeof(Tensor) + _OBJECT_HEADER_BYTES:
    raise Unavailable(f"{_CPU_LIBRARY} has other structures than llama-cpp-python 0.3.38")
# It would log every tensor that it repacks.
_SILENCE = ctypes.CFUNCTYPE(None, c_int, c_void_p, c_void_p)(lambda level, text, data: None)
call("ggml_log_set", _SILENCE, None)
call("ggml_cpu_init")
# It only marks tensors as repacked. Their memory is NumPy's, so it has huge pages like the others'.
_REPACK_BUFFER = call(
    "ggml_backend_buft_alloc_buffer", call("_Z35ggml_backend_cpu_repack_buffer_typev"), _CACHE_LINE
)


@functools.cache
def _pool(threads: int) -> Any:
    """Without a pool of its own, every run of a graph makes one."""
    settings = call("ggml_threadpool_params_default", threads, returns=_PoolParams)
    return call("ggml_threadpool_new", ctypes.byref(settings))


def _aligned_bytes(count: int) -> Array:
    memory = np.empty(count + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + count]


def quantize(x: Array, block_format: str, importance: Array | None = None) -> gg.Quantized:
    """The blocks that `ggml_quantize_chunk` chooses for a float32 matrix."""
    x, code = np.ascontiguousarray(x, np.float32), type_code(block_format)
    rows, width = x.shape
    data = _aligned_bytes(rows * call("ggml_row_size", code, width)).reshape(rows, -1)
    weights = None if importance is None else np.ascontiguousarray(importance, np.float32)
    call("ggml_quantize_chunk", code, x, data, 0, rows, width, weights)
    return gg.Quantized(data, block_format)


class Graph:
    """Operations on the arrays' own memory. They run in order, and all write to the one output."""

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
        memory = _aligned_bytes(_CONTEXT_BYTES)
        self._kept: list[object] = [memory]
        self._results: list[Tensor] = []
        self._context = call("ggml_init", _InitParams(memory.size, memory.ctypes.data, True))

    def tensor(self, array: Weight) -> Tensor:
        """A view of the array, whose last axis must be contiguous."""
        if isinstance(array, gg.Quantized):
            kind, data = array.format, array.data
        else:
            kind, data = array.dtype.name, array
        extents = (c_int64 * array.ndim)(*reversed(array.shape))
        tensor = self._new("new_tensor", type_code(kind), array.ndim, extents)
        if not data.flags.c_contiguous:
            tensor.nb[1 : data.ndim] = data.strides[-2::-1]
        tensor.data = data.ctypes.data
        self._kept.append(data)
        return tensor

    def repacked(self, weight: Weight) -> Tensor | None:
        """A copy in ggml's interleaved layout, or None if it has none for this weight and CPU."""
        tensor = self.tensor(weight)
        tensor.buffer = _REPACK_BUFFER
        call("ggml_backend_buffer_init_tensor", _REPACK_BUFFER, tensor)
        if not tensor.extra:
            return None
        source, copy = tensor.data, _aligned_bytes(call("ggml_nbytes", tensor))
        tensor.data = copy.ctypes.data
        self._kept.append(copy)
        call("ggml_backend_tensor_set", tensor, source, 0, copy.size)
        return tensor

    def apply(self, operation: str, *operands: object) -> Tensor:
        """`ggml_OPERATION(context, *operands)`, with the arguments of `call`."""
        self._results.append(self._new(operation, *operands))
        return self._results[-1]

    def into(self, out: Array, tolerance: float = 0, name: str = "compute") -> list[Call]:
        """`name` tells two graphs of one entry apart, in the results."""
        for result in self._results:
            result.data = out.ctypes.data
        return [Call(f"{name}(graph, plan)", self._planned(name), tolerance=tolerance)]

    def allocating(self, shape: tuple[int, ...]) -> list[Call]:
        results = {f"result{i}": result for i, result in enumerate(self._results)}
        targets = " = ".join(f"{name}.data" for name in results)
        code = f"{targets} = {ALLOCATE}; compute(graph, plan)"
        return [with_new_out(code, self._planned("compute") | results, shape, np.dtype(np.float32))]

    def _new(self, function: str, *arguments: object) -> Tensor:
        return Tensor.from_address(call(f"ggml_{function}", self._context, *arguments))

    def _planned(self, name: str) -> dict[str, object]:
        graph = call("ggml_new_graph_custom", self._context, 4 * len(self._results) + 16, False)
        for result in self._results:
            call("ggml_build_forward_expand", graph, result)
        plan = call("ggml_graph_plan", graph, self._threads, _pool(self._threads), returns=_Plan)
        work = _aligned_bytes(plan.work_size + 1)
        plan.work_data = work.ctypes.data
        return {
            name: cpu_procedure("ggml_graph_compute"),
            "graph": c_void_p(graph),
            "plan": ctypes.byref(plan),
            "kept": (self, work),
        }
