"""A decoder layer's attention: projections, norms, rope, the cache, and the output's projection."""

from collections.abc import Callable, MutableMapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gg import cpu
from gg.torch._arrays import Array, as_array, float32, rounded
from gg.torch._attention import Attention, attends_on_gg, is_on_its_own_attention
from gg.torch._fused.block import Unfit, key_of
from gg.torch._fused.parts import QWEN3_5, Norm, Projection, Projections, classes, sigmoid
from gg.torch._masks import attend
from gg.torch._operators import refuse_gradient

Rope = tuple[Array, Array]

_GATED = classes(QWEN3_5, "Attention")  # Each head's queries are followed by as many gates.
_JOINED = ("phi3.Phi3Attention",)
_PARTLY_ROTATED = (*_GATED, *_JOINED)
_SINKS, _CAPPED = "gpt_oss.GptOssAttention", "gemma2.Gemma2Attention"
# Their masks follow the configuration, and the others' their own attribute.
_WINDOW_IN_CONFIG = ("mistral.MistralAttention", "mixtral.MixtralAttention", *_JOINED)


class Context(NamedTuple):
    """What a layer gets besides its input."""

    mask: Array | None
    memory: Any
    """For attention, a function from new keys and values to all of them. None without a cache."""
    rope: Rope | None = None
    is_causal: bool = False
    shared: MutableMapping[str, Any] | None = None
    """Gemma 4's last layers take the keys and values that earlier ones leave here."""
    per_layer_input: Array | None = None


class SelfAttention:
    def __init__(self, module: Any, dtype: torch.dtype) -> None:
        self.module, self._dtype, kind = module, dtype, key_of(module)
        # "sdpa" has no sinks and no cap, so these two run on "eager", with additive masks.
        self.can_be_eager = kind in (_SINKS, _CAPPED)
        if not (isinstance(module, Attention) or self.can_be_eager):
            raise Unfit
        self._kind, self.size = kind, module.head_dim
        self.is_borrowing = getattr(module, "is_kv_shared_layer", False)
        self._is_lending = getattr(module, "store_full_length_kv", False)
        names = ("qkv_proj", "q_proj", "k_proj", "v_proj")
        self._projections = Projections(*filter(None, (getattr(module, n, None) for n in names)))
        self._output = Projection(module.o_proj)
        norms = (getattr(module, f"{letter}_norm", None) for letter in "qkv")
        self._q_norm, self._k_norm, self._v_norm = (norm and Norm(norm) for norm in norms)
        self.sinks = as_array(module.sinks) if kind == _SINKS else None
        self.heads = self._output.matrix.shape[1] // self.size

    def is_taken_over(self) -> bool:
        if self.can_be_eager and is_on_its_own_attention(self.module):
            return True
        return self.sinks is None and self._cap() is None and attends_on_gg(self.module)

    def _cap(self) -> float | None:
        return self.module.attn_logit_softcapping if self._kind == _CAPPED else None

    def window(self) -> int | None:
        holder = self.module.config if self._kind in _WINDOW_IN_CONFIG else self.module
        window: int | None = vars(holder).get("sliding_window")
        return window

    def random_rope(self, x: Tensor, random: torch.Generator) -> tuple[Tensor, Tensor]:
        pairs = max(1, self.size // (4 if self._kind in _PARTLY_ROTATED else 2))
        angles = 6 * torch.rand(*x.shape[:2], pairs, generator=random, device="cpu")
        angles = angles.repeat(1, 1, 1 if self._kind == _SINKS else 2)
        return angles.cos().to(x.dtype), angles.sin().to(x.dtype)

    def rope(self, given: tuple[Tensor, Tensor]) -> Rope | None:
        cos, sin = map(self._table, given)
        return None if cos is None or sin is None else (cos, sin)

    def _table(self, table: Tensor) -> Array | None:
        if table.dim() != 3 or table.dtype != self._dtype:
            return None
        both, width = float32(as_array(table))[:, :, None], table.shape[2]
        if self._kind == _SINKS:
            return both if 2 * width == self.size else None
        # The others hold each angle twice.
        fits = width <= self.size if self._kind in _PARTLY_ROTATED else width == self.size
        half = both[..., : width // 2]
        return half if fits and half.tobytes() == both[..., width // 2 :].tobytes() else None

    def __call__(self, x: Array, residual: Array | None, context: Any) -> Array:
        settings, shape = vars(self.module), (*x.shape[:2], -1, self.size)
        q, *others = (each.reshape(shape) for each in self._projections(x))
        gate = None
        if self._kind in _JOINED:
            middle = (self.heads + q.shape[2]) // 2
            q, *others = q[:, :, : self.heads], q[:, :, self.heads : middle], q[:, :, middle:]
        elif self._kind in _GATED:
            q, gate = q[:, :, ::2].copy(), q[:, :, 1::2]
        rope = context.rope if settings.get("use_rope", True) else None
        q = _placed(q, self._q_norm, rope)
        if self.is_borrowing:
            lent = context.shared[settings["layer_type"]]
            refuse_gradient(*lent)
            k, v = map(as_array, lent)
        else:
            k, v = self._keys_and_values(others, rope, context.memory)
        if self._is_lending:
            lent = (rounded(float32(each), self._dtype) for each in (k, v))
            context.shared[settings["layer_type"]] = tuple(lent)

        options: dict[str, Any] = {}
        if self.can_be_eager:
            sinks = None if self.sinks is None else float32(self.sinks)
            options = {"sinks": sinks, "softcap": self._cap()}
        queries = q.swapaxes(1, 2)
        attend(
            queries, k, v, context.mask, context.is_causal, settings["scaling"], queries, **options
        )
        if gate is not None:
            cpu.mul(q, sigmoid(gate), out=q)
        return self._output(q.reshape(*x.shape[:2], -1), residual)

    def _keys_and_values(
        self, projected: list[Array], rope: Rope | None, memory: Callable[..., Rope] | None
    ) -> tuple[Array, Array]:
        """Each is (batch, heads, tokens, size). Some of Gemma 4's layers make both of one."""
        v = self._v_norm(projected[-1]) if self._v_norm else projected[-1]
        k = _placed(projected[0], self._k_norm, rope)
        k, v = k.swapaxes(1, 2), v.swapaxes(1, 2)
        return (k, v) if memory is None else memory(k, v)


def _placed(heads: Array, norm: Norm | None, rope: Rope | None) -> Array:
    if norm:
        norm(heads, out=heads)
    return cpu.rope(heads, *rope, out=heads) if rope else heads
