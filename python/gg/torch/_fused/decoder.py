"""A Llama-style layer: a norm before attention, and one before the MLP or the experts."""

import functools
from typing import Any, ClassVar

import torch
from torch import Tensor

from gg.torch._arrays import Array, as_array, optional_array, rounded
from gg.torch._attention import is_causal_call, is_on_sdpa
from gg.torch._experts import ROUTED, runs_on_gg
from gg.torch._fused.attention import Context, SelfAttention
from gg.torch._fused.block import Fused, Unfit, key_of
from gg.torch._fused.delta import Delta, FusedDelta
from gg.torch._fused.layer import CACHE_NAMES, Layer, cache_of
from gg.torch._fused.mixture import Mixture
from gg.torch._fused.parts import LLAMA_LIKE, MLP, QWEN3_5, Norm, classes
from gg.torch._fused.rooms import room_of, tokens_in
from gg.torch._masks import as_bool
from gg.torch._operators import refuse_gradient

# Their `update` needs only the keys, the values and the layer's number.
_CACHES = ("DynamicCache", "StaticCache")


class Decoder(Layer):
    CLASSES = classes(LLAMA_LIKE | QWEN3_5 | ROUTED | {"phi3": "Phi3"}, "DecoderLayer")
    ARGUMENTS: ClassVar[tuple[str, ...]] = (
        *("attention_mask", "position_embeddings", "position_ids", "use_cache"),
        *CACHE_NAMES,
    )

    def __init__(self, module: Any) -> None:
        self._norms = Norm(module.input_layernorm), Norm(module.post_attention_layernorm)
        self.width, self._dtype = self._norms[0].width, module.input_layernorm.weight.dtype
        self.mixer: SelfAttention | Delta
        if not hasattr(module, "linear_attn"):
            self.attention = module.self_attn
            self.mixer = SelfAttention(module.self_attn, self._dtype)
            self._mix = self.mixer.__call__
        elif isinstance(module.linear_attn, FusedDelta):
            self.mixer = Delta(module.linear_attn)
            self._mix = self.mixer.mix
        else:
            raise Unfit
        self._mlp: Any = (MLP if key_of(module.mlp) in MLP.CLASSES else Mixture)(module.mlp)
        self._experts = getattr(self._mlp, "experts", None)

    @property
    def chooses_experts(self) -> bool:  # type: ignore[override]
        return self._experts is not None

    def unchanged(self, x: Tensor) -> Tensor:
        return x

    def trials(self, x: Tensor, random: torch.Generator) -> list[dict[str, Any]]:
        if isinstance(self.mixer, Delta):
            return [each | {"position_embeddings": None} for each in self.mixer.trials(x, random)]
        trials = super().trials(x, random)
        if not is_on_sdpa(self.attention):
            hidden = ~trials[-1]["attention_mask"]
            trials[-1]["attention_mask"] = hidden.to(x.dtype) * torch.finfo(x.dtype).min
        return [
            each | {"position_embeddings": self.mixer.random_rope(x, random)} for each in trials
        ]

    def attends(self) -> bool:
        is_taken_over = isinstance(self.mixer, Delta) or self.mixer.is_taken_over()
        return is_taken_over and (self._experts is None or runs_on_gg(self._experts))

    def __call__(self, x: Array, options: dict[str, Any]) -> Array | None:
        context = self._context(x, options)
        return None if context is None else self.through(x, context)

    def through(self, x: Array, context: Context) -> Array:
        y = self._mix(self._norms[0](x), x, context)
        result: Array = self._mlp.added_to(y, self._norms[1](y), y)
        return result

    def _context(self, x: Array, options: dict[str, Any]) -> Context | None:
        if isinstance(self.mixer, Delta):
            return self.mixer.context(x, options) if self.attends() else None
        cache, given = cache_of(options), options.get("attention_mask")
        if not self.takes(x, options) or not (cache is None or type(cache).__name__ in _CACHES):
            return None
        if (rope := self.mixer.rope(options["position_embeddings"])) is None:
            return None
        mask, is_causal = optional_array(given), False
        if is_on_sdpa(self.attention):
            is_causal = is_causal_call(self.attention, x.shape[1], given, options.get("is_causal"))
        elif given is not None and mask is not None:
            if given.dtype is torch.bool:  # which "eager" adds as ones
                return None
            mask = as_bool(mask, torch.finfo(given.dtype).min, self.mixer.sinks is not None)
        memory = None if cache is None else functools.partial(self._cached, cache)
        return Context(mask, memory, rope, is_causal)

    def _cached(self, cache: Any, k: Array, v: Array) -> tuple[Array, Array]:
        index = self.attention.layer_idx
        if k.shape[2] == 1 and tokens_in(cache, index, len(k), self._dtype):
            room = room_of(cache, index)
            both = room.appended(k, v)
            room.advance(cache.layers[index])
            return both
        new = rounded(k, self._dtype), rounded(v, self._dtype)
        keys, values = cache.update(*new, index)
        refuse_gradient(keys, values)  # such as that of a tuned prefix
        return as_array(keys), as_array(values)


class FusedDecoder(Fused):
    _gg_plan = Decoder
