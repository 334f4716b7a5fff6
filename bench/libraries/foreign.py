"""Calls to C functions at the least cost that ctypes allows."""

import ctypes
from typing import Any

import numpy as np

from bench.arrays import Array


def pointer(array: Array) -> ctypes.c_void_p:
    """It keeps the array alive."""
    return array.ctypes.data_as(ctypes.c_void_p)


def procedure(library: str, name: str) -> Any:
    """With the GIL held and no argtypes, so pass it ready-made ctypes values."""
    function = getattr(ctypes.PyDLL(library), name)
    function.restype = None
    return function


ALLOCATE = "address(first_byte(out := empty(shape, dtype)))"
"""An expression that makes a new array `out` and gives its address, with `allocation`'s names."""


def allocation(shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, object]:
    """`out` comes as integers of the same width, since bf16 has no buffer format."""
    return {
        "address": ctypes.addressof,
        "first_byte": ctypes.c_char.from_buffer,
        "empty": np.empty,
        "shape": shape,
        "dtype": np.dtype(f"i{dtype.itemsize}"),
    }
