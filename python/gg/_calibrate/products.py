"""Products of tensors on gg's kernels, which on some CPUs are several times as fast as torch's."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gg import cpu

_LEAST_BAND, _MOST_BANDS = 192, 16


def times(x: Tensor, weight: Any) -> Tensor:
    """x @ weight.T, for a tensor or any weight of `linear`'s."""
    weight = weight.detach().numpy() if isinstance(weight, Tensor) else weight
    return torch.from_numpy(cpu.linear(x.detach().numpy(), weight))


def transposed(x: Tensor) -> Tensor:
    out = np.empty(x.shape[::-1], np.float32)
    return torch.from_numpy(cpu.cast(x.numpy().T, "float32", out=out))


def _bands(size: int) -> list[slice]:
    step = max(_LEAST_BAND, -(-size // (32 * _MOST_BANDS)) * 32)
    return [slice(first, first + step) for first in range(0, size, step)]


def add_lower_gram(total: Tensor, rows: Tensor) -> None:
    """total += rows @ rows.T, but only as far as `mirror` needs it, which is little over half."""
    for band in _bands(len(rows)):
        total[band.start :, band] += times(rows[band.start :], rows[band])


def mirror(total: Tensor) -> Tensor:
    for band in _bands(len(total)):
        total[band, band.stop :] = total[band.stop :, band].T
    return total
