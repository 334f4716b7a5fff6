"""An encoder's layer: BERT's, with a norm after each half, or ViT's, with one before."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gg.torch._adoption import has_hooks
from gg.torch._arrays import Array, optional_array
from gg.torch._attention import is_causal_call
from gg.torch._fused.block import Fused, key_of
from gg.torch._fused.layer import Layer, cache_of
from gg.torch._fused.parts import MLP, Heads, MLPNames, Norm, Projection
from gg.torch._masks import attend
from gg.torch._padding import padding_is_unread

# A batch runs in slices of about this many tokens for each thread, which stay in its cache.
SLICE_TOKENS = 512


class _Names(NamedTuple):
    attention: str
    heads: tuple[str, str, str]
    output: str
    mlp: MLPNames
    norms: tuple[str, str]
    norms_first: bool
    scale: str = "scaling"


_QKV = ("q_proj", "k_proj", "v_proj")
_BERT = _Names(
    "attention.self",
    ("query", "key", "value"),
    "attention.output.dense",
    MLPNames("intermediate.dense", "intermediate.intermediate_act_fn", "output.dense"),
    ("attention.output.LayerNorm", "output.LayerNorm"),
    norms_first=False,
)
_DISTILBERT = _Names(
    "attention",
    ("q_lin", "k_lin", "v_lin"),
    "attention.out_lin",
    MLPNames("ffn.lin1", "ffn.activation", "ffn.lin2"),
    ("sa_layer_norm", "output_layer_norm"),
    norms_first=False,
)
_VIT = _Names(
    "attention",
    _QKV,
    "attention.o_proj",
    MLPNames("mlp.fc1", "mlp.activation_fn", "mlp.fc2"),
    ("layernorm_before", "layernorm_after"),
    norms_first=True,
)
_WHISPER = _Names(
    "self_attn",
    _QKV,
    "self_attn.out_proj",
    MLPNames("fc1", "activation_fn", "fc2"),
    ("self_attn_layer_norm", "final_layer_norm"),
    norms_first=True,
)
_CLIP = _WHISPER._replace(mlp=_VIT.mlp, norms=("layer_norm1", "layer_norm2"), scale="scale")
_LAYERS = {
    "bert.BertLayer": _BERT,
    "camembert.CamembertLayer": _BERT,
    "electra.ElectraLayer": _BERT,
    "roberta.RobertaLayer": _BERT,
    "xlm_roberta.XLMRobertaLayer": _BERT,
    "distilbert.TransformerBlock": _DISTILBERT,
    "vit.ViTLayer": _VIT,
    "deit.DeiTLayer": _VIT,
    "clip.CLIPEncoderLayer": _CLIP,
    "siglip.SiglipEncoderLayer": _CLIP,
    "whisper.WhisperEncoderLayer": _WHISPER,
    "bart.BartEncoderLayer": _WHISPER._replace(norms_first=False),
}

Mix = Callable[[Array, Array, Array], None]
"""Attention on (..., tokens, heads, size), whose result replaces the queries."""


class Encoder(Layer):
    CLASSES = _LAYERS
    ARGUMENTS = ("attention_mask", "cache_position")

    def __init__(self, module: Any) -> None:
        names, part = _LAYERS[key_of(module)], module.get_submodule
        self.attention = part(names.attention)
        self._heads = Heads(self.attention, names.heads)
        self._output = Projection(part(names.output))
        self._mlp = MLP(module, names.mlp)
        self._norms = [Norm(part(name)) for name in names.norms]
        self._norms_first, self._scale, self.width = names.norms_first, names.scale, self._mlp.width

    def unchanged(self, x: Tensor) -> Tensor | float:
        return x if self._norms_first else 0.0

    def __call__(self, x: Array, options: dict[str, Any]) -> Array | None:
        if cache_of(options) is not None or not self.takes(x, options):
            return None
        given = options.get("attention_mask")
        causal = is_causal_call(self.attention, x.shape[1], given, options.get("is_causal"))
        mask = optional_array(given)
        if mask is not None:
            mask = np.broadcast_to(mask, (len(x), *mask.shape[1:]))
            may_skip = padding_is_unread.get() and not has_hooks(options["module"])
            if may_skip and (is_real := _real_tokens(mask, x.shape[1])) is not None:
                return self._without_padding(x, is_real)
        out = np.empty(x.shape, np.float32)
        for texts in _slices([x.shape[1]] * len(x)):
            mix = functools.partial(self._mix, None if mask is None else mask[texts], causal)
            self._run(x[texts], mix, out[texts])
        return out

    def in_place(self, x: Array) -> None:
        """On texts without a mask."""
        causal = is_causal_call(self.attention, x.shape[1], None, None)
        self._run(x, functools.partial(self._mix, None, causal), x)

    def _without_padding(self, x: Array, is_real: Array) -> Array:
        out, lengths = np.zeros(x.shape, np.float32), is_real.sum(axis=1).tolist()
        for texts in _slices(lengths):
            rows = x[texts][is_real[texts]]
            self._run(rows, functools.partial(self._mix_each, lengths[texts]), rows)
            out[texts][is_real[texts]] = rows
        return out

    def _mix(self, mask: Array | None, causal: bool, q: Array, k: Array, v: Array) -> None:
        q, k, v = q.swapaxes(1, 2), k.swapaxes(1, 2), v.swapaxes(1, 2)
        attend(q, k, v, mask, causal, getattr(self.attention, self._scale), q)

    def _mix_each(self, lengths: list[int], *heads: Array) -> None:
        first = 0
        for length, same in itertools.groupby(lengths):
            shape = (len(list(same)), length)
            rows = slice(first, first := first + shape[0] * length)
            self._mix(None, False, *(a[rows].reshape(shape + a.shape[1:]) for a in heads))

    def _run(self, x: Array, mix: Mix, out: Array) -> None:
        first, second = self._norms
        q, k, v = self._heads(first(x) if self._norms_first else x)
        mix(q, k, v)
        y = self._output(q.reshape(*x.shape[:-1], -1), x, out)
        if self._norms_first:
            self._mlp.added_to(y, second(y), out)
        else:
            first(y, out=y)
            second(self._mlp.added_to(y, y), out=out)


def _real_tokens(mask: Array, tokens: int) -> Array | None:
    """Which tokens aren't padding, if padding is all that the mask hides and no text starts so."""
    if mask.dtype != bool or mask.shape[1] != 1 or mask.shape[3] != tokens:
        return None
    is_real: Array = mask[:, 0, 0]
    is_same_for_all = mask.strides[2] == 0 or (mask == mask[:, :, :1]).all()
    return is_real if is_same_for_all and is_real[:, 0].all() else None


def _slices(lengths: list[int]) -> Iterator[slice]:
    """Runs of texts, of about equal numbers of tokens."""
    total = sum(lengths)
    share = total / max(1, round(total / (SLICE_TOKENS * torch.get_num_threads())))
    first, tokens = 0, 0
    for index, length in enumerate(lengths, 1):
        tokens += length
        if tokens >= share or index == len(lengths):
            yield slice(first, index)
            first, tokens = index, 0


class FusedEncoder(Fused):
    _gg_plan = Encoder
