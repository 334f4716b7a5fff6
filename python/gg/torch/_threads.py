"""Runs gg's kernels on torch's OpenMP team.

OpenMP's workers spin after each of torch's operators, so a second pool would fight them for cores.
"""

import ctypes
import os
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

from gg import cpu

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_PAUSE_SOFT = 1

# A look-up in a library also searches its dependencies, so this finds the OpenMP that torch uses.
_openmp = ctypes.CDLL(torch._C.__file__)


def _address(name: str) -> int:
    return ctypes.cast(_openmp[name], ctypes.c_void_p).value or 0


cpu._lend_openmp(*map(_address, ("GOMP_parallel", "omp_get_max_threads", "omp_get_thread_num")))

# A forked child would wait for ever for its parent's team. The next parallel call makes a new one.
os.register_at_fork(before=lambda: _openmp.omp_pause_resource_all(_PAUSE_SOFT))


def on_torch_threads(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(function)
    def lent(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        torch.get_num_threads()  # torch tells OpenMP its count at a thread's first call
        before = cpu._use_lent_threads(True)
        try:
            return function(*args, **kwargs)
        finally:
            cpu._use_lent_threads(before)

    return lent
