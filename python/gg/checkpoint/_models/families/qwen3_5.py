"""Qwen3.5, in which three layers of four have linear attention, and the fourth gates its own."""

import numpy as np

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._formats.gguf_values import is_integer
from gg.checkpoint._models.families import decoder, windows, wrappers
from gg.checkpoint._models.families.decoder import DECODER, HIDDEN, KEYS, QUERIES, norm
from gg.checkpoint._models.families.layouts import PLUS_ONE, Layout, Order, Recoding
from gg.checkpoint._models.families.schema import (
    Key,
    Part,
    Rotary,
    Rule,
    Values,
    Wrapper,
    only,
    without,
)
from gg.checkpoint._models.settings import Settings, unrunnable
from gg.checkpoint._sources.rearranged import Picks

_LINEAR = "linear_attention"
_INTERVAL = "full_attention_interval"
_LAYERS = "attention.recurrent_layers"
_SECTIONS, _USUAL_SECTIONS = "rope.dimension_sections", [11, 11, 10]
_KEY_HEADS, _HEADS = "linear_num_key_heads", "linear_num_value_heads"
_KEY_HEAD, _HEAD = "linear_key_head_dim", "linear_value_head_dim"
_ALL_HEADS = f"(2 * {_KEY_HEADS} + {_HEADS})"


def _tiled(count: int, config: Settings) -> Picks:
    """Heads that share a key head are neighbours in transformers, and take turns in llama.cpp.

    They are the end of an axis that has one number for each head, or else `_HEAD` of them.
    """
    heads = config.count(_HEADS)
    size = 1 if count == heads else config.count(_HEAD)
    picks = np.arange(count)
    values = picks[-heads * size :]
    values[:] = values.reshape(config.count(_KEY_HEADS), -1, size).swapaxes(0, 1).flatten()
    return picks


_ROWS, _COLUMNS = Layout(rows=Order(_tiled)), Layout(columns=Order(_tiled))
_DECAY = Recoding(lambda logs: -np.exp(logs), lambda rates: np.log(-rates))
_EACH, _VALUES, _MIXED = (_HEADS,), (_HEADS, _HEAD), (_ALL_HEADS, _HEAD)
_TAPS = ("linear_conv_kernel_dim",)

ATTENTION = (
    norm("input_layernorm", "attn_norm", PLUS_ONE),
    *only(
        windows.FULL,
        Part("self_attn.q_proj.weight", "attn_q.weight", ((2, *QUERIES), HIDDEN)),  # and the gates
        *decoder.attention()[1:],
        *decoder.head_norms(PLUS_ONE),
    ),
    *only(
        _LINEAR,
        Part("linear_attn.in_proj_qkv.weight", "attn_qkv.weight", (_MIXED, HIDDEN), _ROWS),
        Part("linear_attn.in_proj_z.weight", "attn_gate.weight", (_VALUES, HIDDEN), _ROWS),
        Part("linear_attn.in_proj_b.weight", "ssm_beta.weight", (_EACH, HIDDEN), _ROWS),
        Part("linear_attn.in_proj_a.weight", "ssm_alpha.weight", (_EACH, HIDDEN), _ROWS),
        Part(
            "linear_attn.conv1d.weight",
            "ssm_conv1d.weight",
            (_MIXED, _TAPS),
            _ROWS._replace(is_filter=True),
        ),
        Part("linear_attn.dt_bias", "ssm_dt.bias", (_EACH,), _COLUMNS),
        Part("linear_attn.A_log", "ssm_a", (_EACH,), _COLUMNS._replace(recoding=_DECAY)),
        norm("linear_attn.norm", "ssm_norm", size=(_HEAD,)),
        Part("linear_attn.out_proj.weight", "ssm_out.weight", (HIDDEN, _VALUES), _COLUMNS),
    ),
    norm("post_attention_layernorm", "post_attention_norm", PLUS_ONE),
)


def _derive(config: Settings) -> Values:
    return {
        "layer_types": windows.layer_types(config, _LINEAR, config.count(_INTERVAL, 4)),
        _ALL_HEADS: 2 * config.count(_KEY_HEADS) + config.count(_HEADS),
    }


