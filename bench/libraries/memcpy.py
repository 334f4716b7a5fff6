"""The C library's memcpy, by the cheapest way that Python has to reach it."""

from bench.arrays import Array
from bench.contest import Call


def copy(x: Array, out: Array) -> list[Call]:
    return [Call("out[:] = x", {"x": x.data, "out": out.data})]
