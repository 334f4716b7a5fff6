"""Seeded inputs and output buffers, laid out the same way in every run."""

import functools
import math
import tempfile
from typing import Any

import numpy as np

from gg._formulas import Array as Array

K = 2**10
M = 2**20

_FULL_NAMES = {
    "fp64": "float64",
    "fp32": "float32",
    "fp16": "float16",
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
}
_SHORT_NAMES = {full: short for short, full in _FULL_NAMES.items()}

_PAGE_BYTES = 4096
# Where glibc's malloc, and so NumPy, starts every large array. Small ones land anywhere, which
# would move the in-cache rows from run to run.
_OFFSET_IN_PAGE = 16
_MOST_DISTINCT_VALUES = 16 * M
_SAMPLE_SIZE = 16 * K


def dtype(name: str) -> np.dtype[Any]:
    if name.startswith("fp"):
        return np.dtype(_FULL_NAMES[name])
    import ml_dtypes  # Takes a second, which most filtered runs can save.

    scalar_type: type[np.generic] = getattr(ml_dtypes, _FULL_NAMES[name])
    return np.dtype(scalar_type)


def type_name(of: np.dtype[Any]) -> str:
    return _SHORT_NAMES[of.name]


def size_name(n: int) -> str:
    for suffix, unit in (("M", M), ("K", K)):
        if n % unit == 0:
            return f"{n // unit}{suffix}"
    return str(n)


def bits(array: Array) -> Array:
    """The same memory as integers, for libraries that don't know ml_dtypes."""
    return array.view(f"i{array.itemsize}")


def empty(shape: int | tuple[int, ...], kind: str = "fp32") -> Array:
    size = (shape if isinstance(shape, int) else math.prod(shape)) * dtype(kind).itemsize
    memory = np.empty(size + _PAGE_BYTES, np.uint8)
    start = (_OFFSET_IN_PAGE - memory.ctypes.data) % _PAGE_BYTES
    return memory[start : start + size].view(dtype(kind)).reshape(shape)


def copied(array: Array, kind: str | None = None) -> Array:
    """A C-contiguous copy in one of our buffers, in another type if one is given."""
    result = empty(array.shape, kind or type_name(array.dtype))
    result[...] = array
    return result


@functools.lru_cache(maxsize=16)
def _uniform_values(count: int, kind: str, seed: int, bound: float) -> Array:
    """Kept, since drawing them would take longer than most rows' timing."""
    values = np.random.default_rng(seed).random(count, np.float32)
    values -= 0.5
    values *= 2 * bound
    return values.astype(dtype(kind), copy=False)


def uniform(
    shape: int | tuple[int, ...], kind: str = "fp32", seed: int = 0, bound: float = 6
) -> Array:
    """Uniform on [−bound, bound]. Past 16M values they repeat, to save time."""
    result = empty(shape, kind)
    flat = result.reshape(-1)
    period = min(flat.size, _MOST_DISTINCT_VALUES)
    drawn = _MOST_DISTINCT_VALUES if period > M else M
    flat[:period] = _uniform_values(drawn, kind, seed, bound)[:period]
    for start in range(period, flat.size, period):
        flat[start : start + period] = flat[: min(period, flat.size - start)]
    return result


def mapped_unaligned(array: Array) -> Array:
    """A read-only memory map of the array, which starts at byte 1 of its file."""
    with tempfile.TemporaryFile() as file:
        file.write(b"\0")
        file.write(bits(array).data)
        file.flush()
        return np.asarray(np.memmap(file, np.uint8, "r", 1)).view(array.dtype).reshape(array.shape)


def random_ids(count: int, rows: int) -> Array:
    return np.random.default_rng(count).integers(rows, size=count)


def whole(array: Array) -> Array:
    return array


def sample(array: Array) -> Array:
    """Both ends and a seeded scattering: the same positions for any array of this size."""
    if array.size <= 4 * _SAMPLE_SIZE:
        return array.reshape(-1)
    scattered = np.random.default_rng(0).integers(array.size, size=_SAMPLE_SIZE)
    return array.flat[np.r_[:K, scattered, array.size - K : array.size]]
