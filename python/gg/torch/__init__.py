"""PyTorch models on gg's kernels: `accelerate` one that you have, or `load` one from its files."""

from gg._extras import needs_torch

with needs_torch("gg.torch"):
    import torch as _torch  # noqa: F401

from gg.torch._accelerate import accelerate
from gg.torch._kinds import restore_module as _restore_module  # noqa: F401 - pickles name it
from gg.torch._load import load
from gg.torch._weight import restore_weight as _restore_weight  # noqa: F401 - pickles name it

__all__ = ["accelerate", "load"]

del needs_torch
