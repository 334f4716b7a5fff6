"""The divergence that each format would cost in each matrix."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from gg import cpu
from gg._calibrate.moments import Factor, Moments
from gg._calibrate.network import Matrix
from gg._quantized import BLOCK_FORMATS

_SAMPLED_ROWS, _SAMPLED_ROWS_OF_AN_EXPERT = 96, 32
# llama.cpp rounds a product's input to 8 bits, with one scale for each of the weight's blocks.
_INPUT_BLOCKS = (32, 256)
_INPUT_NOISE = 1 / (12 * 127**2)  # over the square of a block's largest value
# For these it also keeps the sum of each 32 inputs, in an fp16 that another text must not overflow.
_SUMS_IN_FP16, _SAFE_SUM = ("Q4_1", "Q5_1"), 65504 / 4


class Usage:
    """How much each row of a matrix matters, and its inputs, weighted by how much each did."""

    def __init__(self, matrix: Matrix) -> None:
        self._name, (rows, columns) = matrix.name, matrix.shape
        self._moments = Moments(columns, batch=256)
        self.rows = torch.zeros(rows, dtype=torch.float64)
        self.largest_sum = 0.0
        self.peaks = {n: torch.zeros(columns // n) for n in _INPUT_BLOCKS if columns % n == 0}

    def add_product(self, x: Tensor, gradient: Tensor) -> None:
        largest = float(x.reshape(len(x), -1, 32).sum(2).abs().max())
        self.largest_sum = max(self.largest_sum, largest)
        x = x * gradient.norm(dim=1, keepdim=True)
        self._moments.add(x)
        self.rows += gradient.norm(dim=0).square() * _ratio(x, gradient)
        for size, peaks in self.peaks.items():
            peaks += x.abs().view(len(x), -1, size).amax(2).square().sum(0)

    def add_look_up(self, ids: Tensor, gradient: Tensor) -> None:
        self._moments.add(gradient)
        self.rows.index_add_(0, ids, gradient.square().sum(1).double())

    def factor(self) -> Factor:
        return Factor(self._name, self._moments.total(), self._moments.tokens)


def _ratio(x: Tensor, gradient: Tensor) -> float:
    """It puts a tied matrix's two uses on one scale: that of their sums' traces."""
    return float(x.norm() / gradient.norm().clamp_min(1e-30)) ** 2


class Prices:
    """For each tensor and each of its `choices`, the KL divergence of a token."""

    def __init__(self, choices: Mapping[str, Sequence[str]]) -> None:
        self._choices = choices
        self.table: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))

    def add(
        self, matrix: Matrix, usage: Usage, factor: Factor, scale: float, input_scale: float
    ) -> None:
        """From a few rows, taken as often as they matter."""
        if matrix.name not in self._choices or not usage.rows.sum() > 0:
            return
        count = _SAMPLED_ROWS if matrix.expert is None else _SAMPLED_ROWS_OF_AN_EXPERT
        sums = usage.rows.cumsum(0)
        picks = torch.searchsorted(sums, (torch.arange(count) + 0.5) / count * sums[-1])
        rows, errors = matrix.floats(picks.numpy()), np.empty(count, np.float32)
        squares = rows.square().mean(0)
        for format in self._choices[matrix.name]:
            try:
                cpu._quantize_factored(rows.numpy(), format, factor.array, errors=errors)
            except OverflowError:
                errors[:] = np.inf
            if format in _SUMS_IN_FP16 and usage.largest_sum > _SAFE_SUM:
                errors[:] = np.inf
            size = BLOCK_FORMATS[format][0]
            noise = _INPUT_NOISE * float(squares.view(-1, size).sum(1) @ usage.peaks[size])
            harm = scale * float(errors.mean(dtype=np.float64)) + input_scale * noise
            self.table[matrix.name][format] += harm / 2
