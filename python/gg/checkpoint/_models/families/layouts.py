"""How a GGUF's tensor differs from transformers'. Each difference is data, and so can be undone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gg.checkpoint._models.settings import Settings
from gg.checkpoint._sources.decoders import Floats
from gg.checkpoint._sources.rearranged import Picks


class Order(NamedTuple):
    """Both functions take the length of the GGUF's axis, and the settings."""

    picks: Callable[[int, Settings], Picks]  # for each index of the GGUF, that of transformers
    length: Callable[[int, Settings], int] = lambda count, config: count  # of transformers' axis


class Recoding(NamedTuple):
    to_gguf: Callable[[Floats], Floats]
    back: Callable[[Floats], Floats]


class Layout(NamedTuple):
    """These apply in order. A vector is one row."""

    transposed: bool = False  # transformers has (..., inputs, outputs)
    rows: Order | None = None
    columns: Order | None = None
    recoding: Recoding | None = None
    is_filter: bool = False  # transformers has (channels, 1, taps)

    def of_bias(self) -> "Layout":
        return Layout(columns=self.rows)


def _rotary_pairs(count: int, config: Settings) -> Picks:
    """transformers turns element j of a head with j + size / 2, where llama.cpp wants 2j + 1."""
    return np.arange(count).reshape(-1, 2, config.count("head_dim") // 2).swapaxes(1, 2).ravel()


def half(which: int) -> Order:
    """The first or the second half of an axis."""
    return Order(lambda count, _: np.arange(count) + which * count, lambda count, _: 2 * count)


def every_other(first: int) -> Order:
    return Order(lambda count, _: np.arange(first, 2 * count, 2), lambda count, _: 2 * count)


PLAIN = Layout()
TRANSPOSED = Layout(transposed=True)
ROTARY_PAIRS = Layout(rows=Order(_rotary_pairs))
# For norms that transformers multiplies by 1 + weight.
PLUS_ONE = Layout(recoding=Recoding(lambda values: values + 1, lambda values: values - 1))
