"""The compiled modules' slow paths: inputs that aren't plain arrays, and the longer errors."""

import math
import numbers
import sys
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from gg._dlpack import ML_DTYPES, borrow, plain_view
from gg._dlpack import dtype_named as dtype_named
from gg._quantized import Quantized
from gg.base import _TYPES

# What `as_array` says of an array, where it doesn't give the id of a type.
_AS_ITS_DTYPE = -1
_NUMBERS = -2  # dense floats, still to be rounded to the function's type

_IEEE, _SATURATE, _RAISE = range(3)  # gg_overflow

_SEQUENCES = (list, tuple, range)
# The abstract class comes last: asking it takes more stack than a small thread has.
_NUMBERS_OR_SEQUENCES = (*_SEQUENCES, float, int, numbers.Number)

# What raw elements of each size may be. `np.save` turns bf16 and fp8 into such.
_RAW_BITS = {
    1: ("ml_dtypes.float8_e4m3fn", "ml_dtypes.float8_e5m2"),
    2: ("np.float16", "ml_dtypes.bfloat16"),
}


def as_array(
    value: Any, function: str, name: str, to_write: bool, will_narrow: bool, overflow: int = _IEEE
) -> tuple[NDArray[Any], int]:
    """Any supported argument as an ndarray, and how to read it."""
    if isinstance(value, Quantized) and (function == "quantize" or not to_write):
        return value.data, _TYPES[value.format][0]
    label = f"{function}: {name}"
    if isinstance(value, np.ndarray):
        return plain_view(value, label), _AS_ITS_DTYPE
    if hasattr(value, "__dask_graph__"):
        raise TypeError(
            f"{label} is a Dask array, which this would compute whole. "
            f"Call {name}.map_blocks(gg.cpu.{function}, ...) instead"
        )
    if isinstance(value, (np.generic, Quantized, *_NUMBERS_OR_SEQUENCES)):
        if to_write:
            raise TypeError(f"{label} is a {type(value).__name__}; expected an array to write to")
        if isinstance(value, np.generic):
            return np.asarray(value), _AS_ITS_DTYPE
        return _as_floats(value, function, name, will_narrow, overflow), _NUMBERS
    if not to_write and _is_column_of_vectors(value):
        advice = _stack_advice(f"np.asarray({name})")
        raise TypeError(f"{label} is a {type(value).__name__}; expected an array. {advice}")
    if hasattr(value, "__dlpack__"):
        raw, dtype = borrow(value, label)
        if to_write and not raw.flags.writeable:
            raise ValueError(
                f"{label} is read-only, or a copy, or from a library without the versioned DLPack "
                "protocol. Pass a writeable array"
            )
        if dtype in ML_DTYPES:
            return raw, _TYPES[dtype][0]
        return raw.view(dtype), _AS_ITS_DTYPE
    try:
        return np.asarray(memoryview(value)), _AS_ITS_DTYPE
    except TypeError:
        way_out = f". Convert it with np.asarray({name})" if hasattr(value, "__array__") else ""
        if (type(value).__module__, type(value).__name__) == ("gg.cpu", "Packed"):
            way_out = f". Pass {name}.unpack()"
        raise TypeError(
            f"{label} is a {type(value).__name__}; expected an array, a buffer or a DLPack "
            f"tensor{way_out}"
        ) from None


def _is_column_of_vectors(value: object) -> bool:
    if not type(value).__module__.startswith(("pandas", "pyarrow")):
        return False
    kind = str(getattr(value, "dtype", getattr(value, "type", "")))  # pandas' name, and Arrow's
    return kind.startswith(("object", "list", "large_list", "fixed_size_list"))


def _stack_advice(column: str) -> str:
    return f"For a column of vectors, pass np.stack({column}).astype(np.float32)"


def _embedding_advice(name: str, signed: bool) -> str:
    """Bytes that come to `search` are seldom the values themselves."""
    unsigned = f"{name}.view(np.uint8) ^ 128" if signed else name
    return (
        f"For binary embeddings of 8 bits a byte{', less 128' if signed else ''}, pass "
        f"np.unpackbits({unsigned}, axis=-1) * np.float32(2) - 1. For scaled integers, undo their "
        "scale and offset. To keep a table small, gg.cpu.quantize its floats"
    )


def torch_exchange(kind: type) -> object:
    """For torch's own classes, the capsule of DLPack's table of C functions. Else None."""
    is_torchs = kind.__module__ in ("torch", "torch.nn.parameter")
    return getattr(kind, "__dlpack_c_exchange_api__", None) if is_torchs else None


def is_number(value: object) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.kind in "biuf" or value.dtype.name in ML_DTYPES
    return isinstance(value, (float, int, numbers.Real))


def as_double(
    value: Any, function: str, name: str, will_narrow: bool, overflow: int = _IEEE
) -> float:
    """A real number as a double. If it will be rounded again, this step rounds to odd."""
    if not is_number(value):
        raise TypeError(f"{function}: {name} is a {type(value).__name__}; expected a real number")
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) or value != value or value in (0, math.inf, -math.inf):
        return float(value)
    exact = Fraction(*value.as_integer_ratio())
    try:
        nearest = exact.numerator / exact.denominator
    except OverflowError:
        if overflow == _RAISE:
            raise OverflowError(
                f'{function}: {name} overflows every float type. Pass overflow="saturate"'
            ) from None
        size = sys.float_info.max if will_narrow or overflow == _SATURATE else math.inf
        return size if exact > 0 else -size
    if will_narrow and nearest != exact and not np.float64(nearest).view(np.uint64) % 2:
        return math.nextafter(nearest, math.inf if exact > nearest else -math.inf)
    return nearest


