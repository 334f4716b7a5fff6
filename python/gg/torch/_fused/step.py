"""A Llama-style model's step of generation: one new token through every layer.

The weights push all else out of the CPU's caches, so between two layers each line of torch or
transformers costs ten times what it usually does. Here there is none.
"""

import copy
import operator
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gg.torch._arrays import Array, as_array, as_tensor, float32, rounded
from gg.torch._fused.block import Fused, Unfit
from gg.torch._fused.decoder import Decoder, FusedDecoder
from gg.torch._fused.layer import cache_of
from gg.torch._fused.model import Model
from gg.torch._fused.parts import LLAMA_LIKE, Norm
from gg.torch._masks import attend
from gg.torch._operators import wants_gradient

_LEAST_ROOM = 64  # tokens


class _Room:
    """One layer's keys and values, with room for more. torch.cat would copy them for each token."""

    def __init__(self, layer: Any) -> None:
        keys, values = as_array(layer.keys), as_array(layer.values)
        batch, heads, self.length, size = keys.shape
        capacity = self.length + max(_LEAST_ROOM, self.length // 4)
        self.both = np.zeros((2, batch, heads, capacity, size), keys.dtype)
        self.both[0, :, :, : self.length], self.both[1, :, :, : self.length] = keys, values
        self.shown: Sequence[Tensor] = ()

    def continues(self, layer: Any) -> bool:
        """Writes go only past the end of what was shown, so earlier views never change."""
        is_same = bool(self.shown) and layer.keys is self.shown[0] and layer.values is self.shown[1]
        return is_same and self.length < self.both.shape[3]

    def appended(self, k: Array, v: Array) -> tuple[Array, Array]:
        both, end = self.both, self.length + 1
        both[0, :, :, self.length], both[1, :, :, self.length] = k[:, 0], v[:, 0]
        return both[0, :, :, :end], both[1, :, :, :end]

    def show(self, layer: Any) -> None:
        self.length += 1
        self.shown = [as_tensor(each) for each in self.both[:, :, :, : self.length]]
        layer.keys, layer.values = self.shown


_rooms: weakref.WeakKeyDictionary[Any, dict[int, _Room]] = weakref.WeakKeyDictionary()


def _rooms_of(cache: Any) -> list[_Room]:
    rooms = _rooms.setdefault(cache, {})
    for index, layer in enumerate(cache.layers):
        if index not in rooms or not rooms[index].continues(layer):
            rooms[index] = _Room(layer)
            # Now, so that the old tensors are freed a layer at a time.
            layer.keys, layer.values = map(
                as_tensor, rooms[index].both[..., : layer.keys.shape[2], :]
            )
    return [rooms[index] for index in range(len(cache.layers))]


class Step(Model):
    CLASSES = tuple(f"{family}.{name}Model" for family, name in LLAMA_LIKE.items())
    ARGUMENTS = (
        *("attention_mask", "position_ids", "cache", "past_key_values", "use_cache"),
        *("input_ids", "return_dict", "cache_position"),
    )

    def __init__(self, module: Any) -> None:
        if not all(isinstance(layer, FusedDecoder) for layer in module.layers):
            raise Unfit
        self._layers = [Decoder(layer) for layer in module.layers]
        self._norm = Norm(module.norm)
        if [each.attention.layer_idx for each in self._layers] != [*range(len(self._layers))]:
            raise Unfit

    def prove(self, module: Any, dtype: torch.dtype) -> None:
        """The original runs the same fused layers, so the bits must be the same."""
        in_torch = module._gg_original.forward
        ids = torch.arange(8, device="cpu").reshape(2, 4) % module.embed_tokens.num_embeddings
        mask = torch.tensor([[1, 1, 1, 1], [0, 1, 1, 1]], device="cpu")
        prompt = in_torch(module, ids[:, :3], mask[:, :3], use_cache=True, return_dict=True)
        self._result = type(prompt)
        _, self._cache_name = prompt
        cache = prompt[self._cache_name]
        options = {"attention_mask": mask, "use_cache": True, "return_dict": True}
        expected = in_torch(
            module, ids[:, 3:], **options, **{self._cache_name: copy.deepcopy(cache)}
        )
        result = self.run(module, ids[:, 3:], options | {self._cache_name: cache}, dtype)
        if result is None or not torch.equal(result[0], expected[0]):
            raise Unfit
        for ours, theirs in zip(cache.layers, expected[1].layers, strict=True):
            if vars(ours).keys() != vars(theirs).keys() or not torch.equal(ours.keys, theirs.keys):
                raise Unfit
        if cache.get_seq_length() != expected[1].get_seq_length():
            raise Unfit

    def _cached_tokens(self, cache: Any, batch: int, dtype: torch.dtype) -> int:
        """Zero for a cache that is anything but plain tensors which grow."""
        if type(cache).__name__ != "DynamicCache" or len(cache.layers) != len(self._layers):
            return 0
        if cache.offloading or {type(each).__name__ for each in cache.layers} != {"DynamicLayer"}:
            return 0
        if any(each.keys is None for each in cache.layers):
            return 0
        if wants_gradient(*(t for each in cache.layers for t in (each.keys, each.values))):
            return 0
        kinds = set(map(operator.attrgetter("keys.shape", "keys.dtype"), cache.layers))
        shape, stored = kinds.pop()
        return (
            shape[2]
            if not kinds and len(shape) == 4 and (shape[0], stored) == (batch, dtype)
            else 0
        )

    def run(self, module: Any, ids: Tensor, options: dict[str, Any], dtype: torch.dtype) -> Any:
        if ids.shape[1:] != (1,) or not self.is_usual(
            module, options, ("use_cache", "return_dict")
        ):
            return None
        settings = vars(module.config)
        if settings.get("sliding_window") or settings["num_hidden_layers"] != len(self._layers):
            return None
        cache, given = cache_of(options), options.get("attention_mask")
        if not (length := self._cached_tokens(cache, len(ids), dtype)):
            return None
        mask = None
        if given is not None:
            if type(given) is not Tensor or given.shape != (len(ids), length + 1):
                return None
            seen = as_array(given) != 0
            mask = None if seen.all() else seen[:, None, None]
        positions = options.get("position_ids")
        if positions is None:
            positions = torch.full((1, 1), length, device="cpu")
        embedded = module.embed_tokens(ids)
        tables = self._layers[0].rope_tables(module.rotary_emb(embedded, position_ids=positions))
        if tables is None:
            return None

        x, rooms = float32(as_array(embedded)), _rooms_of(cache)
        for layer, room in zip(self._layers, rooms, strict=True):
            q, k, v = layer.before_attention(x, *tables)
            queries = q.swapaxes(1, 2)
            attend(queries, *room.appended(k, v), mask, False, layer.attention.scaling, queries)
            x = layer.after_attention(x, q)
            if dtype is not torch.float32:
                x = float32(as_array(rounded(x, dtype)))
        for room, cached in zip(rooms, cache.layers, strict=True):
            room.show(cached)
        hidden = rounded(self._norm(x, out=x), dtype)
        return self._result(last_hidden_state=hidden, **{self._cache_name: cache})


class FusedStep(Fused):
    _gg_plan = Step
