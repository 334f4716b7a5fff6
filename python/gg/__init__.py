"""Fast, exact CPU kernels for low-precision arrays.

`gg.cpu` has the kernels, `gg.base` the plain reference, and `gg.checkpoint` reads and converts
model files. Each is loaded when first used.
"""

import importlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gg import base as base
    from gg import checkpoint as checkpoint
    from gg import cpu as cpu
    from gg._dlpack import from_dlpack, to_dlpack
    from gg._quantized import Quantized

__version__ = "0.1.0"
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
        if name in _MODULES:
            return importlib.import_module(f"gg.{name}")
        if name in _HOMES:
            globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
            return globals()[name]
        raise AttributeError(f"module 'gg' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted([*__all__, *_MODULES])
