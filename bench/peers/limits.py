"""The loops of limits.c, as entries that do a row's work and nothing else."""

import ctypes

import numpy as np

import gg.cpu
from bench.harness.arrays import Array
from bench.harness.contest import Call, Entry, Problem, Unavailable
from bench.peers.foreign import pointer
from bench.peers.loops import compiled

_TURNS = 2**14
_SUMS = 12
_PRODUCTS_IN_LANE = {"float32": 1, "bf16": 2, "int8": 4}


def _entry(name: str, symbol: str, arguments: tuple[object, ...], count: int, work: float) -> Entry:
    def spell(out: Array) -> list[Call]:
        if not hasattr(compiled("limits.c"), symbol):
            raise Unavailable(f"limits.c has no {symbol}")
        loop = getattr(compiled("limits.c"), symbol)
        return [Call("loop(*arguments)", {"loop": loop, "arguments": (*arguments, pointer(out))})]

    problem = Problem(name, (), np.empty(1, np.float32), np.array([count]), work, 1e-6)
    return Entry(name, "loops", problem, "reference", spell=spell)


def read(ones: Array, work: float) -> Entry:
    """A sum of these int32 ones, counted as `work`."""
    return _entry("read", "read_loop", (pointer(ones), ctypes.c_int64(ones.size)), ones.size, work)


def peak(compute: str) -> list[Entry]:
    """The instructions that multiply for `compute` here, on registers, if limits.c has them."""
    isa = gg.cpu.isa()
    variants = {
        "float32": ("avx512", "avx2"),
        "bf16": ("avx512_bf16",),
        "int8": ("avx512_vnni", "avx_vnni", "avx2"),
    }[compute]
    variant = next((each for each in variants if each in (isa, *gg.cpu.features())), None)
    if variant is None:
        return []
    products = _TURNS * _SUMS * (16 if isa == "avx512" else 8) * _PRODUCTS_IN_LANE[compute]
    return [
        _entry("peak", f"{compute}_{variant}", (ctypes.c_int64(_TURNS),), products, 2 * products)
    ]
