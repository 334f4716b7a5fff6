"""The calibrated blocks of one tensor, which wait on the shelf until the file is written."""

import numpy as np
from numpy.typing import NDArray

from gg._calibrate.shelf import Shelf


class ShelvedBlocks:
    """Rows are counted through all of a stack's matrices."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._runs: list[range] = []

    def put(self, first: int, data: NDArray[np.uint8]) -> None:
        self._runs.append(range(first, first + len(data)))
        self._shelf.put((self, first), data)

    def __call__(self, first: int, count: int) -> NDArray[np.uint8] | None:
        """None unless it has all of these rows."""
        end = first + count
        runs = sorted(
            (r for r in self._runs if r.start < end and first < r.stop), key=lambda r: r[0]
        )
        parts = [
            self._shelf.get((self, run.start), slice(max(0, first - run.start), end - run.start))
            for run in runs
        ]
        return np.concatenate(parts) if sum(map(len, parts)) == count else None
