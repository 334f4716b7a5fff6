"""Every array function as a call on one array, for the rules that they all share."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from compare import assert_same_bits, assert_within, half_step
from float_formats import DTYPES, exact, random_values
from gg import base, cpu

# Enough elements for every operation to release the GIL and use threads.
LARGE_SHAPE = (1031, 1021)


class Operation(NamedTuple):
    name: str
    call: Callable  # (x, out=None), giving an array of x's shape
    source: str
    result: str
    is_exact: bool = True

    def __repr__(self):
        return self.name

    def sample(self, shape=(5, 37), seed=0):
        return random_values(shape, self.source, seed)

    def blank(self, shape=(5, 37)):
        return np.full(shape, 7, DTYPES[self.result])

    def assert_agree(self, actual, expected):
        """Only a product may depend on the layout, which can change the order of its sums."""
        if self.is_exact:
            assert_same_bits(actual, expected)
        else:
            expected = exact(expected)
            bound = 2e-5 * np.maximum(1, np.abs(expected)) + 2 * half_step(expected, self.result)
            assert_within(actual, expected, bound)


def _conversions(module):
    for name, source, result in [
        ("fp32_to_fp16", "float32", "float16"),
        ("fp16_to_fp32", "float16", "float32"),
        ("fp32_to_bf16", "float32", "bfloat16"),
        ("bf16_to_fp32", "bfloat16", "float32"),
    ]:
        yield Operation(f"{module.__name__}.{name}", getattr(module, name), source, result)


def _cast(source, result, overflow="ieee"):
    def call(x, out=None):
        return cpu.cast(x, result, out=out, overflow=overflow)

    return Operation(f"cast-{source}-{result}-{overflow}", call, source, result)


def _keeping_type(name, call, dtype="float32", is_exact=True):
    return Operation(f"{name}-{dtype}", call, dtype, dtype, is_exact)


@functools.cache
def _weight(shape, dtype):
    return (exact(random_values(shape, dtype, seed=1)) / max(shape[-1], 1)).astype(DTYPES[dtype])


def _linear(x, out=None, dtype="float32"):
    k = x.shape[-1]
    return cpu.linear(x, _weight((k, k), "float16"), _weight((k,), "float32"), out=out, dtype=dtype)


def _layer_norm(x, out=None):
    weight = _weight((x.shape[-1],), "float32")
    return cpu.layer_norm(x, weight, weight, out=out)


def _rope(x, out=None):
    table = _weight((x.shape[-1] // 2,), "float32")
    return cpu.rope(x, table, table[::-1], out=out)


def _rows_backwards(dtype, x, out=None):
    return cpu.get_rows(x, np.arange(x.shape[0])[::-1], dtype, out=out)


BASE_CONVERSIONS = list(_conversions(base))
CPU_CONVERSIONS = list(_conversions(cpu))
CPU_ELEMENTWISE = [
    *CPU_CONVERSIONS,
    _cast("float64", "bfloat16"),
    _cast("float32", "float64"),
    _cast("float32", "float32"),
    _cast("float32", "float16", "raise"),
    _cast("bfloat16", "float16", "saturate"),
    _cast("float16", "float8_e4m3fn"),
    _cast("float8_e5m2", "float32"),
    _keeping_type("gelu", cpu.gelu),
    _keeping_type("gelu", cpu.gelu, "float16"),
    _keeping_type("gelu_erf", cpu.gelu_erf),
    _keeping_type("gelu_quick", cpu.gelu_quick),
    _keeping_type("silu", cpu.silu, "bfloat16"),
    _keeping_type("gelu_table", cpu.gelu_table),
    _keeping_type("swiglu", lambda x, out=None: cpu.swiglu(x, x, out=out)),
    _keeping_type("geglu", lambda x, out=None: cpu.geglu(x, x, out=out), "bfloat16"),
    _keeping_type("add", lambda x, out=None: cpu.add(x, x, out=out)),
    _keeping_type("add-number", lambda x, out=None: cpu.add(x, 1.5, out=out), "float16"),
    _keeping_type("mul", lambda x, out=None: cpu.mul(x, x, out=out), "bfloat16"),
    _keeping_type("number-mul", lambda x, out=None: cpu.mul(0.3, x, out=out)),
    _keeping_type("number-sub", lambda x, out=None: cpu.sub(0.3, x, out=out), "bfloat16"),
    Operation(
        "div-with-dtype",
        lambda x, out=None: cpu.div(x, 0.3, out=out, dtype="float16"),
        "bfloat16",
        "float16",
    ),
]
ELEMENTWISE = BASE_CONVERSIONS + CPU_ELEMENTWISE
BY_ROW = [
    Operation("get_rows", functools.partial(_rows_backwards, "float32"), "float16", "float32"),
    _keeping_type("get_rows", functools.partial(_rows_backwards, "float32")),
    _keeping_type("linear", _linear, is_exact=False),
    _keeping_type("linear", functools.partial(_linear, dtype="bfloat16"), "bfloat16", False),
    _keeping_type("softmax", cpu.softmax),
    _keeping_type("softmax", cpu.softmax, "bfloat16"),
    _keeping_type("layer_norm", _layer_norm),
    _keeping_type("rms_norm", cpu.rms_norm, "float16"),
    _keeping_type("rope", _rope),
]
CPU_OPERATIONS = CPU_ELEMENTWISE + BY_ROW
OPERATIONS = ELEMENTWISE + BY_ROW
