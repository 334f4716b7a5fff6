"""Every library in the race, one module each, imported only when a row needs it.

A module has one function for each operation that the library offers. It returns the spellings worth
trying, of which the fastest is timed, or none if the library lacks that type or form. An Entry
with `spell` brings its own instead, and its library needs no module.
"""

import functools
import importlib
from types import ModuleType
from typing import NamedTuple

from bench.harness.contest import Unavailable


class Library(NamedTuple):
    title: str
    distribution: str | None = None
    """Set for the peers that pip installs."""


LIBRARIES = {
    "gg": Library("gg"),
    "base": Library("gg.base"),
    "memcpy": Library("memcpy"),
    "loops": Library("scalar loops"),
    "numpy": Library("NumPy", "numpy"),
    "torch": Library("torch", "torch"),
    "ggml": Library("ggml", "llama-cpp-python"),
    "numkong": Library("NumKong", "numkong"),
    "onnxruntime": Library("ONNX Runtime", "onnxruntime"),
    "faiss": Library("faiss", "faiss-cpu"),
}
RACED_APART = ("transformers", "openvino", "nncf", "torchao")
"""Distributions that only `python -m bench torch` uses."""
PEERS = [name for name, library in LIBRARIES.items() if library.distribution]


def not_installed(error: ModuleNotFoundError) -> str:
    return f'{error.name} is not installed: pip install ".[bench]"'


@functools.cache
def _imported(name: str) -> ModuleType | str:
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        return not_installed(error)


def load(name: str) -> ModuleType:
    module = _imported(name)
    if isinstance(module, str):
        raise Unavailable(module)
    return module
