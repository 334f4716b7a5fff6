"""NumPy, with ml_dtypes for bf16 and fp8."""

from typing import Any

import numpy as np

from bench.harness.arrays import Array, empty
from bench.harness.contest import Call
from gg import _formulas as formulas


def cast(x: Array, dtype: np.dtype[Any], out: Array | None) -> list[Call]:
    code = "x.astype(dtype)" if out is None else "out[...] = x"
    return [Call(code, {"x": x, "dtype": dtype, "out": out})]


def activation(name: str, x: Array, out: Array) -> list[Call]:
    if name == "gelu_erf" or x.dtype != np.float32:
        return []
    return [Call(f"{name}(x, out)", {name: getattr(formulas, name), "x": x, "out": out})]


def fill(value: float, out: Array) -> list[Call]:
    return [Call("fill(value)", {"fill": out.fill, "value": value})]


def binary(name: str, x: Array, y: Array | float, out: Array) -> list[Call]:
    ufunc = {"add": np.add, "mul": np.multiply, "div": np.divide}[name]
    # A ufunc takes a 0-d array faster than it takes a number.
    names = {name: ufunc, "x": x, "y": np.asarray(y, x.dtype), "out": out}
    return [Call(f"{name}(x, y, out)", names)]


def reduce(name: str, x: Array, axis: int | None, out: None) -> list[Call]:
    code = "x.sum(axis, float32)" if name == "sum" else f"x.{name}(axis)"
    return [Call(code, {"x": x, "axis": axis, "float32": np.float32})]


def get_rows(table: Array, ids: Array, out: None) -> list[Call]:
    names = {"table": table, "ids": ids, "float32": np.dtype(np.float32)}
    return [Call(f"{rows}.astype(float32)", names) for rows in ("table[ids]", "table.take(ids, 0)")]


def widened(weight: Array) -> Array:
    """The weight in float32, in the layout that it has."""
    if weight.flags.f_contiguous and not weight.flags.c_contiguous:
        return widened(weight.T).T
    wide = empty(weight.shape)
    wide[...] = weight
    return wide


def linear(x: Array, weight: Array, out: Array) -> list[Call]:
    """On float32 weights: NumPy has no fast 16-bit product."""
    names = {"matmul": np.matmul, "dot": np.dot, "x": x, "w": widened(weight).T, "out": out}
    return [Call("matmul(x, w, out)", names), Call("dot(x, w, out)", names)]


def softmax(x: Array, out: Array) -> list[Call]:
    names = {"softmax": formulas.softmax, "x": x, "out": out}
    return [Call("softmax(x, out)", names)] if x.dtype == np.float32 else []


def norm(name: str, x: Array, parameters: list[Array], out: None) -> list[Call]:
    names = {name: getattr(formulas, name), "x": x, "parameters": parameters}
    return [Call(f"{name}(x, *parameters)", names)] if x.dtype == np.float32 else []


def rope(x: Array, cos: Array, sin: Array, interleaved: bool, out: Array) -> list[Call]:
    if interleaved:
        pairs = {"x": x.view(np.complex64), "out": out.view(np.complex64), "turns": cos + 1j * sin}
        return [Call("multiply(x, turns, out)", {"multiply": np.multiply, **pairs})]
    by_half = (*x.shape[:-1], 2, -1)
    names = {
        "multiply": np.multiply,
        "add": np.add,
        "x": x,
        "out": out,
        "cos": np.concatenate([cos, cos], axis=-1),
        "sin": np.stack([-sin, sin], axis=-2),
        "swapped": x.reshape(by_half)[..., ::-1, :],
        "spare": (spare := np.empty_like(x)),
        "halves": spare.reshape(by_half),
    }
    code = "multiply(swapped, sin, halves); add(multiply(x, cos, out), spare, out)"
    return [Call(code, names)]
