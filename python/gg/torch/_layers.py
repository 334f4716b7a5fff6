"""The modules whose weights gg packs."""

import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from gg.torch import _operators as operators
from gg.torch._adoption import Adopted, Forward
from gg.torch._arrays import DTYPES
from gg.torch._weight import PackedWeight, holds_rows, is_whole, linear, weight_on


class Holder(Adopted):
    """A module with packed weights. An embedding needs no more, since its weight does the rest."""

    _gg_weights: ClassVar[tuple[str, ...]] = ("weight",)
    _gg_transposed: ClassVar[bool] = False

    @classmethod
    def _gg_is_transposed(cls, module: nn.Module) -> bool:
        return cls._gg_transposed

    def _gg_packed(self) -> Iterator[tuple[str, Any]]:
        return ((name, each) for name, each in self._parameters.items() if is_whole(each))

    def extra_repr(self) -> str:
        formats = dict.fromkeys(weight.matrix.describe() for _, weight in self._gg_packed())
        return ", ".join(filter(None, [super().extra_repr(), *formats]))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, weight in () if keep_vars else self._gg_packed():
            destination[prefix + name] = _decoded_once(weight, destination, prefix + name)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`to`, `float` and the like. Where gg can't follow, the weight goes back to torch."""
        weights = dict(self._gg_packed())
        self._parameters.update(dict.fromkeys(weights))
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
            for name, weight in weights.items():
                like = fn(torch.empty(0, dtype=weight.dtype, device="cpu"))
                if not like.is_cpu or like.dtype not in DTYPES:
                    weights[name] = nn.Parameter(fn(weight.decode()), requires_grad=False)
                elif like.dtype != weight.dtype:
                    weights[name] = weight_on(weight.matrix, like.dtype, weight.is_transposed)
        finally:
            self._parameters.update(weights)
        return self


def _decoded_once(weight: PackedWeight, destination: dict[str, Tensor], key: str) -> Tensor:
    """Tied weights share one tensor in a state dict, which is how savers know that they are."""
    if weight.matrix.last_saved:
        last_key, reference = weight.matrix.last_saved
        if (last := reference()) is not None and destination.get(last_key) is last:
            return last
    decoded = weight.decode()
    weight.matrix.last_saved = (key, weakref.ref(decoded))
    return decoded


class Linear(Holder):
    @classmethod
    def _gg_forward(cls, original: type[nn.Module]) -> Forward:
        transposed, in_torch = cls._gg_transposed, original.forward

        def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
            weight = self.weight
            if len(args) == 1 and holds_rows(weight, transposed):
                return linear(args[0], weight, self.bias)
            return in_torch(self, *args, **kwargs)

        return forward


class Conv1D(Linear):
    """transformers' linear layer with a (k, n) weight."""

    _gg_transposed = True

    def __repr__(self) -> str:
        return f"{self._get_name()}(nf={self.nf}, nx={self.nx}, {self.extra_repr()})"


class Router(Holder):
    """It gives its weight to `F.linear`."""


class MultiheadAttention(Holder):
    _gg_weights = ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight")

    @staticmethod
    def _gg_forward(original: type[nn.Module]) -> Forward:
        return _multihead_attention


def _projections(layer: Any, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
    weight, bias = layer.in_proj_weight, layer.in_proj_bias
    if weight is not None and query is key and key is value:
        return list(nn.functional.linear(query, weight, bias).chunk(3, -1))
    if weight is None:
        weights = (layer.q_proj_weight, layer.k_proj_weight, layer.v_proj_weight)
    else:
        weights = weight.chunk(3)
    biases = (None, None, None) if bias is None else bias.chunk(3)
    inputs = zip((query, key, value), weights, biases, strict=True)
    return [nn.functional.linear(*each) for each in inputs]


def _additive(mask: Tensor, name: str, shapes: list[tuple[int, ...]], like: Tensor) -> Tensor:
    if mask.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise RuntimeError(f"{name} has the shape {tuple(mask.shape)}; expected {expected}")
    if mask.dtype == torch.bool:
        return torch.zeros_like(mask, dtype=like.dtype).masked_fill_(mask, -math.inf)
    if not mask.is_floating_point():
        raise TypeError(f"{name} is {mask.dtype}; expected bool or a float type")
    return mask.to(like.dtype)


def _multihead_attention(
    self: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> Any:
    is_usual = (
        query.dim() == key.dim() == value.dim() == 3
        and query.is_cpu
        and query.dtype in DTYPES
        and not (self.training or self.add_zero_attn or self.bias_k is not None)
        and not (is_causal and attn_mask is None)  # It only hints at what the mask holds.
    )
    if not is_usual:  # torch's own code still multiplies by the packed weights
        options = (key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal)
        return self._gg_original.forward(self, query, key, value, *options)

    order = (0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3)
    q, k, v = (
        torch.unflatten(each, -1, (self.num_heads, self.head_dim)).permute(order)
        for each in _projections(self, query, key, value)
    )
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    mask = None
    if attn_mask is not None:
        shapes = [(queries, keys), (batch * heads, queries, keys)]
        mask = _additive(attn_mask, "attn_mask", shapes, q)
        mask = mask[None, None] if mask.dim() == 2 else torch.unflatten(mask, 0, (batch, heads))
    if key_padding_mask is not None:
        padding = _additive(key_padding_mask, "key_padding_mask", [(batch, keys)], q)
        mask = padding[:, None, None] if mask is None else mask + padding[:, None, None]

    weights = None
    if need_weights:
        scores = q * self.head_dim**-0.5 @ k.mT
        weights = (scores if mask is None else scores + mask).softmax(-1)
        mixed = (weights @ v).transpose(1, 2)
        weights = weights.mean(1) if average_attn_weights else weights
    else:
        mixed = operators.attention(q, k, v, mask, False, None)
    mixed = (mixed if self.batch_first else mixed.transpose(0, 1)).flatten(2)
    return nn.functional.linear(mixed, self.out_proj.weight, self.out_proj.bias), weights
