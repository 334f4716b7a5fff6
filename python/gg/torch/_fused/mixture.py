"""A router, and the experts that it chooses."""

from typing import Any

from gg import cpu
from gg.torch._arrays import Array, as_array, float32
from gg.torch._experts import ROUTED, Experts, mixed, runs_on_gg
from gg.torch._fused.block import Unfit, key_of
from gg.torch._fused.parts import MLP, Norm, Projection, Projections, classes, sigmoid

_BLOCKS = (*classes(ROUTED, "SparseMoeBlock"), "gpt_oss.GptOssMLP")


def _checked(experts: Any) -> Any:
    if not isinstance(experts, Experts) or not runs_on_gg(experts):
        raise Unfit
    return experts


def _chosen(logits: Array, count: int, adds_to_one: bool = True) -> tuple[Array, Array]:
    """The shares and the ids."""
    if not adds_to_one:
        return cpu.top_k(cpu.softmax(logits), count)
    best, ids = cpu.top_k(logits, count)
    return cpu.softmax(best, out=best), ids


class Mixture:
    """It stands where an `MLP` would."""

    def __init__(self, module: Any) -> None:
        self._router = module.router if hasattr(module, "router") else module.gate
        if key_of(module) not in _BLOCKS or key_of(self._router) not in classes(
            ROUTED, "TopKRouter"
        ):
            raise Unfit
        self.experts = _checked(module.experts)
        self._shared = MLP(module.shared_expert) if hasattr(module, "shared_expert") else None
        gates = [module.shared_expert_gate] if self._shared else []
        self._logits = Projections(self._router, *gates)

    def added_to(self, residual: Array, x: Array, out: Array) -> Array:
        rows, router = x.reshape(-1, x.shape[-1]), vars(self._router)
        logits, *gates = self._logits(rows)
        shares, ids = _chosen(logits, router["top_k"], router.get("norm_topk_prob", True))
        total = mixed(self.experts, rows, ids, shares)
        if self._shared:
            shared = self._shared(rows)
            cpu.add(total, cpu.mul(shared, sigmoid(gates[0]), out=shared), out=total)
        return cpu.add(residual, total.reshape(x.shape), out=out)


class GemmaMixture:
    """Gemma 4's, which runs beside its layer's MLP."""

    def __init__(self, layer: Any) -> None:
        router = self._router = layer.router
        if key_of(router) != "gemma4.Gemma4TextRouter":
            raise Unfit
        self.experts = _checked(layer.experts)
        self._router_norm, self._logits = Norm(router.norm), Projection(router.proj)
        self._scale, self._expert_scales = map(as_array, (router.scale, router.per_expert_scale))
        self._before = Norm(layer.pre_feedforward_layernorm_2)
        self._after = Norm(layer.post_feedforward_layernorm_2)

    def __call__(self, x: Array) -> Array:
        rows, router = x.reshape(-1, x.shape[-1]), vars(self._router)
        normed = self._router_norm(rows)
        cpu.mul(normed, float32(self._scale) * router["scalar_root_size"], out=normed)
        shares, ids = _chosen(self._logits(normed, None), router["config"].top_k_experts)
        shares *= float32(self._expert_scales)[ids]
        total = mixed(self.experts, self._before(rows, out=normed), ids, shares)
        return self._after(total, out=total).reshape(x.shape)
