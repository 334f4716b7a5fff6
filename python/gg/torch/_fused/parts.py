"""Norms, projections and MLPs: fused alone, or as the parts of a layer."""

import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from gg import cpu
from gg.torch._adoption import original_class
from gg.torch._arrays import Array, float32, optional_array
from gg.torch._attention import Attention
from gg.torch._fused.block import ArrayPlan, Fused, Unfit, key_of
from gg.torch._gates import activation_name, gate_of
from gg.torch._layers import Linear, Router
from gg.torch._weight import is_whole

LLAMA_LIKE = {"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "qwen3": "Qwen3"}
LLAMA_LIKE |= {"smollm3": "SmolLM3", "qwen3_moe": "Qwen3Moe"}
QWEN3_5 = {"qwen3_5": "Qwen3_5", "qwen3_5_moe": "Qwen3_5Moe"}
GEMMA4 = {"gemma4": "Gemma4", "gemma4_unified": "Gemma4Unified"}
_WITH_LLAMA_PARTS = LLAMA_LIKE | {"granite": "Granite"}
_GEMMA = {"gemma": "Gemma", "gemma2": "Gemma2", "gemma3": "Gemma3"}


def classes(families: Mapping[str, str], suffix: str) -> tuple[str, ...]:
    return tuple(f"{family}.{prefix}{suffix}" for family, prefix in families.items())


def sigmoid(x: Array) -> Array:
    result: Array = np.tanh(0.5 * x)  # exp would warn of overflow
    result *= 0.5
    result += 0.5
    return result


class Projection:
    def __init__(self, layer: Any) -> None:
        if not isinstance(layer, Linear | Router) or not is_whole(
            layer.weight, layer._gg_transposed
        ):
            raise Unfit
        weight: Any = layer.weight
        self.matrix, self.bias = weight.matrix, optional_array(getattr(layer, "bias", None))

    def __call__(self, x: Array, residual: Array | None, out: Array | None = None) -> Array:
        return cpu._fused_linear(
            self.matrix.inputs(x), self.matrix.packed, self.bias, residual=residual, out=out
        )


class Projections:
    """Several, from one rounding of their input."""

    def __init__(self, *layers: Any) -> None:
        self._parts = [Projection(layer) for layer in layers]
        self._biases = [part.bias for part in self._parts]
        self._are_plain = all(part.matrix.is_plain for part in self._parts)

    def __call__(self, x: Array) -> Sequence[Array]:
        if not self._are_plain:
            return [part(x, None) for part in self._parts]
        return cpu._linears(x, [part.matrix.packed for part in self._parts], self._biases)


class Heads:
    """The queries, keys and values of an attention module."""

    def __init__(self, attention: Any, names: Sequence[str]) -> None:
        if not isinstance(attention, Attention):
            raise Unfit
        self._projections = Projections(*(getattr(attention, name) for name in names))
        self.size: int = getattr(attention, "head_dim", None) or attention.attention_head_size  # type: ignore[assignment]

    def __call__(self, x: Array) -> tuple[Array, Array, Array]:
        """Each is (..., heads, size)."""
        queries, keys, values = self._projections(x)
        shape = (*x.shape[:-1], -1, self.size)
        return queries.reshape(shape), keys.reshape(shape), values.reshape(shape)


# These store each weight less one.
_CENTRED_NORMS = classes(_GEMMA | QWEN3_5, "RMSNorm")


class Norm(ArrayPlan):
    CLASSES = (
        *classes(_WITH_LLAMA_PARTS | GEMMA4 | {"mixtral": "Mixtral", "phi3": "Phi3"}, "RMSNorm"),
        *("gpt_oss.GptOssRMSNorm", "t5.T5LayerNorm", "mt5.MT5LayerNorm"),
        *_CENTRED_NORMS,
    )

    def __init__(self, module: Any) -> None:
        weight = optional_array(module.weight if getattr(module, "with_scale", True) else None)
        self._module, self._is_centred = weakref.proxy(module), key_of(module) in _CENTRED_NORMS
        self._kernel: Any
        self._arrays: list[Any]
        if original_class(module) is nn.LayerNorm:
            self._kernel, self._eps = cpu.layer_norm, "eps"
            self._arrays = [weight, optional_array(module.bias)]
        elif key_of(module) in self.CLASSES:
            self._kernel, self._arrays = cpu.rms_norm, [weight]
            self._eps = "eps" if hasattr(module, "eps") else "variance_epsilon"
        else:
            raise Unfit
        (self.width,) = (0,) if weight is None else weight.shape

    def __call__(self, x: Array, options: object = None, out: Array | None = None) -> Array:
        eps = getattr(self._module, self._eps)
        # Added at each call, since the weight may be changed in place.
        arrays = [float32(self._arrays[0]) + 1] if self._is_centred else self._arrays
        result: Array = self._kernel(x, *arrays, eps=eps, out=out)
        return result


class MLPNames(NamedTuple):
    """Paths from the module that holds the MLP."""

    first: str
    activation: str
    last: str
    up: str | None = None
    is_joined: bool = False
    """Whether `first` gives the gates and then the values."""


GATED = MLPNames("gate_proj", "act_fn", "down_proj", "up_proj")
_T5_GATED = MLPNames("wi_0", "act", "wo", "wi_1")
_MLPS = {
    **dict.fromkeys(classes(_WITH_LLAMA_PARTS | _GEMMA | QWEN3_5, "MLP"), GATED),
    **dict.fromkeys(classes(GEMMA4, "TextMLP"), GATED),
    "phi3.Phi3MLP": MLPNames("gate_up_proj", "activation_fn", "down_proj", is_joined=True),
    **dict.fromkeys(["t5.T5DenseGatedActDense", "mt5.MT5DenseGatedActDense"], _T5_GATED),
    "t5.T5DenseActDense": MLPNames("wi", "act", "wo"),
    "gpt2.GPT2MLP": MLPNames("c_fc", "act", "c_proj"),
}


class MLP(ArrayPlan):
    CLASSES = _MLPS

    def __init__(self, module: Any, names: MLPNames | None = None) -> None:
        names = names or _MLPS[key_of(module)]
        part = functools.partial(nn.Module.get_submodule, module)
        self._first, self._last = Projection(part(names.first)), Projection(part(names.last))
        self._up = Projection(part(names.up)) if names.up else None
        activation = part(names.activation)
        self._gate = gate_of(activation) if names.is_joined else None
        self._activation = None if names.is_joined else activation_name(activation)
        are_plain = all(each.matrix.is_plain for each in (self._first, self._up) if each)
        if not (self._gate or self._activation) or not are_plain:
            raise Unfit
        self.width = self._first.matrix.shape[1]

    def __call__(self, x: Array, options: object = None) -> Array:
        return self.added_to(None, x)

    def added_to(self, residual: Array | None, x: Array, out: Array | None = None) -> Array:
        first, up = self._first, self._up
        hidden = cpu._fused_linear(
            x,
            first.matrix.packed,
            first.bias,
            activation=self._activation,
            up=up.matrix.packed if up else None,
            up_bias=up.bias if up else None,
        )
        return self._last(self._gate(hidden) if self._gate else hidden, residual, out)


class FusedNorm(Fused):
    _gg_plan = Norm


class FusedMLP(Fused):
    _gg_plan = MLP