def _write(config: Settings) -> Values:
    if config.count(_KEY_HEAD) != config.count(_HEAD):
        raise unrunnable(f"{_KEY_HEAD} differs from {_HEAD}")
    if config.number("rms_norm_eps") > 1e-5:  # llama.cpp takes it for transformers' fixed 1e-6 too
        raise FormatError("rms_norm_eps is over 1e-5, so llama.cpp would scale the keys otherwise")
    if config.count(_TAPS[0]) < 2:
        raise FormatError(f"{_TAPS[0]} is 1, and llama.cpp needs at least 2")
    return {
        _INTERVAL: windows.period_of(config, _LINEAR),
        "ssm.inner_size": config.count(_HEADS) * config.count(_HEAD),
        _SECTIONS: [*_sections(config), 0],
    }


def _sections(config: Settings) -> list[int]:
    """They only matter to images, but llama.cpp turns no pair that they don't take in turn."""
    rope = config.part("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
    for sections in (rope.items("mrope_section"), _USUAL_SECTIONS):
        if len(sections) == 3 and all(is_integer(n) and n > 0 for n in sections):
            first, second, third = sections
            if first >= second >= third >= first - 1 and sum(sections) <= config.count("head_dim"):
                return sections
    return [1, 1, 0]


def _read(keys: Settings, config: Settings) -> Values:
    key = _LAYERS if keys.get(_LAYERS) else _INTERVAL
    types = windows.stored_types(keys, key, _LINEAR, 4, config)
    return {"layer_types": types, _HEAD: config.count(_KEY_HEAD)}


QWEN3_5 = DECODER._replace(
    model_type="qwen3_5_text",
    architecture="qwen35",
    class_prefix="Qwen3_5",
    heads={"ForCausalLM": "generates", "TextModel": "embeds"},
    keys={
        **without(KEYS, "is_causal"),
        _TAPS[0]: Key(Settings.count, ("ssm.conv_kernel",)),
        _KEY_HEADS: Key(Settings.count, ("ssm.group_count",)),
        _HEADS: Key(Settings.count, ("ssm.time_step_rank",)),
        _KEY_HEAD: Key(Settings.count, ("ssm.state_size",)),
        _HEAD: Key(Settings.count, ()),
    },
    fixed={
        **DECODER.fixed,
        **{"attention_bias": (False,), "is_causal": (True,), "mlp_only_layers": ([],)},
        **{"attn_output_gate": (True,), "output_gate_type": ("silu", "swish")},
    },
    inert=DECODER.inert
    | {_INTERVAL, "mamba_ssm_dtype", "mtp_num_hidden_layers", "mtp_use_dedicated_embeddings"},
    checks=(decoder.check_heads, lambda config: decoder.check_multiple(config, _HEADS, _KEY_HEADS)),
    defaults={
        **DECODER.defaults,
        **{"max_position_embeddings": 32768, "num_key_value_heads": 4, "head_dim": 256},
        **{_TAPS[0]: 4, _KEY_HEADS: 16, _HEADS: 32, _KEY_HEAD: 128, _HEAD: 128},
    },
    layer=(*ATTENTION, *decoder.mlp()),
    others=(norm("model.norm", "output_norm", PLUS_ONE),),
    rotary=Rotary(("default", "linear", "yarn"), share=0.25),
    rules=(Rule(_write, _read, (_INTERVAL, _LAYERS, _SECTIONS, "ssm.inner_size")),),
    derive=_derive,
    of_layer=lambda config, number: {
        kind: config.items("layer_types")[number] == kind for kind in (_LINEAR, windows.FULL)
    },
    notes=dict.fromkeys((_LINEAR, windows.FULL), f"by layer_types or {_INTERVAL}"),
    renames=wrappers.RENAMES,
    unused={**wrappers.UNUSED, r"^(model\.)?mtp\.": "they only draft tokens ahead"},
    wrapper=Wrapper("qwen3_5", "Qwen3_5", is_tied=False),
    tokenizer_class="Qwen3_5Tokenizer",
    forces_tokenizer_class=True,
)
