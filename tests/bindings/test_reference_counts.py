"""The bindings count references by hand, on the error paths too."""

import contextlib
import gc
import sys
import tracemalloc

import numpy as np
import pytest

import gg
from gg import base, cpu
from layouts import LAYOUTS
from operations import OPERATIONS

CALLS = 200


def assert_no_leak(call, *watched):
    def repeat(times):
        for _ in range(times):
            with contextlib.suppress(TypeError, ValueError, IndexError, OverflowError):
                call()
        gc.collect(0)

    watched = [*watched, *(item.dtype for item in watched if isinstance(item, np.ndarray))]
    repeat(10)
    before = [sys.getrefcount(item) for item in watched]
    tracemalloc.start()
    try:
        repeat(CALLS)
        settled = tracemalloc.get_traced_memory()[0]
        repeat(CALLS)
        growth = tracemalloc.get_traced_memory()[0] - settled
    finally:
        tracemalloc.stop()
    after = [sys.getrefcount(item) for item in watched]
    # Collection may drop a few references to a shared dtype; a miscount moves one on every call.
    assert np.abs(np.subtract(after, before)).max() < CALLS / 2
    assert growth < 16 * CALLS, "a Python object takes at least 16 bytes"


def test_the_check_sees_a_leaked_reference_and_a_leaked_object():
    kept, x = [], np.ones(3)
    for leak in (lambda: kept.append(x), lambda: kept.append(np.ones(1, "i1"))):
        with pytest.raises(AssertionError):
            assert_no_leak(leak, x)


@pytest.mark.parametrize("operation", OPERATIONS, ids=repr)
def test_results_and_errors(operation):
    x, out, wrong = operation.sample((2, 9)), operation.blank((2, 9)), np.zeros((2, 9), np.int32)
    awkward = LAYOUTS["byte-swapped-odd-stride"].place(x)
    short = out[:1]

    def calls():
        operation.call(x)
        operation.call(awkward, out=out)
        for source, target in [(wrong, out), (x, wrong), (x, short)]:
            with contextlib.suppress(TypeError, ValueError):
                operation.call(source, out=target)

    assert_no_leak(calls, x, out, wrong, awkward, short)


X = np.full((2, 32), 1e6, np.float32)
IDS, LIST, BIG = np.array([1, 0], np.int16), [[1.5, 2.5]], 10**30
BLOCKS = gg.Quantized(np.zeros((2, 18), np.uint8), "Q4_0")
SPECIAL_CALLS = {
    "scalar": lambda: cpu.gelu(X[0, 0]),
    "number": lambda: cpu.cast(1.5, np.float16),
    "big-number": lambda: cpu.add(X, BIG),
    "list": lambda: cpu.gelu(LIST),
    "bad-list": lambda: cpu.gelu([LIST, None]),
    "buffer": lambda: cpu.mul(memoryview(X), 1, out=memoryview(X)),
    "dlpack": lambda: cpu.mul(gg.to_dlpack(X), 1, out=gg.to_dlpack(X)),
    "round-trip": lambda: gg.from_dlpack(gg.to_dlpack(X)),
    "unused-capsule": lambda: gg.to_dlpack(X).__dlpack__(),
    "overlap": lambda: cpu.cast(X[::-1], "f32", out=X),
    "overflow": lambda: cpu.cast(X, "f16", overflow="raise"),
    "bad-dtype": lambda: cpu.cast(X, X.dtype.str + "?"),
    "bad-keyword": lambda: cpu.gelu(X, where=X),
    "bad-broadcast": lambda: cpu.add(X, X.T),
    "ids": lambda: cpu.get_rows(X, IDS, X.dtype),
    "bad-id": lambda: cpu.get_rows(X[:1], IDS),
    "fill": lambda: cpu.vec_set(X, 1e6),
    "blocks": lambda: (base.dequantize(BLOCKS), cpu.cast(BLOCKS, "f16"), cpu.get_rows(BLOCKS, IDS)),
    "quantize": lambda: cpu.quantize(X, "Q8_0", importance=X[0]),
    "unreachable": lambda: cpu.quantize(X, "Q4_0"),
    "bad-format": lambda: cpu.quantize(X, LIST),
    "linear": lambda: cpu.linear(X, X, X[:, 0]),
    "bad-bias": lambda: cpu.linear(X, X, X[0]),
    "pack": lambda: cpu.linear(X, cpu.pack(BLOCKS, compute="int8"), X[:, 0]),
    "bad-pack": lambda: cpu.pack(X, compute="int8"),
    "reduce-packed": lambda: (cpu.pack(BLOCKS).__reduce__(), repr(cpu.pack(X))),
    "dtype": lambda: (cpu.sub(X, BIG, dtype=X.dtype), cpu.div(LIST, X, dtype="f16")),
    "sum": lambda: (cpu.sum(X), cpu.max(X, 1, out=X[:, 0]), cpu.mean(X, BIG)),
    "top_k": lambda: (cpu.top_k(X, BIG), cpu.top_k(X, LIST)),
    "search": lambda: cpu.search(X, BLOCKS, 1, metric="l2", where=[True, False]),
    "bad-where": lambda: cpu.search(X, X, 1, where=IDS),
    "norm": lambda: cpu.layer_norm(X, X[0], X[1]),
    "attention": lambda: cpu.attention(X[None], X[None], X[None], mask=LIST, out=X[None]),
    "window": lambda: cpu.attention(
        X[None], BLOCKS[None], BLOCKS[None], causal=True, window=BIG, softcap=BIG, sinks=X[0, :1]
    ),
    "experts": lambda: cpu.expert_linear(X[:1], BLOCKS[None], [0], X[:1, :2]),
    "bad-expert": lambda: cpu.expert_linear(X, X[None], IDS + 1),
    "gated_delta": lambda: cpu.gated_delta(
        *[X[None, :, :2]] * 3, X[:1, :2], X[:1, :2], X[None, :, :2]
    ),
    "bad-state": lambda: cpu.gated_delta(*[X[None]] * 3, LIST, LIST, X[None], out=X[None]),
    "bad-mask": lambda: cpu.attention(X[None], X[None], X[None], mask=IDS),
}


@pytest.mark.parametrize("name", SPECIAL_CALLS)
def test_other_kinds_of_argument(name):
    assert_no_leak(SPECIAL_CALLS[name], X, IDS, LIST, BIG, BLOCKS, BLOCKS.data)
