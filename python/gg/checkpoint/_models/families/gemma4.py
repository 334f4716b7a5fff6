"""Gemma 4. Its full layers have heads of their own size, and its last layers may reuse keys.

The small models add an embedding for each layer, and one model has experts beside each MLP.
"""

from gg.checkpoint._models.families import decoder, experts, gemma3, gemma4_layers, windows
from gg.checkpoint._models.families.decoder import HEAD_KEYS, HIDDEN, norm
from gg.checkpoint._models.families.gemma3 import GEMMA3
from gg.checkpoint._models.families.gemma4_layers import HAS_KEYS, HAS_VALUES
from gg.checkpoint._models.families.layouts import PLAIN
from gg.checkpoint._models.families.schema import Key, Part, Rotary, Rule, Values, Wrapper, only
from gg.checkpoint._models.settings import Settings, unrunnable

_MOE = "enable_moe_block"
_EXTRA = "hidden_size_per_layer_input"
_EXTRA_VOCABULARY = "vocab_size_per_layer_input"
_EXPERT_KEYS = {
    **{"num_experts": "expert_count", "top_k_experts": "expert_used_count"},
    "moe_intermediate_size": "expert_feed_forward_length",
}
_EXPERTS = ("num_experts",)
_EXPERT = "moe_intermediate_size"
_ALL_EXTRAS = ("num_hidden_layers", _EXTRA)
(_Q, _K, _V, _O), (_Q_NORM, _K_NORM) = decoder.attention(), decoder.head_norms()

_LAYER = (
    *(*gemma3.norms(PLAIN), _Q, _Q_NORM, *only(HAS_KEYS, _K, _K_NORM), *only(HAS_VALUES, _V), _O),
    *decoder.mlp(),
    Part("layer_scalar", "layer_output_scale.weight", ((1,),)),
    *only(
        _MOE,
        Part("router.proj.weight", "ffn_gate_inp.weight", (_EXPERTS, HIDDEN)),
        Part("router.scale", "ffn_gate_inp.scale", (HIDDEN,)),
        Part("router.per_expert_scale", "ffn_down_exps.scale", (_EXPERTS,)),
        Part("experts.gate_up_proj", "ffn_gate_up_exps.weight", (_EXPERTS, (2, _EXPERT), HIDDEN)),
        Part("experts.down_proj", "ffn_down_exps.weight", (_EXPERTS, HIDDEN, (_EXPERT,))),
        norm("pre_feedforward_layernorm_2", "pre_ffw_norm_2"),
        norm("post_feedforward_layernorm_1", "post_ffw_norm_1"),
        norm("post_feedforward_layernorm_2", "post_ffw_norm_2"),
    ),
    *only(
        _EXTRA,
        Part("per_layer_input_gate.weight", "inp_gate.weight", ((_EXTRA,), HIDDEN)),
        Part("per_layer_projection.weight", "proj.weight", (HIDDEN, (_EXTRA,))),
        norm("post_per_layer_input_norm", "post_norm"),
    ),
)
_EXTRAS = only(
    _EXTRA,
    Part(
        "model.embed_tokens_per_layer.weight",
        "per_layer_token_embd.weight",
        (("vocab_size",), _ALL_EXTRAS),
    ),
    Part(
        "model.per_layer_model_projection.weight",
        "per_layer_model_proj.weight",
        (_ALL_EXTRAS, HIDDEN),
    ),
    norm("model.per_layer_projection_norm", "per_layer_proj_norm", size=(_EXTRA,)),
)


def _write(config: Settings) -> Values:
    if config.get(_EXTRA) and config.count(_EXTRA_VOCABULARY) != config.count("vocab_size"):
        raise unrunnable(f"{_EXTRA_VOCABULARY} differs from vocab_size")
    if not config.flag(_MOE):
        return {}
    experts.COUNT.value(config, "num_experts", {})
    experts.check_choice(config, "top_k_experts")
    return {key: config.count(name) for name, key in _EXPERT_KEYS.items()}


def _read(keys: Settings, config: Settings) -> Values:
    has_experts = keys.size("expert_count", 0) > 0
    sizes = {name: keys.count(key) for name, key in _EXPERT_KEYS.items() if has_experts}
    return {_MOE: has_experts, _EXTRA_VOCABULARY: config.count("vocab_size"), **sizes}


GEMMA4 = GEMMA3._replace(
    model_type="gemma4_text",
    architecture="gemma4",
    class_prefix="Gemma4",
    keys={
        **GEMMA3.keys,
        **dict.fromkeys(("intermediate_size", "num_key_value_heads"), Key(Settings.count, ())),
        "head_dim": Key(
            Settings.count,
            tuple(f"{key}_swa" for key in (*HEAD_KEYS, "rope.dimension_count")),
            most=2**16,
        ),
        "num_kv_shared_layers": Key(Settings.size, ("attention.shared_kv_layers",), 0),
        _EXTRA: Key(Settings.size, ("embedding_length_per_layer_input",), 0),
    },
    fixed={**GEMMA3.fixed, "use_bidirectional_attention": ("vision",)},
    inert=GEMMA3.inert
    | {_MOE, _EXTRA_VOCABULARY, *_EXPERT_KEYS, "expert_intermediate_size", *gemma4_layers.SETTINGS},
    defaults={
        **GEMMA3.defaults,
        **{"vocab_size": 262144, "num_hidden_layers": 30, "sliding_window": 512},
        **{_EXTRA: 256, _EXTRA_VOCABULARY: 262144},
        "rope_parameters": {
            windows.SLIDING: {"rope_theta": 1e4},
            windows.FULL: {
                "rope_type": "proportional",
                "partial_rotary_factor": 0.25,
                "rope_theta": 1e6,
            },
        },
    },
    layer=_LAYER,
    others=(*_EXTRAS, norm("model.norm", "output_norm")),
    rotary=Rotary(("proportional", "default"), 1e6, local_theta=1e4, head="global_head_dim"),
    rules=(gemma4_layers.RULE, gemma3.SOFTCAP, Rule(_write, _read, tuple(_EXPERT_KEYS.values()))),
    derive=gemma4_layers.derive,
    notes=gemma4_layers.NOTES,
    of_layer=gemma4_layers.of_layer,
    unused={
        **GEMMA3.unused,
        r"self_attn\.(k_norm|[kv]_proj)\.weight": "their layers use other keys or values",
    },
    is_unread=gemma4_layers.is_unread,
    wrapper=Wrapper("gemma4", "Gemma4", is_tied=True),
    tokenizer_class=None,
)

# The model of 12B. Its file loads as the Gemma 4 without either addition, which it equals.
GEMMA4_UNIFIED = GEMMA4._replace(
    model_type="gemma4_unified_text",
    class_prefix="Gemma4Unified",
    fixed={**GEMMA4.fixed, _MOE: (False,), _EXTRA: (0,)},
    defaults={
        **GEMMA4.defaults,
        _EXTRA: 0,
        "sliding_window": 1024,
        "max_position_embeddings": 262144,
    },
    wrapper=Wrapper("gemma4_unified", "Gemma4Unified", is_tied=True),
    claims=lambda keys: False,
)
