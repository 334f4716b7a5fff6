"""Calls every public function, to show that none needs more than this CPU has.

qemu-x86_64 -cpu Nehalem "$(which python)" call_every_function.py sse2

The arguments are the instruction set and the optional features that gg must choose.
"""

import inspect
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import gg
import gg.base
import gg.checkpoint
import gg.cpu
from gg._quantized import BLOCK_FORMATS, WRITABLE_FORMATS

COMPUTE_TYPES = ["float32", "float16", "bfloat16"]
FLOAT_TYPES = [*COMPUTE_TYPES, "float64", "float8_e4m3fn", "float8_e5m2"]

# Every type holds these values exactly.
X = np.random.default_rng(0).integers(-7, 8, (19, 67)).astype(np.float32) / 4
GELU = X * (1 + np.vectorize(math.erf)(X / np.sqrt(2))) / 2
called = set()


def call(module, name, *args, **kwargs):
    called.add(f"{module.__name__}.{name}")
    return getattr(module, name)(*args, **kwargs)


def assert_near(got, exact):
    assert_allclose(got.astype(np.float64), exact, rtol=1e-2, atol=4e-3)


def call_conversions():
    for module in (gg.base, gg.cpu):
        for narrow in ("fp16", "bf16"):
            there = call(module, f"fp32_to_{narrow}", X)
            assert_array_equal(call(module, f"{narrow}_to_fp32", there), X)
    for source in FLOAT_TYPES:
        table = gg.cpu.cast(X, source)
        for target in FLOAT_TYPES:
            for overflow in ("ieee", "saturate", "raise"):
                assert_near(call(gg.cpu, "cast", table.T, target, overflow=overflow), X.T)
            assert_near(call(gg.cpu, "get_rows", table, [3, 0], target), X[[3, 0]])
        assert_near(call(gg.cpu, "vec_set", table, 1.5), 1.5)
    for name, (_, block_bytes) in BLOCK_FORMATS.items():
        data = np.random.default_rng(1).integers(0, 64, (2, block_bytes), dtype=np.uint8)
        blocks = gg.Quantized(data, name)
        assert_array_equal(gg.cpu.cast(blocks, "float32"), call(gg.base, "dequantize", blocks))


def call_kernels():
    centred = X - X.mean(axis=1, keepdims=True)
    exact = {
        "gelu": GELU,
        "gelu_erf": GELU,
        "gelu_quick": X / (1 + np.exp(-1.702 * X)),
        "silu": X / (1 + np.exp(-X)),
        "softmax": np.exp(X) / np.exp(X).sum(axis=1, keepdims=True),
        "layer_norm": centred / centred.std(axis=1, keepdims=True),
        "rms_norm": X / np.sqrt((X * X).mean(axis=1, keepdims=True)),
    }
    assert_near(call(gg.cpu, "gelu_table", X), GELU)
    for dtype in COMPUTE_TYPES:
        x = gg.cpu.cast(X, dtype)
        for name, result in exact.items():
            assert_near(call(gg.cpu, name, x), result)
        assert_near(call(gg.cpu, "add", x, x[0]), X + X[0])
        assert_near(call(gg.cpu, "mul", x, 3), X * 3)
        assert_near(call(gg.cpu, "sub", X, x[0], dtype=dtype), X - X[0])
        assert_near(call(gg.cpu, "div", x, 3), X / 3)
        for name in ("sum", "mean", "max", "min"):
            assert_near(call(gg.cpu, name, x, 1), getattr(X, name)(1))
        assert_near(call(gg.cpu, "top_k", x, 2)[0], np.sort(X)[:, :-3:-1])
        assert_near(call(gg.cpu, "search", X, x, 1)[0][:, 0], (X @ X.T).max(1))
        assert_near(gg.cpu.search(X, x, 1, metric="l2")[0], 0)
        assert_near(call(gg.cpu, "linear", X, x), X @ X.T)
        assert_near(gg.cpu.linear(X[0], np.asfortranarray(x)), X @ X[0])
        assert_near(gg.cpu.linear(x, call(gg.cpu, "pack", x)), X @ X.T)
        for weight in (x[None], gg.cpu.pack(x[None])):
            assert_near(call(gg.cpu, "expert_linear", x, weight, [0] * len(X)), X @ X.T)


