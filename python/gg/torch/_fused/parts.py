"""Norms, projections and MLPs: fused alone, or as the parts of a layer."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import nn

from gg import cpu
from gg.torch._adoption import original_class
from gg.torch._arrays import Array, optional_array
from gg.torch._attention import Attention
from gg.torch._fused.block import ArrayPlan, Fused, Unfit, key_of
from gg.torch._gates import activation_name
from gg.torch._layers import Linear
from gg.torch._weight import is_whole

LLAMA_LIKE = {"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "qwen3": "Qwen3"}
_WITH_LLAMA_PARTS = LLAMA_LIKE | {"smollm3": "SmolLM3", "granite": "Granite"}


class Projection:
    def __init__(self, layer: Any) -> None:
        if not isinstance(layer, Linear) or not is_whole(layer.weight, layer._gg_transposed):
            raise Unfit
        weight: Any = layer.weight
        self.matrix, self.bias = weight.matrix, optional_array(layer.bias)  # type: ignore[arg-type]

    def __call__(self, x: Array, residual: Array | None, out: Array | None = None) -> Array:
        return cpu._fused_linear(
            self.matrix.inputs(x), self.matrix.packed, self.bias, residual=residual, out=out
        )


class Heads:
    """The queries, keys and values of an attention module, from one rounding of its input."""

    def __init__(self, attention: Any, names: Sequence[str]) -> None:
        if not isinstance(attention, Attention):
            raise Unfit
        parts = [Projection(getattr(attention, name)) for name in names]
        self._matrices = [part.matrix for part in parts]
        if not all(matrix.is_plain for matrix in self._matrices):
            raise Unfit
        self._biases = [part.bias for part in parts]
        self.size: int = getattr(attention, "head_dim", None) or attention.attention_head_size  # type: ignore[assignment]

    def __call__(self, x: Array) -> tuple[Array, Array, Array]:
        """Each is (..., heads, size)."""
        q, k, v = self._matrices
        queries, keys, values = cpu._linears(x, (q.packed, k.packed, v.packed), self._biases)
        shape = (*x.shape[:-1], -1, self.size)
        return queries.reshape(shape), keys.reshape(shape), values.reshape(shape)


class Norm(ArrayPlan):
    CLASSES = (
        *(f"{family}.{name}RMSNorm" for family, name in _WITH_LLAMA_PARTS.items()),
        *("mixtral.MixtralRMSNorm", "phi3.Phi3RMSNorm", "qwen3_moe.Qwen3MoeRMSNorm"),
        *("t5.T5LayerNorm", "mt5.MT5LayerNorm"),
    )

    def __init__(self, module: Any) -> None:
        weight = optional_array(module.weight)
        self._module = weakref.proxy(module)
        self._kernel: Any
        if original_class(module) is nn.LayerNorm:
            self._kernel, self._eps = cpu.layer_norm, "eps"
            self._arrays = [weight, optional_array(module.bias)]
        elif key_of(module) in self.CLASSES:
            self._kernel, self._eps, self._arrays = cpu.rms_norm, "variance_epsilon", [weight]
        else:
            raise Unfit
        (self.width,) = module.weight.shape

    def __call__(self, x: Array, options: object = None, out: Array | None = None) -> Array:
        eps = getattr(self._module, self._eps)
        result: Array = self._kernel(x, *self._arrays, eps=eps, out=out)
        return result


class MLPNames(NamedTuple):
    """Paths from the module that holds the MLP."""

    first: str
    activation: str
    last: str
    up: str | None = None


GATED = MLPNames("gate_proj", "act_fn", "down_proj", "up_proj")
_T5_GATED = MLPNames("wi_0", "act", "wo", "wi_1")
_MLPS = {
    **{f"{family}.{name}MLP": GATED for family, name in _WITH_LLAMA_PARTS.items()},
    **dict.fromkeys(["gemma.GemmaMLP", "gemma2.Gemma2MLP", "gemma3.Gemma3MLP"], GATED),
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
        self._activation: Any = activation_name(part(names.activation))
        if self._activation is None or not all(
            p.matrix.is_plain for p in (self._first, self._up) if p
        ):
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
        return self._last(hidden, residual, out)


class FusedNorm(Fused):
    _gg_plan = Norm


class FusedMLP(Fused):
    _gg_plan = MLP
