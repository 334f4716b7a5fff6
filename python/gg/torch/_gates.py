"""torch's and transformers' activations, by their names in gg."""

from collections.abc import Callable

from gg import cpu
from gg.torch._adoption import full_name
from gg.torch._arrays import Array

_ACTIVATIONS = {
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.SiLU": "silu",
    "transformers.activations.SiLUActivation": "silu",
    "transformers.activations.GELUActivation": "gelu_erf",
    "transformers.activations.GELUTanh": "gelu",
    "transformers.activations.NewGELUActivation": "gelu",
    "transformers.activations.QuickGELUActivation": "gelu_quick",
}


def activation_name(module: object) -> str | None:
    return _ACTIVATIONS.get(full_name(type(module)))


def _swiglu(both: Array) -> Array:
    half = both.shape[-1] // 2
    return cpu.swiglu(both[..., :half], both[..., half:])


def _geglu(both: Array) -> Array:
    half = both.shape[-1] // 2
    return cpu.geglu(both[..., :half], both[..., half:])


_GATES = {"silu": _swiglu, "gelu": _geglu}


def gate_of(activation: object) -> Callable[[Array], Array] | None:
    """For rows that hold the gates and then the values."""
    return _GATES.get(activation_name(activation) or "")
