"""The installed libgg_cpu, through ctypes."""

import ctypes
from pathlib import Path

import numpy as np

import gg
from gg.base import _TYPES

library = ctypes.CDLL(str(next(Path(gg.get_cmake_dir()).parents[1].glob("libgg_cpu.*.*"))))


def _argument(value):
    if isinstance(value, gg.Quantized):
        value = value.data
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    if isinstance(value, str):
        return ctypes.c_int(_TYPES[value][0])
    if isinstance(value, float):
        return ctypes.c_float(value)
    return ctypes.c_int64(value or 0)


def call(name, *arguments):
    """An array stands for its address, and a type's name for its number."""
    return getattr(library, f"gg_cpu_{name}")(*map(_argument, arguments))
