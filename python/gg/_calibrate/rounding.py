"""Round a matrix so that the errors cancel: along each row, and from row to row.

The kernel passes each column's error on to the columns whose inputs resemble its own. Here the
rows are taken in groups, and each group's error is passed on to the rows that have a like effect
on the model's output.
"""

import numpy as np
import torch
from torch import Tensor

from gg import cpu
from gg._calibrate.moments import Factor
from gg._calibrate.products import times
from gg._quantized import Quantized

_MOST_COUPLED_ROWS = 1024
_LEAST_GROUPS, _MOST_ROWS_IN_A_GROUP = 24, 32
_LEAST_DAMPING, _DAMPING_OF_NOISE = 0.08, 5.0


def coupled_rows(rows: int) -> int:
    """The size of the blocks of rows within which errors are passed on."""
    return next(size for size in range(min(rows, _MOST_COUPLED_ROWS), 0, -1) if rows % size == 0)


class Coupling:
    """From the sums of g·gᵀ over the gradients of each block's outputs: (blocks, size, size)."""

    def __init__(self, grams: Tensor, tokens: int) -> None:
        blocks, size, _ = grams.shape
        diagonal = grams.diagonal(dim1=1, dim2=2)
        # The rows that matter most go first, while there are others to make up for them.
        order = diagonal.argsort(dim=1, descending=True, stable=True)
        self.rows = order + size * torch.arange(blocks)[:, None]
        step = min(_MOST_ROWS_IN_A_GROUP, -(-size // (8 * _LEAST_GROUPS)) * 8)
        self.groups = [slice(first, first + step) for first in range(0, size, step)]
        self.shares = torch.zeros_like(grams)
        """Of a row's error, for each row in a later group."""
        left, identity = 0.0, torch.eye(size)
        for gram, rows, shares in zip(grams, order, self.shares, strict=True):
            scales = gram.diagonal()[rows]
            scales = (scales + 1e-4 * scales.mean()).sqrt_().clamp_min_(1e-15)
            correlations = (gram[rows][:, rows] / scales / scales[:, None]).fill_diagonal_(1)
            # Unrelated rows seem related too, by 1 / tokens in the square.
            seen = float(correlations.square().sum()) / size - 1
            damping = _LEAST_DAMPING + _DAMPING_OF_NOISE * size / tokens / max(seen, 1e-3)
            correlations.diagonal().add_(damping)
            upper = torch.linalg.cholesky(correlations.flip(0, 1)).flip(0, 1) * scales[:, None]
            inverse = torch.linalg.solve_triangular(upper, identity, upper=True)
            for group in self.groups:
                own, later = upper[group, group], slice(group.stop, None)
                shares[later, group] = (own @ inverse[group, later]).T
            spread = shares + identity
            left += float((times(gram[rows][:, rows], spread.T) * spread).sum())
        self.remaining = left / max(float(diagonal.sum()), 1e-30)
        """The share of the harm that is left."""


def rounded(target: Tensor, format: str, factor: Factor, coupling: Coupling | None) -> Quantized:
    if coupling is None:
        return cpu._quantize_factored(target.numpy(), format, factor.array)
    errors = target.new_empty(*coupling.rows.shape, target.shape[1])
    pieces = []
    for group in coupling.groups:
        aim, earlier = target[coupling.rows[:, group]], slice(group.start)
        if group.start:
            aim.baddbmm_(coupling.shares[:, group, earlier], errors[:, earlier], alpha=-1)
        blocks = cpu._quantize_factored(aim.flatten(0, 1).numpy(), format, factor.array)
        errors[:, group] = aim - torch.from_numpy(cpu.cast(blocks, "float32")).view_as(aim)
        pieces.append(blocks.data)
    order = torch.cat([coupling.rows[:, group].flatten() for group in coupling.groups])
    return Quantized(np.concatenate(pieces)[order.argsort().numpy()], format)
