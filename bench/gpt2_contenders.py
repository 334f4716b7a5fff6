"""The versions of GPT-2 that the driver compares, and what each does in its own process."""

import functools
import resource
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

import gg.base
import gg.checkpoint
import gg.cpu
from bench.gpt2 import END_OF_TEXT, GPT2, Array
from bench.gpt2_numpy import NumpyGPT2, astype

OURS = "gg, all kernels"
ASTYPE = "NumPy, astype"
FP32 = "NumPy, fp32 weights"
TORCH = ("torch, fp32", "torch, fp16")
TESTS = {"pp512": (512, True), "tg128": (128, False)}
"""How many tokens, and whether they come at once."""
_CACHE_LINE = 64


class Model(Protocol):
    length: int

    def __call__(self, tokens: Sequence[int]) -> Array: ...


def _mapped(path: Path) -> dict[str, Array]:
    with gg.checkpoint.open(path) as tensors:
        # attn.bias is a stored causal mask, which nobody here uses.
        return {k: np.asarray(v) for k, v in tensors.items() if not k.endswith(".attn.bias")}


def _in_memory(weight: Array, dtype: str, column_major: bool) -> Array:
    """Aligned, and on huge pages where NumPy gets them: the best case for BLAS."""
    size = weight.size * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    copy = memory[start : start + size].view(dtype)
    copy = copy.reshape(weight.shape, order="F" if column_major else "C")
    copy[...] = weight
    return copy


def _loaded(path: Path, dtype: str, outputs_first: bool = False) -> dict[str, Array]:
    """Largest first, each from a map of its own, so that the file adds nothing to peak memory."""
    sizes = {name: weight.size for name, weight in _mapped(path).items()}
    return {
        name: _in_memory(_mapped(path)[name], dtype, outputs_first and name.startswith("h."))
        for name in sorted(sizes, key=lambda name: -sizes[name])
    }


def _torch(path: Path, dtype: str) -> Model:
    from bench.gpt2_torch import TorchGPT2

    # torch's fast 16-bit product needs weights laid out as (outputs, inputs).
    return TorchGPT2(_loaded(path, dtype, outputs_first=dtype == "float16"))


CONTENDERS: dict[str, Callable[[Path], Model]] = {
    ASTYPE: lambda path: NumpyGPT2(_mapped(path), astype),
    "NumPy, gg.base conversions": lambda path: NumpyGPT2(_mapped(path), gg.base.fp16_to_fp32),
    "NumPy, gg.cpu conversions": lambda path: NumpyGPT2(_mapped(path), gg.cpu.fp16_to_fp32),
    OURS: lambda path: GPT2(_mapped(path)),
    FP32: lambda path: NumpyGPT2(_loaded(path, "float32"), astype),
    TORCH[0]: lambda path: _torch(path, "float32"),
    TORCH[1]: lambda path: _torch(path, "float16"),
}


@functools.cache
def _model(name: str, path: Path) -> Model:
    return CONTENDERS[name](path)


def run(name: str, path: Path, count: int, at_once: bool) -> tuple[float, Array]:
    """Feed `count` seeded tokens to an empty context. Returns the seconds and the last logits."""
    model = _model(name, path)
    tokens = np.random.default_rng(0).integers(END_OF_TEXT, size=count).tolist()
    steps = [tokens] if at_once else [[token] for token in tokens]
    model.length = 0
    start = time.perf_counter()
    for step in steps:
        logits = model(step)
    return time.perf_counter() - start, logits


def peak_mib() -> float:
    unit = 1 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20
