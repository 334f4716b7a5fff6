"""The C library's memcpy, by the cheapest way that Python has to reach it."""

from bench.harness.arrays import Array
from bench.harness.contest import Call


def copy(x: Array, out: Array) -> list[Call]:
    return [Call("out[:] = x", {"x": x.data, "out": out.data})]
