"""A Llama-style layer: norms, projections, rope, attention on the cache, and a gated MLP."""

from typing import Any

import torch
from torch import Tensor

from gg import cpu
from gg.torch._arrays import Array, as_array, float32, optional_array, rounded
from gg.torch._attention import is_causal_call
from gg.torch._fused.block import Fused, Unfit, key_of
from gg.torch._fused.layer import Layer, cache_of
from gg.torch._fused.parts import GATED, LLAMA_LIKE, MLP, Heads, Norm, Projection
from gg.torch._masks import attend
from gg.torch._operators import refuse_gradient

# Their `update` needs only the keys, the values and the layer's number.
_CACHES = ("DynamicCache", "StaticCache")


class Decoder(Layer):
    CLASSES = tuple(f"{family}.{name}DecoderLayer" for family, name in LLAMA_LIKE.items())
    ARGUMENTS = (
        *("attention_mask", "position_embeddings", "cache", "past_key_values"),
        *("position_ids", "use_cache"),
    )

    def __init__(self, module: Any) -> None:
        attention = self.attention = module.self_attn
        if key_of(module.mlp) not in MLP.CLASSES:
            raise Unfit
        self._heads = Heads(attention, ("q_proj", "k_proj", "v_proj"))
        self._output = Projection(attention.o_proj)
        self._mlp = MLP(module.mlp, GATED)
        self._norms = Norm(module.input_layernorm), Norm(module.post_attention_layernorm)
        has_head_norms = hasattr(attention, "q_norm")
        self._head_norms = (
            (Norm(attention.q_norm), Norm(attention.k_norm)) if has_head_norms else ()
        )
        self.width, self._dtype = self._mlp.width, module.input_layernorm.weight.dtype

    def unchanged(self, x: Tensor) -> Tensor:
        return x

    def trials(self, x: Tensor, random: torch.Generator) -> list[dict[str, Any]]:
        shape = (*x.shape[:2], self._heads.size // 2)
        angles = (6 * torch.rand(shape, generator=random, device="cpu")).repeat(1, 1, 2)
        rope = {"position_embeddings": (angles.cos().to(x.dtype), angles.sin().to(x.dtype))}
        return [options | rope for options in super().trials(x, random)]

    def _half(self, table: Tensor) -> Array | None:
        """transformers' tables hold each angle twice."""
        if table.dim() != 3 or table.shape[2] != self._heads.size or table.dtype != self._dtype:
            return None
        both, pairs = float32(as_array(table)), self._heads.size // 2
        half = both[:, :, None, :pairs]
        return half if half.tobytes() == both[..., pairs:].tobytes() else None

    def rope_tables(self, given: tuple[Tensor, Tensor]) -> tuple[Array, Array] | None:
        cos, sin = map(self._half, given)
        return None if cos is None or sin is None else (cos, sin)

    def before_attention(self, x: Array, cos: Array, sin: Array) -> tuple[Array, Array, Array]:
        """Queries, keys and values, each (batch, tokens, heads, size)."""
        q, k, v = self._heads(self._norms[0](x))
        if self._head_norms:
            self._head_norms[0](q, out=q)
            self._head_norms[1](k, out=k)
        return cpu.rope(q, cos, sin, out=q), cpu.rope(k, cos, sin, out=k), v

    def after_attention(self, x: Array, mixed: Array) -> Array:
        y = self._output(mixed.reshape(len(x), x.shape[1], -1), x)
        return self._mlp.added_to(y, self._norms[1](y), y)

    def __call__(self, x: Array, options: dict[str, Any]) -> Array | None:
        cache, attention = cache_of(options), self.attention
        if not self.takes(x, options) or not (cache is None or type(cache).__name__ in _CACHES):
            return None
        if (tables := self.rope_tables(options["position_embeddings"])) is None:
            return None
        q, k, v = self.before_attention(x, *tables)
        queries, k, v = q.swapaxes(1, 2), k.swapaxes(1, 2), v.swapaxes(1, 2)
        if cache is not None:
            new = rounded(k, self._dtype), rounded(v, self._dtype)
            cached = cache.update(*new, attention.layer_idx)
            refuse_gradient(*cached)  # such as that of a tuned prefix
            k, v = map(as_array, cached)
        mask = options.get("attention_mask")
        causal = is_causal_call(attention, x.shape[1], mask, options.get("is_causal"))
        attend(queries, k, v, optional_array(mask), causal, attention.scaling, queries)
        return self.after_attention(x, q)


class FusedDecoder(Fused):
    _gg_plan = Decoder
