"""A cache's keys and values with room for more. torch.cat would copy them all for each token."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gg.torch._adoption import full_name
from gg.torch._arrays import Array, as_array, as_tensor
from gg.torch._operators import wants_gradient

_USUAL_ROOM = 64  # tokens. A shorter cache only doubles, so that the proof of a step takes little.
_LAYERS = [f"transformers.cache_utils.Dynamic{kind}Layer" for kind in ("", "SlidingWindow")]


class Room:
    """Of one layer. Writes go only past what was shown, so earlier views never change."""

    def __init__(self, layer: Any) -> None:
        keys, values = as_array(layer.keys), as_array(layer.values)
        batch, heads, self._end, size = keys.shape
        capacity = self._end + max(min(_USUAL_ROOM, self._end + 1), self._end // 4)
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


def tokens_in(cache: Any, index: int, batch: int, dtype: torch.dtype) -> int:
    """How many a layer has seen. Zero unless it has plain tensors that grow or slide."""
    if type(cache).__name__ != "DynamicCache" or cache.offloading or index >= len(cache.layers):
        return 0
    layer = cache.layers[index]
    if not _takes_a_room(type(layer)) or (keys := layer.keys) is None:  # type: ignore[arg-type]
        return 0
    if keys.dim() != 4 or (len(keys), keys.dtype) != (batch, dtype):
        return 0
    if keys.shape != layer.values.shape or wants_gradient(keys, layer.values):
        return 0
    if not layer.is_sliding:
        return int(keys.shape[2])
    is_usual = keys.shape[2] == min(layer.cumulative_length, layer.sliding_window - 1)
    return int(layer.cumulative_length) if is_usual and not vars(layer).get("record_past") else 0


@functools.cache
def _takes_a_room(kind: Any) -> bool:
    """Whether a room does what the class's own `update` does, in this release of transformers."""
    if full_name(kind) not in _LAYERS:
        return False
    ours, theirs = (kind(sliding_window=3) if kind.is_sliding else kind() for _ in range(2))
    first, *others = torch.arange(10, dtype=torch.float32, device="cpu").reshape(5, 2, 1, 1, 1, 1)
    try:
        ours.update(*first), theirs.update(*first)
        room = Room(ours)
        for new in others:
            room = room if room.continues(ours) else Room(ours)
            given, expected = room.appended(*as_array(new)), theirs.update(*new)
            room.advance(ours)
            if not (
                np.array_equal(given, as_array(torch.stack(expected)))
                and are_equal(vars(ours), vars(theirs))
            ):
                return False
    except (AttributeError, TypeError):
        return False
    return True


def are_equal(ours: Any, theirs: Any) -> bool:
    """Of the attributes of two layers of a cache."""
    if isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(are_equal(ours[k], theirs[k]) for k in theirs)
    return torch.equal(ours, theirs) if isinstance(theirs, Tensor) else bool(ours == theirs)


def room_of(cache: Any, index: int) -> Room:
    rooms, layer = _rooms.setdefault(cache, {}), cache.layers[index]
    if index not in rooms or not rooms[index].continues(layer):
        rooms[index] = Room(layer)
    return rooms[index]
