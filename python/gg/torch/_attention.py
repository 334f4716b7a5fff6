"""transformers' attention on gg.

A model stays on "sdpa", so its masks and every branch on that name stay as they were. gg registers
a function under the name, which takes the adopted modules and passes all others on.
"""

import inspect
import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gg.torch import _operators as operators
from gg.torch._adoption import Adopted, Forward
from gg.torch._arrays import DTYPES

_UNDERSTOOD = {"module", "query", "key", "value", "attention_mask", "dropout", "scaling", "kwargs"}
_UNDERSTOOD |= {"is_causal", "position_bias"}
# Besides what the installed function names, options that change attention in some release.
_left_to_torch = {"softcap", "s_aux", "head_mask", "output_attentions"}
_registered: tuple[Mapping[str, Forward], Forward] | None = None


class Attention(Adopted):
    @staticmethod
    def _gg_forward(original: type[nn.Module]) -> None:
        _register()


def asks_for_attention(cls: type[nn.Module]) -> bool:
    """Whether its `forward` takes its attention function from transformers' registry."""
    code = getattr(inspect.unwrap(inspect.getattr_static(cls, "forward")), "__code__", None)
    return code is not None and "ALL_ATTENTION_FUNCTIONS" in code.co_names


def _implementation_of(module: nn.Module) -> Any:
    config: Any = vars(module).get("config")
    try:  # A configuration's own look-up takes longer than a small kernel.
        return object.__getattribute__(config, "_attn_implementation_internal")
    except AttributeError:
        return getattr(config, "_attn_implementation", None)


def is_on_sdpa(module: nn.Module) -> bool:
    return bool(_implementation_of(module) == "sdpa")


def is_on_its_own_attention(module: nn.Module) -> bool:
    """Whether it calls the "eager" function of its own file."""
    registry = sys.modules["transformers.modeling_utils"].ALL_ATTENTION_FUNCTIONS
    is_replaced = "eager" in registry._global_mapping or "eager" in registry._local_mapping
    return _implementation_of(module) == "eager" and not is_replaced


def attends_on_gg(module: nn.Module) -> bool:
    if _registered is None:
        return False
    registry, ours = _registered
    return registry["sdpa"] is ours and is_on_sdpa(module)


def is_set(option: object) -> bool:
    return option is not None and option is not False


def needs_torch(options: Mapping[str, Any]) -> bool:
    return any(is_set(options[name]) for name in options if name in _left_to_torch)


def is_causal_call(module: Any, queries: int, mask: Tensor | None, option: bool | None) -> bool:
    if mask is not None or queries == 1:
        return False
    return bool(getattr(module, "is_causal", True) if option is None else option)


def _fits(q: Tensor, k: Tensor, v: Tensor, masks: list[Tensor]) -> bool:
    return (
        q.is_cpu
        and q.dtype in DTYPES
        and q.dim() == k.dim() == v.dim() == 4
        and q.shape[0] == k.shape[0]
        and k.shape[:3] == v.shape[:3]
        and q.shape[1] % k.shape[1] == 0
        and all(mask.dim() == 4 and mask.dtype in (torch.bool, *DTYPES) for mask in masks)
    )


def _with_bias(bias: Tensor, mask: Tensor | None, causal: bool, q: Tensor, k: Tensor) -> Tensor:
    if causal:
        mask = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device="cpu").tril()
    if mask is None:
        return bias
    # Finite, as in transformers, so that a query with no key gets what it got there.
    lowest = max(torch.finfo(k.dtype).min, torch.finfo(bias.dtype).min)
    return torch.where(mask, bias, lowest) if mask.dtype == torch.bool else bias + mask


def _taking_adopted(in_torch: Forward) -> Forward:
    def attention(
        module: nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Tensor | None,
        *args: Any,
        **options: Any,
    ) -> Any:
        if isinstance(module, Attention) and not args and not needs_torch(options):
            mask, bias = attention_mask, options.get("position_bias")
            masks = [each for each in (mask, bias) if each is not None]
            causal = is_causal_call(module, query.shape[-2], mask, options.get("is_causal"))
            if (
                _fits(query, key, value, masks)
                and not options.get("dropout")
                and not (causal and key.shape[2] < query.shape[2])
            ):
                if bias is not None:
                    mask, causal = _with_bias(bias, mask, causal, query, key), False
                scale = options.get("scaling")
                return operators.attention(query, key, value, mask, causal, scale), None
        return in_torch(module, query, key, value, attention_mask, *args, **options)

    return attention


def _register() -> None:
    """A user's own function under the name is never passed over."""
    global _registered
    from transformers.integrations.sdpa_attention import sdpa_attention_forward as in_torch
    from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS as registry

    if registry["sdpa"] is in_torch:
        _left_to_torch.update(set(inspect.signature(in_torch).parameters) - _UNDERSTOOD)
        _registered = registry, _taking_adopted(in_torch)
        registry.register("sdpa", _registered[1])
