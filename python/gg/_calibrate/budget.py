"""The types that cost the least divergence within a size."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

_STEPS = 2**15  # Sizes are counted in this many parts of the room, rounded up.


class Option(NamedTuple):
    nbytes: int
    price: float


def cheapest(options: Mapping[str, Mapping[str, Option]], budget: int) -> dict[str, str]:
    """One option for each tensor. The smallest of each must fit in `budget` bytes together."""
    smallest = {name: min(o.nbytes for o in each.values()) for name, each in options.items()}
    largest = sum(max(o.nbytes for o in each.values()) for each in options.values())
    room = min(budget, largest) - sum(smallest.values())
    extras = [o.nbytes - smallest[name] for name, each in options.items() for o in each.values()]
    unit = max(-(-room // _STEPS), int(np.gcd.reduce([0, *extras])), 1)
    steps = room // unit + len(options) * (budget >= largest)

    def steps_of(name: str, option: Option) -> int:
        return -(-(option.nbytes - smallest[name]) // unit)

    # The least price of the tensors so far within each size, and the last one's option for it.
    least, taken = np.zeros(steps + 1), {}
    for name, each in options.items():
        totals = np.full((len(each), steps + 1), np.inf)
        for total, option in zip(totals, each.values(), strict=True):
            if (size := steps_of(name, option)) <= steps:
                total[size:] = least[: steps + 1 - size] + min(option.price, 1e30)
        least, taken[name] = totals.min(0), totals.argmin(0).astype(np.uint8)

    chosen = {}
    for name in reversed(list(options)):
        chosen[name] = list(options[name])[taken[name][steps]]
        steps -= steps_of(name, options[name][chosen[name]])
    return {name: chosen[name] for name in options}
