"""gg.cpu."""

from typing import Any

import numpy as np

import gg.cpu
from bench.harness.arrays import Array, type_name
from bench.harness.contest import Call


def _call(function: str, out: Array | None, **operands: object) -> list[Call]:
    arguments = [*operands] if out is None else [*operands, "out=out"]
    names = {function: getattr(gg.cpu, function), "out": out, **operands}
    return [Call(f"{function}({', '.join(arguments)})", names)]


def cast(x: Array, dtype: np.dtype[Any], out: Array | None) -> list[Call]:
    named = f"{type_name(x.dtype)}_to_{type_name(dtype)}"
    return _call(named, out, x=x) if hasattr(gg.cpu, named) else _call("cast", out, x=x, to=dtype)


def activation(name: str, x: Array, out: Array) -> list[Call]:
    return _call(name, out, x=x)


def fill(value: float, out: Array) -> list[Call]:
    return _call("vec_set", None, y=out, value=value)


def binary(name: str, x: Array, y: Array | float, out: Array) -> list[Call]:
    return _call(name, out, x=x, y=y)


def reduce(name: str, x: Array, axis: int | None, out: None) -> list[Call]:
    return _call(name, out, x=x, axis=axis)


def get_rows(table: object, ids: Array, out: Array | None) -> list[Call]:
    return _call("get_rows", out, table=table, ids=ids)


def linear(x: Array, weight: Array, out: Array) -> list[Call]:
    return _call("linear", out, x=x, weight=weight)


def softmax(x: Array, out: Array) -> list[Call]:
    return _call("softmax", out, x=x)


def norm(name: str, x: Array, parameters: list[Array], out: None) -> list[Call]:
    return _call(name, out, x=x, **dict(zip(("weight", "bias"), parameters, strict=False)))


def attention(q: Array, k: Array, v: Array, out: None) -> list[Call]:
    names = {"attention": gg.cpu.attention, "q": q, "k": k, "v": v}
    return [Call("attention(q, k, v, causal=True)", names)]


def rope(x: Array, cos: Array, sin: Array, interleaved: bool, out: Array) -> list[Call]:
    names = {"rope": gg.cpu.rope, "x": x, "cos": cos, "sin": sin, "out": out}
    return [Call(f"rope(x, cos, sin, interleaved={interleaved}, out=out)", names)]


def gated(name: str, gate: Array, up: Array, out: Array) -> list[Call]:
    return _call(name, out, gate=gate, up=up)
