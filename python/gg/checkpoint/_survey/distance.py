"""How far apart two runs of numbers are, summed up a piece at a time."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

# Within these, squares and their sums stay far inside float64.
_SAFE_SQUARES = (1e-200, 1e200)


class _Norm:
    """A Euclidean norm as `scale` × √`squares`, since float64 values may square to 0 or inf."""

    def __init__(self) -> None:
        self.scale = 0.0
        self.squares = 0.0

    def add(self, values: Array) -> None:
        scale, squares = 1.0, _sum_of_squares(values)
        if not _SAFE_SQUARES[0] < squares < _SAFE_SQUARES[1]:
            scale = float(np.abs(values).max(initial=0))
            if scale == 0:
                return
            squares = _sum_of_squares(values / scale) if scale < math.inf else 1.0
        (less, its), (self.scale, self.squares) = sorted(
            [(scale, squares), (self.scale, self.squares)]
        )
        self.squares += its * (less / self.scale) ** 2 if less < math.inf else 0

    def rms(self, count: int) -> float:
        return self.scale * math.sqrt(self.squares / count) if count else 0.0


class Distance:
    """A NaN equals a NaN, and −0 equals 0. Sizes count only the places where both are finite."""

    def __init__(self) -> None:
        self.changed = 0
        self.non_finite = 0
        self.largest = 0.0
        self._finite = 0
        self._gaps = _Norm()
        self._reference = _Norm()

    @property
    def rms(self) -> float:
        return self._gaps.rms(self._finite)

    @property
    def relative_rms(self) -> float:
        reference = self._reference.rms(self._finite)
        return self.rms / reference if reference else (math.inf if self.rms else 0.0)

    def add(self, old: Array, new: Array) -> None:
        with np.errstate(all="ignore"):
            reference, gaps = _widened_and_gaps(old, new)
            largest = float(gaps.max(initial=0))
            if not math.isfinite(largest):
                finite = np.isfinite(old) & np.isfinite(new)
                alike = (old == new) | (np.isnan(old) & np.isnan(new))
                unlike = int(np.count_nonzero(~finite & ~alike))
                self.non_finite += unlike
                self.changed += unlike
                reference, gaps = reference[finite], gaps[finite]
                largest = float(gaps.max(initial=0))
            self.changed += int(np.count_nonzero(gaps != 0))
            self.largest = max(self.largest, largest)
            self._finite += gaps.size
            self._gaps.add(gaps)
            self._reference.add(np.abs(reference) if reference.dtype.kind == "c" else reference)


def _widened_and_gaps(old: Array, new: Array) -> tuple[Array, Array]:
    """`old` in double precision, and |old − new|, which is zero only where the two are equal."""
    wide = np.complex128 if "c" in (old.dtype.kind, new.dtype.kind) else np.float64
    reference = old.astype(wide)
    gaps = np.subtract(reference, new, dtype=wide)
    if _is_long(old) or _is_long(new):
        gaps += _lost_in_float64(old) - _lost_in_float64(new)
    return reference, np.abs(gaps, out=gaps if wide is np.float64 else None)


def _is_long(values: Array) -> bool:
    return values.dtype.kind in "iu" and values.itemsize == 8


def _lost_in_float64(values: Array) -> Array | float:
    """What rounding to float64 takes from integers of more than 53 bits."""
    if not _is_long(values):
        return 0.0
    low = values & values.dtype.type(2**11 - 1)
    lost: Array = (values - low).astype(np.float64) - values.astype(np.float64) + low
    return lost


def _sum_of_squares(values: Array) -> float:
    return float(np.einsum("i,i", values, values))  # not dot, which would start BLAS's threads
