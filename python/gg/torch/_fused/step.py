"""A decoder's step of generation: one new token through every layer.

The weights push all else out of the CPU's caches, so between two layers each line of torch or
transformers costs ten times what it usually does. Here there is none.
"""

import copy
import functools
from typing import Any

import torch
from torch import Tensor

from gg.torch._arrays import Array, as_array, float32, rounded
from gg.torch._fused.attention import Context, Rope, SelfAttention
from gg.torch._fused.block import Fused, Unfit, key_of
from gg.torch._fused.decoder import Decoder, FusedDecoder
from gg.torch._fused.gemma import FusedGemma
from gg.torch._fused.layer import CACHE_NAMES, cache_of
from gg.torch._fused.model import Model
from gg.torch._fused.parts import GEMMA4, LLAMA_LIKE, QWEN3_5, Norm, classes
from gg.torch._fused.rooms import Room, are_equal, room_of, tokens_in

_OTHERS = {"mixtral": "Mixtral", "phi3": "Phi3", "gpt_oss": "GptOss", "gemma2": "Gemma2"}
# The first have positions in three dimensions, and the others a rope for each type of layer.
_SPATIAL = classes(QWEN3_5, "TextModel")
_ROPE_BY_TYPE = ("gemma3.Gemma3TextModel", *classes(GEMMA4, "TextModel"))


class Step(Model):
    CLASSES = (*classes(LLAMA_LIKE | _OTHERS, "Model"), *_SPATIAL, *_ROPE_BY_TYPE)
    ARGUMENTS = (
        *("attention_mask", "position_ids", "use_cache", "input_ids", "return_dict"),
        *("cache_position", "logits_to_keep", *CACHE_NAMES),
    )

    def __init__(self, module: Any) -> None:
        if not all(isinstance(layer, FusedDecoder | FusedGemma) for layer in module.layers):
            raise Unfit
        self._layers: list[Decoder] = [layer._gg_plan(layer) for layer in module.layers]
        self._norm, self._kind = Norm(module.norm), key_of(module)
        if [each.mixer.module.layer_idx for each in self._layers] != [*range(len(self._layers))]:
            raise Unfit
        if getattr(module.config, "use_bidirectional_attention", None) in (True, "all"):
            raise Unfit
        mixers = enumerate(each.mixer for each in self._layers)
        self._attentions = {n: mixer for n, mixer in mixers if isinstance(mixer, SelfAttention)}
        self._has_inputs = bool(getattr(module, "hidden_size_per_layer_input", 0))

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
            if not are_equal(vars(ours), vars(theirs)):
                raise Unfit

    def run(self, module: Any, ids: Tensor, options: dict[str, Any], dtype: torch.dtype) -> Any:
        wanted, settings = ("use_cache", "return_dict"), vars(module.config)
        if ids.shape[1:] != (1,) or not self.is_usual(module, options, wanted):
            return None
        if settings.get("output_router_logits") or settings["num_hidden_layers"] != len(
            self._layers
        ):
            return None
        cache, given = cache_of(options), options.get("attention_mask")
        if not (length := self._cached_tokens(cache, len(ids), dtype)):
            return None
        mask = None
        if given is not None:
            if type(given) is not Tensor or given.shape != (len(ids), length + 1):
                return None
            seen = as_array(given) != 0
            if not seen[:, -1].all():  # A query might see no key, and models differ on that.
                return None
            mask = None if seen.all() else seen[:, None, None]
        embedded = module.embed_tokens(ids)
        if (ropes := self._ropes(module, embedded, options.get("position_ids"), length)) is None:
            return None
        inputs = None
        if self._has_inputs:
            own = module.get_per_layer_inputs(ids, embedded)
            inputs = float32(as_array(module.project_per_layer_inputs(embedded, own)))

        x, rooms, shared = float32(as_array(embedded)), dict[int, Room](), dict[str, Any]()
        for index, layer in enumerate(self._layers):
            if (attention := self._attentions.get(index)) is None:
                context = Context(None, cache.layers[index])
            else:
                keys, memory = slice(-(attention.window() or 0), None), None
                if not attention.is_borrowing:
                    rooms[index] = room_of(cache, index)
                    memory = functools.partial(_last_of, rooms[index], keys)
                visible = None if mask is None else mask[..., keys]
                extra = None if inputs is None else inputs[:, :, index]
                context = Context(visible, memory, ropes[index], False, shared, extra)
            x = layer.through(x, context)
            if dtype is not torch.float32:
                x = float32(as_array(rounded(x, dtype)))
        for index, room in rooms.items():
            room.advance(cache.layers[index])
        hidden = rounded(self._norm(x, out=x), dtype)
        return self._result(last_hidden_state=hidden, **{self._cache_name: cache})

    def _cached_tokens(self, cache: Any, batch: int, dtype: torch.dtype) -> int:
        """Zero unless every layer can take its step."""
        if type(cache).__name__ != "DynamicCache":
            return 0
        counts = set()
        for index, layer in enumerate(self._layers):
            if not layer.attends():
                return 0
            if not isinstance(mixer := layer.mixer, SelfAttention):
                if mixer.layer_of(cache, batch) is None:
                    return 0
            elif not mixer.is_borrowing:
                count = tokens_in(cache, index, batch, dtype)
                forgets = count and cache.layers[index].is_sliding
                if forgets and cache.layers[index].sliding_window != mixer.window():
                    return 0
                counts.add(count)
        return counts.pop() if len(counts) == 1 else 0

    def _ropes(
        self, module: Any, embedded: Tensor, positions: Tensor | None, length: int
    ) -> dict[int, Rope] | None:
        """For each layer with attention."""
        if positions is None:
            positions = torch.full((1, 1), length, device="cpu")
        if self._kind in _SPATIAL:  # A fourth row comes first, and has the text's own.
            positions = positions.expand(3, -1, -1) if positions.dim() == 2 else positions[-3:]
        by_type, ropes = dict[tuple[str, ...], Any](), {}
        for index, attention in self._attentions.items():
            kind = (attention.module.layer_type,) if self._kind in _ROPE_BY_TYPE else ()
            if kind not in by_type:
                by_type[kind] = attention.rope(module.rotary_emb(embedded, positions, *kind))
            ropes[index] = by_type[kind]
        return None if any(rope is None for rope in by_type.values()) else ropes


def _last_of(room: Room, keys: slice, k: Array, v: Array) -> tuple[Array, Array]:
    k, v = room.appended(k, v)
    return k[:, :, keys], v[:, :, keys]


class FusedStep(Fused):
    _gg_plan = Step
