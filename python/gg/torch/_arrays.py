"""Tensors as arrays and back, over the same memory. DLPack would cost ten times as much."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

from gg import cpu

Array: TypeAlias = NDArray[Any]

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
DTYPES: dict[torch.dtype, np.dtype[Any]] = {
    torch.float32: np.dtype(np.float32),
    torch.bfloat16: BFLOAT16,
    torch.float16: np.dtype(np.float16),
}
"""The types that a model may compute in."""


def as_array(tensor: torch.Tensor) -> Array:
    if tensor.dtype is torch.bfloat16:
        array: Array = tensor.detach().view(torch.int16).numpy().view(BFLOAT16)
        return array
    return (tensor.detach() if tensor.requires_grad else tensor).numpy()


def optional_array(tensor: torch.Tensor | None) -> Array | None:
    return None if tensor is None else as_array(tensor)


def float32(array: Array) -> Array:
    return array if array.itemsize == 4 else cpu.cast(array, "float32")


def rounded(array: Array, dtype: torch.dtype) -> torch.Tensor:
    """Of float32 values."""
    return as_tensor(array if dtype is torch.float32 else cpu.cast(array, DTYPES[dtype]))


def as_tensor(array: Array) -> torch.Tensor:
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
