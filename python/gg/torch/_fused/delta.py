"""Qwen3.5's linear attention: a short convolution, the gated delta rule, and a gated norm."""

import inspect
import logging
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from gg import cpu
from gg.torch._arrays import Array, as_array, float32
from gg.torch._fused.attention import Context
from gg.torch._fused.block import ArrayPlan, Fused, Unfit
from gg.torch._fused.layer import CACHE_NAMES, cache_of
from gg.torch._fused.parts import QWEN3_5, Projection, Projections, classes, sigmoid
from gg.torch._operators import wants_gradient

_SLICE_TOKENS = 16  # The convolution's passes over these stay in the cache.
_L2_EPSILON = 1e-6
_PACKED_TEXTS = ("cu_seq_lens_q", "seq_idx")


@contextmanager
def _without_warnings() -> Iterator[None]:
    """transformers says that its own path is slow, which only the proof takes."""
    logger = logging.getLogger("transformers")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


class Delta(ArrayPlan):
    CLASSES = classes(QWEN3_5, "GatedDeltaNet")
    ARGUMENTS = ("attention_mask", *CACHE_NAMES)

    def __init__(self, module: Any) -> None:
        self.module, convolution = weakref.proxy(module), module.conv1d
        self._inputs = Projections(
            module.in_proj_qkv, module.in_proj_z, module.in_proj_b, module.in_proj_a
        )
        self._output, self._norm = Projection(module.out_proj), module.norm
        if convolution.bias is not None or {module.activation, self._norm.activation} != {"silu"}:
            raise Unfit
        self._taps = as_array(convolution.weight)[:, 0].T
        vectors = module.A_log, module.dt_bias, module.norm.weight
        self._log_rates, self._step_bias, self._norm_weight = map(as_array, vectors)
        self._key_heads, self._key_size = module.num_k_heads, module.head_k_dim
        self._state_shape = (module.num_v_heads, module.head_k_dim, module.head_v_dim)
        self.width, self._dtype = module.hidden_size, convolution.weight.dtype

    def trials(self, x: Tensor, random: torch.Generator) -> list[dict[str, Any]]:
        mask = torch.rand(x.shape[:2], generator=random, device="cpu") < 0.7
        return [{"attention_mask": None}, {"attention_mask": mask | mask.roll(1, 1)}]

    @_without_warnings()
    def prove(self, module: Any, dtype: torch.dtype) -> None:
        """With a cache too, since the plan writes to that itself."""
        super().prove(module, dtype)
        in_torch, library = module._gg_original.forward, sys.modules["transformers.cache_utils"]
        (name, *_) = (
            each for each in CACHE_NAMES if each in inspect.signature(in_torch).parameters
        )
        count, random = module.layer_idx + 1, torch.Generator().manual_seed(0)
        ours, theirs = (
            library.Cache(layers=[library.LinearAttentionLayer() for _ in range(count)])
            for _ in range(2)
        )
        for tokens in (2, 1, 3):
            x = torch.randn(2, tokens, self.width, generator=random, dtype=dtype, device="cpu")
            result = self.run(module, x, {name: ours}, dtype)
            self.expect_close(module, result, in_torch(module, x, **{name: theirs}))
            self._expect_same(module, vars(ours.layers[-1]), vars(theirs.layers[-1]))

    def _expect_same(self, module: Any, ours: Any, theirs: Any) -> None:
        if isinstance(theirs, dict) and ours.keys() == theirs.keys():
            for key in theirs:
                self._expect_same(module, ours[key], theirs[key])
        elif isinstance(theirs, Tensor) and theirs.is_floating_point():
            self.expect_close(module, ours, theirs)
        elif isinstance(theirs, dict) or ours != theirs:
            raise Unfit

    def context(self, x: Array, options: dict[str, Any]) -> Context | None:
        mask, cache, layer = options.get("attention_mask"), cache_of(options), None
        if x.ndim != 3 or any(options.get(name) is not None for name in _PACKED_TEXTS):
            return None
        if mask is not None and (type(mask) is not Tensor or mask.shape != x.shape[:2]):
            return None
        if cache is not None and (layer := self.layer_of(cache, len(x))) is None:
            return None
        return Context(None if mask is None else as_array(mask.detach().float()), layer)

    def layer_of(self, cache: Any, batch: int) -> Any:
        """Its part of the cache, unless that has to remember more than the last state."""
        layers, index = getattr(cache, "layers", ()), self.module.layer_idx
        if index >= len(layers) or type(layers[index]).__name__ != "LinearAttentionLayer":
            return None
        layer = layers[index]
        recent, state = layer.conv_states[0], layer.recurrent_states[0]
        if layer.record_past or cache.offloading or wants_gradient(recent, state):
            return None
        if recent is None or state is None:
            return layer if recent is state else None
        shapes = (batch, *self._taps.shape[::-1]), (batch, *self._state_shape)
        is_usual = (recent.shape, state.shape) == shapes and state.dtype is torch.float32
        return layer if is_usual and state.is_cpu else None

    def __call__(self, x: Array, options: dict[str, Any]) -> Array | None:
        context = self.context(x, options)
        return None if context is None else self.mix(x, None, context)

    def mix(self, x: Array, residual: Array | None, context: Context) -> Array:
        if context.mask is not None:
            x = x * context.mask[..., None]
        recent, state = self._states(context.memory, *x.shape[:2])
        inputs, gate, beta, step = self._inputs(x)
        self._convolve(inputs, recent)
        split, size = 2 * self._key_heads * self._key_size, self._key_size
        both = inputs[..., :split].reshape(*x.shape[:2], -1, size)
        # For unit vectors, an RMS norm is divided by the root of the size.
        root = np.full(size, size**-0.5, np.float32)
        both = cpu.rms_norm(both, root, eps=_L2_EPSILON / size, out=both).swapaxes(1, 2)
        v = inputs[..., split:].reshape(*x.shape[:2], -1, self._state_shape[2])
        with np.errstate(all="ignore"):
            decay = np.logaddexp(step + float32(self._step_bias), 0)
            decay *= -np.exp(float32(self._log_rates))
        mixed = np.empty(v.shape, np.float32)
        cpu.gated_delta(
            both[:, : self._key_heads],
            both[:, self._key_heads :],
            v.swapaxes(1, 2),
            decay.swapaxes(1, 2),
            sigmoid(beta).swapaxes(1, 2),
            state,
            out=mixed.swapaxes(1, 2),
        )
        cpu.rms_norm(mixed, self._norm_weight, eps=self._norm.variance_epsilon, out=mixed)
        return self._output(cpu.swiglu(gate, mixed.reshape(gate.shape), out=gate), residual)

    def _states(self, layer: Any, batch: int, tokens: int) -> tuple[Array, Array]:
        """The last inputs, (batch, taps, channels), and the rule's state. Both change in place."""
        shapes = (batch, *self._taps.shape), (batch, *self._state_shape)
        if layer is None:
            return np.zeros(shapes[0], np.float32), np.zeros(shapes[1], np.float32)
        if layer.conv_states[0] is None:
            inputs = torch.zeros(shapes[0], dtype=self._dtype, device="cpu").mT
            empty = torch.empty(shapes[1], dtype=torch.float32, device="cpu")
            layer.lazy_initialization(conv_states=inputs, recurrent_states=empty)
            layer.conv_states[0] = inputs  # in which the channels are neighbours
        recent, state = as_array(layer.conv_states[0]), as_array(layer.recurrent_states[0])
        if not layer.has_previous_state[0]:
            recent[...], state[...], layer.has_previous_state[0] = 0, 0, True
        if (count := vars(layer).get("cumulative_length_linear")) is not None:
            count.numpy()[...] += tokens
        return recent.swapaxes(1, 2), state

    def _convolve(self, x: Array, recent: Array) -> None:
        """In place, with SiLU."""
        taps, history = np.ascontiguousarray(self._taps, np.float32), float32(recent)
        for first in range(0, x.shape[1], _SLICE_TOKENS):
            part = x[:, first : first + _SLICE_TOKENS]
            history = np.concatenate([history[:, history.shape[1] - len(taps) + 1 :], part], 1)
            windows = sliding_window_view(history, len(taps), 1).swapaxes(2, 3)
            cpu.silu(np.einsum("btjc,jc->btc", windows, taps), out=part)
        recent[...] = history[:, -len(taps) :]


class FusedDelta(Fused):
    _gg_plan = Delta
