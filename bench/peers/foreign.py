"""Calls to C functions at the least cost that ctypes allows."""

import ctypes
from typing import Any

import numpy as np

from bench.harness.arrays import Array
from bench.harness.contest import Call


def pointer(array: Array) -> ctypes.c_void_p:
    """It keeps the array alive."""
    return array.ctypes.data_as(ctypes.c_void_p)


def procedure(library: str, name: str) -> Any:
    """With the GIL held and no argtypes, so pass it ready-made ctypes values."""
    function = getattr(ctypes.PyDLL(library), name)
    function.restype = None
    return function


ALLOCATE = "address(first_byte(out := empty(shape, dtype)))"
"""An expression that makes a new array `out` and gives its address, within `with_new_out`."""


def with_new_out(
    code: str, names: dict[str, object], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Call:
    """`out` is made as integers of the same width, since bf16 has no buffer format."""
    names = names | {
        "address": ctypes.addressof,
        "first_byte": ctypes.c_char.from_buffer,
        "empty": np.empty,
        "shape": shape,
        "dtype": np.dtype(f"i{dtype.itemsize}"),
    }
    # As in the others' loops, the last result is freed before the next is made.
    return Call(f"out = None; {code}; out", names, read=lambda out: out.view(dtype))
