"""A cache's keys and values with room for more. torch.cat would copy them all for each token."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gg.torch._arrays import Array, as_array, as_tensor
from gg.torch._operators import wants_gradient

_LEAST_ROOM = 64  # tokens


class Room:
    """Of one layer. Writes go only past what was shown, so earlier views never change."""

    def __init__(self, layer: Any) -> None:
        keys, values = as_array(layer.keys), as_array(layer.values)
        batch, heads, self._end, size = keys.shape
        capacity = self._end + max(_LEAST_ROOM, self._end // 4)
        self._both = np.zeros((2, batch, heads, capacity, size), keys.dtype)
        self._both[0, :, :, : self._end], self._both[1, :, :, : self._end] = keys, values
        self._start = 0
        self._shown: Sequence[Tensor] = ()
        self._show(layer)  # Now, so that the old tensors are freed a layer at a time.

    def continues(self, layer: Any) -> bool:
        is_same = layer.keys is self._shown[0] and layer.values is self._shown[1]
        return is_same and self._end < self._both.shape[3]

    def appended(self, k: Array, v: Array) -> tuple[Array, Array]:
        both, at = self._both, slice(self._end, self._end + 1)
        both[0, :, :, at], both[1, :, :, at] = k, v
        return both[0, :, :, self._start : at.stop], both[1, :, :, self._start : at.stop]

    def advance(self, layer: Any) -> None:
        self._end += 1
        if layer.is_sliding:
            self._start = max(self._start, self._end + 1 - layer.sliding_window)
            layer.cumulative_length += 1
        self._show(layer)

    def _show(self, layer: Any) -> None:
        self._shown = [as_tensor(each) for each in self._both[:, :, :, self._start : self._end]]
        layer.keys, layer.values = self._shown


_rooms: weakref.WeakKeyDictionary[Any, dict[int, Room]] = weakref.WeakKeyDictionary()


def tokens_in(layer: Any, window: int | None, batch: int, dtype: torch.dtype) -> int:
    """How many it has seen. Zero unless it has plain tensors which grow, or slide by `window`."""
    kind, keys = type(layer).__name__, getattr(layer, "keys", None)
    if keys is None or keys.dim() != 4 or (len(keys), keys.dtype) != (batch, dtype):
        return 0
    if keys.shape != layer.values.shape or wants_gradient(keys, layer.values):
        return 0
    if kind == "DynamicLayer":
        return int(keys.shape[2])
    if kind != "DynamicSlidingWindowLayer" or layer.record_past or layer.sliding_window != window:
        return 0
    is_usual = keys.shape[2] == min(layer.cumulative_length, layer.sliding_window - 1)
    return int(layer.cumulative_length) if is_usual else 0


def room_of(cache: Any, index: int) -> Room:
    rooms, layer = _rooms.setdefault(cache, {}), cache.layers[index]
    if index not in rooms or not rooms[index].continues(layer):
        rooms[index] = Room(layer)
    return rooms[index]
