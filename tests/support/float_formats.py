"""The float formats, worked out from their bit fields with no help from gg."""

import functools
from typing import NamedTuple

import ml_dtypes
import numpy as np

DTYPES = {
    "float64": np.dtype(np.float64),
    "float32": np.dtype(np.float32),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float8_e4m3fn": np.dtype(ml_dtypes.float8_e4m3fn),
    "float8_e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
FLOAT_TYPES = list(DTYPES)
COMPUTE_TYPES = ["float32", "float16", "bfloat16"]


class Fields(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    largest_code: int  # The next code is what overflow gives: infinity, or NaN in e4m3fn.

    @property
    def sign_bit(self):
        return 1 << (self.exponent_bits + self.fraction_bits)


NARROW_TYPES = {
    "float16": Fields(5, 10, 0x7BFF),
    "bfloat16": Fields(8, 7, 0x7F7F),
    "float8_e4m3fn": Fields(4, 3, 0x7E),
    "float8_e5m2": Fields(5, 2, 0x7B),
}


def name_of(dtype):
    return np.dtype(dtype).type.__name__


def bits(array):
    """The codes of an array of either byte order, as native unsigned integers."""
    array = np.asarray(array)
    unsigned = np.dtype(f"u{array.itemsize}")
    if array.dtype.isnative:
        return array.view(unsigned)
    return array.view(unsigned.newbyteorder()).astype(unsigned)


def from_bits(codes, name):
    return np.asarray(codes).astype(f"u{DTYPES[name].itemsize}").view(DTYPES[name])


def every_value(name):
    return from_bits(np.arange(2 * NARROW_TYPES[name].sign_bit), name)


@functools.cache
def magnitudes(name):
    """The value of each code up to the largest, then the one that would follow it."""
    exponent_bits, fraction_bits, largest_code = NARROW_TYPES[name]
    exponent, fraction = np.divmod(np.arange(largest_code + 2), 1 << fraction_bits)
    significand = fraction + np.where(exponent > 0, 1 << fraction_bits, 0)
    bias = (1 << (exponent_bits - 1)) - 1
    power = np.maximum(exponent, 1) - bias - fraction_bits
    return np.ldexp(significand.astype(np.float64), power.astype(np.int32))


@functools.cache
def midpoints(name):
    """Where rounding changes from each code to the next."""
    return (magnitudes(name)[:-1] + magnitudes(name)[1:]) / 2


@functools.cache
def _values_by_code(name):
    fields = NARROW_TYPES[name]
    positive = np.full(fields.sign_bit, np.nan)
    positive[: fields.largest_code + 1] = magnitudes(name)[:-1]
    if name != "float8_e4m3fn":
        positive[fields.largest_code + 1] = np.inf
    return np.concatenate([np.copysign(positive, 1), np.copysign(positive, -1)])


def exact(array):
    """The values of an array of any float type, as float64."""
    array = np.asarray(array)
    name = name_of(array.dtype)
    if name in NARROW_TYPES:
        return np.asarray(_values_by_code(name)[bits(array)])
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64)


def overflows(values, name):
    """Which float64 values overflow the type."""
    result = exact(rounded(values, name))
    can_overflow = ~np.isnan(values) if name == "float8_e4m3fn" else np.isfinite(values)
    return can_overflow & ~np.isfinite(result)


def rounded(values, name, overflow="ieee"):
    """float64 values rounded once to the type, to nearest with ties to even."""
    values = np.asarray(values, dtype=np.float64)
    if overflow == "saturate" and name != "float64":
        largest = magnitudes(name)[-2] if name in NARROW_TYPES else float(np.finfo(name).max)
        values = np.where(overflows(values, name), np.copysign(largest, values), values)
    if name not in NARROW_TYPES:
        with np.errstate(all="ignore"):
            return values.astype(name)
    fields, size = NARROW_TYPES[name], np.abs(values)
    with np.errstate(invalid="ignore"):
        tie_down = np.searchsorted(midpoints(name), size, side="left")
        tie_up = np.searchsorted(midpoints(name), size, side="right")
    code = np.where(tie_down % 2 == 0, tie_down, tie_up)
    code = np.where(np.isnan(values), fields.sign_bit - 1, code)
    return from_bits(code + np.signbit(values) * fields.sign_bit, name)


def random_bits(shape, name, seed=0):
    """Every code equally often, so with subnormals, infinities and NaNs."""
    dtype = DTYPES[name]
    data = np.random.default_rng(seed).bytes(int(np.prod(shape)) * dtype.itemsize)
    return np.frombuffer(data, dtype).reshape(shape).copy()


def random_values(shape, name, seed=0):
    """Values such as a model has. Large arrays repeat with a prime period, which is quicker."""
    size = int(np.prod(shape))
    values = rounded(np.random.default_rng(seed).normal(0, 2, min(size, 65521)), name)
    return np.resize(bits(values), shape).view(DTYPES[name])


@functools.cache
def hard_values(source, target):
    """Values of the source type that are the hardest to convert to the target."""
    if source in NARROW_TYPES:
        return every_value(source)
    if target in NARROW_TYPES:
        boundaries = np.concatenate([midpoints(target), magnitudes(target)])
    else:
        codes = np.abs(random_bits(20_000, "float32").view(np.int32)) % 0x7F7FFFFF
        codes = np.concatenate([codes, np.arange(64), 0x00800000 + np.arange(-4, 4)])
        low, high = exact(from_bits(codes, "float32")), exact(from_bits(codes + 1, "float32"))
        boundaries = np.append((low + high) / 2, 2.0**128 - 2.0**103)
    limits = np.finfo(source)
    specials = [np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal]
    on = bits(rounded(np.concatenate([boundaries, specials]), source))
    sign = on.dtype.type(1 << (8 * on.itemsize - 1))
    beside = np.concatenate([on, on + 1, on[on > 0] - 1])
    return from_bits(
        np.concatenate([beside, beside | sign, bits(random_bits(20_000, source))]), source
    )
