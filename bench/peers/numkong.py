"""NumKong, on its own Tensor views of the arrays, which it takes faster than the arrays."""

import ctypes
from typing import Any

import numkong
import numpy as np

from bench.harness import arrays
from bench.harness.arrays import Array
from bench.harness.contest import Call

_nk: Any = numkong  # Its stubs want type names as literals.


def _type(dtype: np.dtype[Any]) -> str:
    return dtype.name.removesuffix("fn")


def _tensor(array: Array) -> object:
    address, kind = array.ctypes.data, _type(array.dtype)
    return _nk.from_pointer(address, array.shape, kind, strides=array.strides, owner=array)


def _array(tensor: Any, dtype: np.dtype[Any]) -> Array:
    address = tensor.__array_interface__["data"][0]
    memory = ctypes.string_at(address, tensor.size * dtype.itemsize)
    return np.frombuffer(memory, dtype).reshape(tensor.shape)


def cast(x: Array, dtype: np.dtype[Any], out: Array | None) -> list[Call]:
    names = {"astype": _nk.astype, "x": _tensor(x), "to": _type(dtype)}
    if out is None:
        return [Call("astype(x, to)", names, read=lambda result: _array(result, dtype))]
    return [Call("astype(x, to, out=out)", names | {"out": _tensor(out)})]


def binary(name: str, x: Array, y: Array | float, out: Array) -> list[Call]:
    names = {
        "add": _nk.add,
        "mul": _nk.multiply,
        "scale": _nk.scale,
        "x": _tensor(x),
        "y": y if isinstance(y, float) else _tensor(y),
        "out": _tensor(out),
    }
    calls = [Call(f"{name}(x, y, out=out)", names)]
    if name == "add" and isinstance(y, float):
        calls.append(Call("scale(x, beta=y, out=out)", names))
    return calls


def get_rows(table: Array, ids: Array, out: None) -> list[Call]:
    """It has no look-up, so NumPy gathers the rows into a buffer that is kept."""
    rows = arrays.empty((len(ids), table.shape[1]), arrays.type_name(table.dtype))
    names = {
        "astype": _nk.astype,
        "take": arrays.bits(table).take,
        "ids": ids,
        "buffer": arrays.bits(rows),
        "rows": _tensor(rows),
    }
    code = "take(ids, 0, buffer, 'clip'), astype(rows, 'float32')"
    return [Call(code, names, read=lambda pair: _array(pair[1], np.dtype(np.float32)))]
