"""Fast, exact CPU kernels for low-precision arrays.

`gg.cpu` has the kernels, `gg.base` the plain reference, `gg.checkpoint` reads and converts model
files, and `gg.torch` runs PyTorch models on the kernels. Each is loaded when first used.
"""

import importlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gg import base as base
    from gg import checkpoint as checkpoint
    from gg import cpu as cpu
    from gg import torch as torch
    from gg._dlpack import from_dlpack, to_dlpack
    from gg._quantized import Quantized

__version__ = "0.2.0"
__all__ = ["Quantized", "__version__", "from_dlpack", "get_cmake_dir", "get_include", "to_dlpack"]

_MODULES = ("base", "checkpoint", "cpu")
_HOMES = {"Quantized": "gg._quantized", "from_dlpack": "gg._dlpack", "to_dlpack": "gg._dlpack"}


def get_include() -> str:
    """The folder to put on a C compiler's include path, for `gg/base.h` and `gg/cpu.h`."""
    return _installed("include")


def get_cmake_dir() -> str:
    """The folder to give CMake as `gg_DIR`, for `find_package(gg)`."""
    return _installed("lib", "cmake", "gg")


def _installed(*parts: str) -> str:
    # An editable install keeps built files apart from this one.
    compiled = importlib.import_module("gg.base").__file__ or __file__
    return os.path.join(os.path.dirname(compiled), *parts)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # dir() leaves out torch, or help(gg) would need the extra.
        if name in _MODULES or name == "torch":
            return importlib.import_module(f"gg.{name}")
        if name in _HOMES:
            globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
            return globals()[name]
        raise AttributeError(f"module 'gg' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted([*__all__, *_MODULES])
