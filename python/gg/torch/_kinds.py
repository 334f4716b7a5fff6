"""Which kind of adopted module each class becomes."""

from typing import Any

from torch import nn

from gg.torch import _layers
from gg.torch._adoption import Adopted, adopted_class, full_name
from gg.torch._attention import Attention, asks_for_attention
from gg.torch._experts import ROUTED, Experts, has_experts_forward
from gg.torch._fused import FUSED
from gg.torch._padding import IgnoresPadding, may_ignore_padding

_EXACT_CLASSES: dict[str, type[Adopted]] = {
    "torch.nn.modules.linear.Linear": _layers.Linear,
    "torch.nn.modules.linear.NonDynamicallyQuantizableLinear": _layers.Linear,
    "torch.nn.modules.activation.MultiheadAttention": _layers.MultiheadAttention,
    "transformers.pytorch_utils.Conv1D": _layers.Conv1D,
    **{
        f"transformers.models.{family}.modeling_{family}.{name}TopKRouter": _layers.Router
        for family, name in ROUTED.items()
    },
    **FUSED,
}


def kind_of(cls: type[nn.Module]) -> type[Adopted] | None:
    if kind := _EXACT_CLASSES.get(full_name(cls)):
        return kind
    if issubclass(cls, Adopted):
        return None
    if issubclass(cls, nn.Embedding):
        return _layers.Holder
    if has_experts_forward(cls):
        return Experts
    if asks_for_attention(cls):
        return Attention
    return IgnoresPadding if may_ignore_padding(cls) else None


def restore_module(original: type[nn.Module]) -> Any:
    """Pickles call this as `gg.torch._restore_module`, so its arguments can never change."""
    kind = kind_of(original)
    return object.__new__(adopted_class(kind, original) if kind else original)


restore_module.__module__, restore_module.__qualname__ = "gg.torch", "_restore_module"