def call_attention():
    weights = np.exp(X @ X.T / 32) * np.tri(len(X))
    mixed = weights / weights.sum(axis=1, keepdims=True) @ X
    cos, sin = np.zeros(33, np.float32), np.ones(33, np.float32)
    for dtype in COMPUTE_TYPES:
        x = gg.cpu.cast(X[None], dtype)
        assert_near(call(gg.cpu, "attention", x, x, x, causal=True, scale=1 / 32)[0], mixed)
        assert_near(gg.cpu.attention(x[:, -1:], x, x, scale=1 / 32)[0], mixed[-1:])
        assert_near(gg.cpu.attention(x, x, x, causal=True, window=1, softcap=5, sinks=[-99])[0], X)
        keys, ones = np.eye(len(X), dtype=np.float32)[None], np.ones((1, len(X)), np.float32)
        state = np.zeros_like(X[None])
        assert_near(
            call(gg.cpu, "gated_delta", keys, keys, x, 0 * ones, ones, state, scale=1)[0], X
        )
        assert_near(call(gg.cpu, "rope", x[0], cos, sin)[:, 33:66], X[:, :33])
        assert_near(gg.cpu.rope(x[0], cos, sin, interleaved=True)[:, 1::2], X[:, :66:2])
        assert_near(call(gg.cpu, "swiglu", x, x)[0], X * X / (1 + np.exp(-X)))
        assert_near(call(gg.cpu, "geglu", x, x)[0], X * GELU)
    for name in ("Q8_0", "Q4_0"):
        blocks = gg.cpu.quantize(X[None, :, :64], name)
        for queries in (1, len(X)):
            result = gg.cpu.attention(X[None, :queries, :64], blocks, blocks, causal=True, window=1)
            assert_near(result, gg.base.dequantize(blocks)[:, -queries:])


def call_quantizers():
    x = np.resize(X, (2, 256))
    for name in WRITABLE_FORMATS:
        for importance in (None, np.ones(256, np.float32), np.eye(256, dtype=np.float32)):
            blocks = call(gg.cpu, "quantize", x, name, importance=importance)
            assert np.std(gg.base.dequantize(blocks) - x) < (
                0.6 if name == "Q1_0" else 0.4
            ) * np.std(x), name
        exact = x @ gg.base.dequantize(blocks).T
        for weight in (blocks, gg.cpu.pack(blocks), gg.cpu.pack(blocks, compute="int8")):
            assert_allclose(gg.cpu.linear(x, weight), exact, rtol=1e-2, atol=0.5)
    assert_near(gg.cpu.linear(X, gg.cpu.pack(X, compute="bf16")), X @ X.T)


def call_settings(isa, features):
    assert call(gg.cpu, "isa") == isa
    others = ["neon", "scalar"] if isa == "sve" else ["scalar"]
    assert list(call(gg.cpu, "available_isas")) == [isa, *others]
    assert list(call(gg.cpu, "features")) == list(features)
    call(gg.cpu, "set_num_threads", 2)
    assert call(gg.cpu, "num_threads") == 2
    assert (gg.cpu.cast(np.ones(1 << 22, np.float32), "float16").view(np.uint16) == 0x3C00).all()
    call(gg.cpu, "release_memory")


def call_the_rest():
    assert_array_equal(call(gg, "from_dlpack", call(gg, "to_dlpack", X)), X)
    assert Path(call(gg, "get_include")).is_dir()
    assert Path(call(gg, "get_cmake_dir")).is_dir()
    with tempfile.TemporaryDirectory() as folder:
        wide, narrow = Path(folder, "wide.safetensors"), Path(folder, "narrow.safetensors")
        safetensors.numpy.save_file({"x": X}, wide)
        call(gg.checkpoint, "convert", wide, narrow, "float16")
        with call(gg.checkpoint, "open", narrow) as tensors:
            assert_array_equal(tensors["x"], X)
        call(gg.checkpoint, "save", Path(folder, "x.gguf"), {"x": X})
        with gg.checkpoint.open(Path(folder, "x.gguf")) as tensors:
            assert_array_equal(tensors["x"], X)


def main(isa, *features):
    call_settings(isa, features)
    for name in (isa, "scalar"):
        call(gg.cpu, "set_isa", name)
        call_conversions()
        call_kernels()
        call_attention()
        call_quantizers()
    call_the_rest()
    public = {
        f"{module.__name__}.{name}"
        for module in (gg, gg.base, gg.cpu, gg.checkpoint)
        for name, _ in inspect.getmembers(module, inspect.isroutine)
        if not name.startswith("_")
    }
    public.remove("gg.checkpoint.evaluate")  # It runs torch, which is too slow to emulate.
    assert public <= called, f"not called: {sorted(public - called)}"
    print(f"{len(called)} functions ran on {isa}")


if __name__ == "__main__":
    main(*sys.argv[1:])