def _check_nested(values: Any, function: str, name: str) -> None:
    """np.asarray would drop the mask of an array inside a list, or compute a Dask array there."""
    if not isinstance(values, _SEQUENCES) or set(map(type, values)) <= {float, int}:
        return
    for index, value in enumerate(values):
        if isinstance(value, np.ndarray) or hasattr(value, "__dask_graph__"):
            as_array(value, function, f"{name}[{index}]", False, False)
        _check_nested(value, function, f"{name}[{index}]")


def _from_numbers(values: Any, function: str, name: str) -> NDArray[Any]:
    _check_nested(values, function, name)
    try:
        return np.asarray(values)
    except ValueError:
        raise ValueError(f"{function}: {name} is ragged; expected rows of one length") from None


def _as_floats(
    values: Any, function: str, name: str, will_narrow: bool, overflow: int
) -> NDArray[Any]:
    array = _from_numbers(values, function, name)
    # NumPy's own widening would lose subnormals where the CPU flushes them.
    if array.itemsize < 8 and array.dtype.name in _TYPES:
        return np.array(array, array.dtype.type, order="C")
    if array.dtype.kind in "biuf" and array.itemsize <= 8:
        doubles = np.array(array, np.float64, order="C")
        if not (np.isfinite(doubles) & (np.abs(doubles) >= 2.0**53)).any():  # no integer rounded
            return doubles
    label = name if array.ndim == 0 else f"an element of {name}"
    exact = [
        as_double(v, function, label, will_narrow, overflow) for v in np.array(values, object).flat
    ]
    return np.array(exact, np.float64).reshape(array.shape)


def as_ids(value: Any, function: str, owner: str, count: int, what: str) -> NDArray[Any]:
    """`owner` is the argument that they index, which has `count` of `what`."""
    if not isinstance(value, _NUMBERS_OR_SEQUENCES):
        array, meaning = as_array(value, function, "ids", False, False)
        if meaning != _AS_ITS_DTYPE:
            raise TypeError(f"{function}: ids holds floats; expected an integer type")
        return array
    array = _from_numbers(value, function, "ids")
    if array.dtype.kind in "fO":  # also an empty list, and integers that no one type holds
        exact = np.array(value, object)
        if all(isinstance(i, numbers.Integral) for i in exact.flat):
            for index, number in np.ndenumerate(exact):
                if not -(2**63) <= number < 2**63:
                    where = f"ids{list(index) or ''}"
                    raise IndexError(
                        f"{function}: {where} is {number}, but {owner} has {count} {what}"
                    )
            return exact.astype(np.int64)
    return array


def apart_from(source: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
    """`source`, or a copy if it may share memory with `out`."""
    overlaps = np.may_share_memory(source, out, max_work=100_000)  # type: ignore[arg-type,unused-ignore]
    return source.copy(order="K") if overlaps else source


def refuse_type(
    function: str, name: str, array: NDArray[Any], ours: str | None, expected: str, wanted: str
) -> NoReturn:
    """`ours` is gg's name for the array's type, and `wanted` a type that would do."""
    if name == "out" and function == "quantize":
        way_out = f'Pass a gg.Quantized in that format, such as gg.Quantized(data, "{wanted}")'
    elif name == "out":
        way_out = "Pass an array of such a type"
    elif name == "state":
        way_out = "It is updated in place, so keep it in that type"
    elif function == "dequantize":
        way_out = "Wrap a uint8 array of blocks with gg.Quantized(data, format)"
    elif ours is not None:
        way_out = f'Convert it with gg.cpu.cast({name}, "{wanted}")'
    elif function == "search" and array.dtype in (np.int8, np.uint8):
        way_out = _embedding_advice(name, array.dtype == np.int8)
        if array.dtype == np.uint8 and name == "table":
            way_out += f". For ggml's blocks, pass gg.Quantized({name}, format)"
    elif array.dtype == object and array.size and isinstance(array.flat[0], (np.ndarray, list)):
        way_out = _stack_advice(name)
    elif array.dtype.names:
        way_out = f"Pass one of its fields, such as {name}[{array.dtype.names[0]!r}]"
    elif array.dtype.type is np.void and array.itemsize > 2:
        way_out = f"Pass {name}.view(dtype), with the type of its raw bits"
    elif (array.dtype.type is np.void or array.dtype.kind == "u") and array.itemsize in _RAW_BITS:
        views = " or ".join(f"{name}.view({dtype})" for dtype in _RAW_BITS[array.itemsize])
        way_out = f"For raw bits, pass {views}"
        if array.dtype == np.uint8:
            way_out += f"; for ggml's blocks, gg.Quantized({name}, format)"
        elif array.dtype.kind == "u":
            way_out += ", or call fp16_to_fp32 or bf16_to_fp32"
        if array.dtype.kind == "u":
            way_out += f"; for numbers, {name}.astype(np.float32)"
    elif array.dtype.kind == "c":
        way_out = f"Pass {name}.real or {name}.imag"
    else:
        way_out = f"Convert it with {name}.astype(np.float32)"
    actual = ours or array.dtype.name
    raise TypeError(f"{function}: {name} is {actual}; expected {expected}. {way_out}")
