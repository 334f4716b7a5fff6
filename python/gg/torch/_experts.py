"""transformers' stacks of experts on `expert_linear`.

Every class under its `use_experts_implementation` describes itself by the same few attributes.
"""

import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gg import cpu
from gg.torch import _operators as operators
from gg.torch._adoption import Forward, has_hooks, original_class
from gg.torch._arrays import DTYPES, Array, as_array, as_tensor, float32, optional_array, rounded
from gg.torch._gates import gate_of
from gg.torch._layers import Holder
from gg.torch._threads import on_torch_threads
from gg.torch._weight import is_whole

ROUTED = {"mixtral": "Mixtral", "qwen3_moe": "Qwen3Moe", "qwen3_5_moe": "Qwen3_5Moe"}
ROUTED |= {"gpt_oss": "GptOss"}
"""The families whose TopKRouter gg knows."""
# These compute the same. A function that a user has registered is never passed over.
_USUAL_IMPLEMENTATIONS = (None, "auto", "eager", "batched_mm", "grouped_mm")
_ROUTER_NAMES = ("gate", "router", "shared_expert_gate")


def has_experts_forward(cls: type[nn.Module]) -> bool:
    code = getattr(inspect.getattr_static(cls, "forward"), "__code__", None)
    return code is not None and "_experts_implementation" in code.co_names


def is_experts(module: nn.Module) -> bool:
    return has_experts_forward(original_class(module))


def routers_of(model: nn.Module) -> set[nn.Module]:
    mixtures = (each for each in model.modules() if any(map(is_experts, each.children())))
    named = (child for each in mixtures for child in each.named_children())
    return {part for name, child in named if name in _ROUTER_NAMES for part in child.modules()}


class Experts(Holder):
    _gg_weights = ("gate_up_proj", "up_proj", "down_proj")

    @classmethod
    def _gg_is_transposed(cls, module: nn.Module) -> bool:
        return bool(module.is_transposed)

    def extra_repr(self) -> str:
        weights = self._gg_packed()
        return ", ".join(f"{name}=({weight.matrix.describe()})" for name, weight in weights)

    @staticmethod
    def _gg_forward(original: type[nn.Module]) -> Forward:
        in_torch, names = original.forward, list(inspect.signature(original.forward).parameters)

        def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
            given: list[Any] = [*args, *(kwargs.get(name) for name in names[1 + len(args) : 4])]
            if len(args) + len(kwargs) != 3 or not _is_usual_call(self, *given):
                return in_torch(self, *args, **kwargs)
            x, ids, shares = given
            operators.refuse_gradient(x, shares, *self.parameters())
            if operators.is_eager(x):
                result = mixed(self, as_array(x), ids.numpy(), float32(as_array(shares)))
                return rounded(result, x.dtype)
            return (_results(self, x, ids) * shares[..., None]).sum(-2).to(x.dtype)

        return forward


def runs_on_gg(module: Any) -> bool:
    is_transposed, weights = module.is_transposed, module._parameters
    return (
        module.config._experts_implementation in _USUAL_IMPLEMENTATIONS
        and not getattr(module, "_is_expert_parallel", False)
        and is_whole(weights.get("down_proj"), is_transposed)
        and is_whole(weights.get(_first_name(module)), is_transposed)
    )


def _is_usual_call(module: Any, x: Any, ids: Any, shares: Any) -> bool:
    return (
        all(isinstance(each, Tensor) and each.dim() == 2 for each in (x, ids, shares))
        and x.dtype in DTYPES
        and shares.dtype in DTYPES
        and ids.shape == shares.shape
        and runs_on_gg(module)
    )


def _first_name(module: Any) -> str:
    return "gate_up_proj" if module.has_gate else "up_proj"


def _product(module: Any, name: str, x: Tensor, ids: Tensor) -> Tensor:
    weight = getattr(module, name)
    bias = getattr(module, f"{name}_bias") if module.has_bias else None
    if not operators.is_eager(x):
        n = weight.matrix_shape[1]
        result: Tensor = operators.expert_linear_op(x, weight.handle, n, ids, bias)
        return result
    if is_whole(weight) and weight.matrix.packs:
        return operators.multiply_by_experts(x, weight.matrix, ids, bias)
    values = as_array(weight.mT if module.is_transposed else weight)
    return as_tensor(cpu.expert_linear(as_array(x), values, ids.numpy(), optional_array(bias)))


def gated(module: Any, x: Tensor, ids: Tensor) -> Tensor:
    """The input of `down_proj`: (tokens, top, inner) in float32. The weights need not be packed."""
    first = _product(module, _first_name(module), x[:, None], ids)
    result: Tensor = module._apply_gate(first) if module.has_gate else module.act_fn(first)
    return result


def _results(module: Any, x: Tensor, ids: Tensor) -> Tensor:
    results = _product(module, "down_proj", gated(module, x, ids), ids)
    if getattr(module, "has_post_expert_norm", False):
        normed = module._apply_post_expert_norm(results.flatten(0, 1).to(x.dtype), ids.flatten())
        return normed.float().view_as(results)  # type: ignore[no-any-return]
    return results


def _kernel_for_gate(module: Any) -> Any:
    """None unless the experts are plain gated MLPs."""
    is_plain = module.has_gate and module._apply_gate.__name__ == "_default_apply_gate"
    if not is_plain or module.has_bias or getattr(module, "has_post_expert_norm", False):
        return None
    activation = module.act_fn
    return (
        None if isinstance(activation, nn.Module) and has_hooks(activation) else gate_of(activation)
    )


@on_torch_threads
def mixed(module: Any, x: Array, ids: Array, shares: Array) -> Array:
    """The sum of the chosen experts' results, each times its share, in float32."""
    if gate := _kernel_for_gate(module):
        weights = module._parameters
        hidden = gate(weights["gate_up_proj"].matrix.by_experts(x[:, None], ids, None))
        results = weights["down_proj"].matrix.by_experts(hidden, ids, None)
    else:
        results = as_array(_results(module, as_tensor(x), torch.from_numpy(ids)))
    total: Array = np.einsum("tcn,tc->tn", results, shares)  # not matmul, which has BLAS's threads
    return total
