"""What the plans of encoder and decoder layers share."""

from typing import Any

import torch
from torch import Tensor

from gg.torch._arrays import DTYPES, Array
from gg.torch._attention import attends_on_gg, needs_torch
from gg.torch._fused.block import ArrayPlan

CACHE_NAMES = ("cache", "past_key_values", "cache_params")


def cache_of(options: dict[str, Any]) -> Any:
    """By its name in newer releases of transformers, or in older ones."""
    for name in CACHE_NAMES:
        if (cache := options.get(name)) is not None:
            return cache
    return None


class Layer(ArrayPlan):
    attention: Any

    def takes(self, x: Array, options: dict[str, Any]) -> bool:
        mask = options.get("attention_mask")
        return (
            x.ndim == 3
            and (mask is None or _is_plain(mask))
            and options.get("position_bias") is None
            and not needs_torch(options)
            and self.attends()
        )

    def attends(self) -> bool:
        return attends_on_gg(self.attention)

    def trials(self, x: Tensor, random: torch.Generator) -> list[dict[str, Any]]:
        batch, tokens, _ = x.shape
        mask = torch.rand(batch, 1, tokens, tokens, generator=random, device="cpu") < 0.6
        mask[..., 0] = True
        return [{"attention_mask": None}, {"attention_mask": mask}]


def _is_plain(mask: object) -> bool:
    return (
        type(mask) is Tensor
        and mask.dim() == 4
        and (mask.dtype is torch.bool or mask.dtype in DTYPES)
    )
