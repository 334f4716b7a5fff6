"""What a matrix's inputs were like, and how its outputs had drifted from the source's."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gg import cpu
from gg._calibrate.products import add_lower_gram, mirror, times, transposed

# A few tokens, such as a text's first, drift hundreds of times as far as the rest.
_MOST_TIMES_USUAL_DRIFT = 3.0


class Moments:
    """The sums of x·xᵀ and of drift·xᵀ. The second is kept for two halves of the tokens."""

    def __init__(self, columns: int, batch: int = 2048, first_weight: float = 1.0) -> None:
        """`first_weight` is that of the first token of each `add`."""
        self._first_scale = first_weight**0.5
        self.tokens = 0
        self._gram = torch.zeros(columns, columns)
        self._batch = batch
        self._inputs: list[Tensor] = []
        self._drifts: list[Tensor] = []
        self.crosses: list[Tensor] = []
        self.halves = [0, 0]  # the tokens in each

    def add(self, x: Tensor, drift: Tensor | None = None) -> None:
        self._inputs += (x[:1] * self._first_scale, x[1:])
        if drift is not None:
            lengths = drift.norm(dim=1, keepdim=True)
            limit = _MOST_TIMES_USUAL_DRIFT * lengths.median()
            scales = torch.where(lengths > limit, limit / lengths, 1)
            scales[0] *= self._first_scale
            self._drifts.append(drift * scales)
        if sum(map(len, self._inputs)) >= self._batch:
            self._flush()

    def _flush(self) -> None:
        if not self._inputs:
            return
        x = transposed(torch.cat(self._inputs))
        self._inputs.clear()
        add_lower_gram(self._gram, x)
        if self._drifts:
            cross = times(transposed(torch.cat(self._drifts)), x)
            half = int(self.halves[1] < self.halves[0])
            if half < len(self.crosses):
                self.crosses[half] += cross
            else:
                self.crosses.append(cross)
            self.halves[half] += x.shape[1]
            self._drifts.clear()
        self.tokens += x.shape[1]

    def total(self) -> Tensor:
        """The sum of x·xᵀ, which this object then lets go of."""
        self._flush()
        gram = mirror(self._gram)
        del self._gram
        return gram


class Factor:
    """A sum of x·xᵀ, made ready to round weights by. It changes `gram`."""

    def __init__(self, name: str, gram: Tensor, tokens: int) -> None:
        diagonal = gram.diagonal()
        if not diagonal.isfinite().all():
            raise ValueError(
                f"the inputs of '{name}' hold a NaN or an infinity, so the model can't be "
                "calibrated. Get a sound copy of it, or convert it without --calibrate"
            )
        is_used = diagonal > 0
        self.unused_columns: list[int] = (~is_used).nonzero()[:, 0].tolist()
        # Another text may use them, so they count as much as a usual one.
        diagonal[~is_used] = diagonal[is_used].median() if is_used.any() else 1.0
        self.array: NDArray[np.float32] = cpu._factor(gram.numpy(), tokens)

    def solve(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(cpu._solve_factored(rows.numpy(), self.array))


def regression(moments: Moments, factor: Factor) -> Tensor | None:
    """The matrix that predicts the drift from the inputs, as far as it holds on other tokens.

    A fit to all the tokens also fits their noise. What the fits to the two halves have in common
    is signal, so the fit is scaled down to that share of it.
    """
    if len(moments.crosses) < 2:
        return None
    one, other = moments.crosses
    moments.crosses = []
    fit = factor.solve(one)
    common = _dot(fit, other) * sum(moments.halves) ** 2 / (moments.halves[0] * moments.halves[1])
    fit += factor.solve(other)
    whole = _dot(fit, one.add_(other))
    return fit.mul_(min(common / whole, 1.0)) if common > 0 and whole > 0 else None


def _dot(a: Tensor, b: Tensor) -> float:
    return float(torch.einsum("ij,ij->i", a, b).sum(dtype=torch.float64))
