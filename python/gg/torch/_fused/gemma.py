"""A layer of Gemma 2, 3 or 4, which has a norm after its attention and its MLP too."""

from typing import Any

import torch
from torch import Tensor

from gg import cpu
from gg.torch._arrays import Array, as_array, float32
from gg.torch._fused.attention import Context, SelfAttention
from gg.torch._fused.block import Fused, Unfit
from gg.torch._fused.decoder import Decoder
from gg.torch._fused.mixture import GemmaMixture
from gg.torch._fused.parts import GEMMA4, Norm, Projection, classes
from gg.torch._gates import activation_name


class _PerLayerInput:
    """Gemma 4's small models add a gated embedding of the token in every layer."""

    def __init__(self, layer: Any) -> None:
        self._gate = Projection(layer.per_layer_input_gate)
        self._output = Projection(layer.per_layer_projection)
        self._norm, self.width = Norm(layer.post_per_layer_input_norm), self._gate.matrix.shape[0]
        if activation_name(layer.act_fn) != "gelu":
            raise Unfit

    def __call__(self, x: Array, given: Array) -> Array:
        result = self._output(cpu.geglu(self._gate(x, None), given), None)
        return self._norm(result, out=result)


class Gemma(Decoder):
    CLASSES = (
        *("gemma2.Gemma2DecoderLayer", "gemma3.Gemma3DecoderLayer"),
        *classes(GEMMA4, "TextDecoderLayer"),
    )
    ARGUMENTS = (*Decoder.ARGUMENTS, "per_layer_input", "shared_kv_states")
    mixer: SelfAttention

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._before_mlp = Norm(module.pre_feedforward_layernorm)
        self._after_mlp = Norm(module.post_feedforward_layernorm)
        self._buffers, self._mixture = module._buffers, None
        if getattr(module, "enable_moe_block", False):
            self._mixture = Norm(module.post_feedforward_layernorm_1), GemmaMixture(module)
            self._experts = module.experts
        has_input = getattr(module, "hidden_size_per_layer_input", 0)
        self._input = _PerLayerInput(module) if has_input else None

    def _scalar(self) -> Any:
        scalar = self._buffers.get("layer_scalar")
        return 1.0 if scalar is None else scalar.item()

    def unchanged(self, x: Tensor) -> Tensor:
        result: Tensor = x * self._scalar()
        return result

    def trials(self, x: Tensor, random: torch.Generator) -> list[dict[str, Any]]:
        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=random, dtype=x.dtype, device="cpu")

        (batch, tokens, _), attention, more = x.shape, self.attention, dict[str, Any]()
        if self._input:
            more["per_layer_input"] = normal(batch, tokens, self._input.width)
        if hasattr(attention, "is_kv_shared_layer"):
            heads = self.mixer.heads // attention.num_key_value_groups
            lent = normal(2, batch, heads, tokens, self.mixer.size) * self.mixer.size**-0.5
            more["shared_kv_states"] = {attention.layer_type: tuple(lent)}
        return [options | more for options in super().trials(x, random)]

    def _context(self, x: Array, options: dict[str, Any]) -> Context | None:
        context, given = super()._context(x, options), options.get("per_layer_input")
        if context is None:
            return None
        if self._input:
            if type(given) is not Tensor or given.shape != (*x.shape[:2], self._input.width):
                return None
            context = context._replace(per_layer_input=float32(as_array(given)))
        return context._replace(shared=options.get("shared_kv_states"))

    def through(self, x: Array, context: Context) -> Array:
        y = self._mix(self._norms[0](x), None, context)
        cpu.add(x, self._norms[1](y, out=y), out=y)
        z = self._mlp(self._before_mlp(y))
        if self._mixture:
            norm, mixture = self._mixture
            cpu.add(norm(z, out=z), mixture(y), out=z)
        cpu.add(y, self._after_mlp(z, out=z), out=y)
        if self._input and context.per_layer_input is not None:
            cpu.add(y, self._input(y, context.per_layer_input), out=y)
        return y if (scalar := self._scalar()) == 1 else cpu.mul(y, scalar, out=y)


class FusedGemma(Fused):
    _gg_plan = Gemma
