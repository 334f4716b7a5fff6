"""gpt-oss: windows in every other layer, attention sinks, and experts with biases."""

from gg.checkpoint._models.families import decoder, experts, windows
from gg.checkpoint._models.families.decoder import (
    ATTENTION_NORM,
    DECODER,
    HIDDEN,
    INNER,
    KEYS,
    norm,
)
from gg.checkpoint._models.families.layouts import TRANSPOSED, Layout, every_other
from gg.checkpoint._models.families.schema import Key, Part, Rotary, biases, without
from gg.checkpoint._models.settings import Settings

_EXPERTS = ("num_local_experts",)
_DENSE = (
    *decoder.attention(),
    Part("mlp.router.weight", "ffn_gate_inp.weight", (_EXPERTS, HIDDEN)),
)


def _gate_or_up(name: str, first: int) -> tuple[Part, Part]:
    """transformers interleaves the two."""
    own, order = "mlp.experts.gate_up_proj", every_other(first)
    return (
        Part(own, f"{name}.weight", (_EXPERTS, INNER, HIDDEN), TRANSPOSED._replace(rows=order)),
        Part(f"{own}_bias", f"{name}.bias", (_EXPERTS, INNER), Layout(columns=order)),
    )


GPT_OSS = DECODER._replace(
    model_type="gpt_oss",
    architecture="gpt-oss",
    class_prefix="GptOss",
    heads={"ForCausalLM": "generates"},  # llama.cpp needs the output matrix
    keys={
        **without(KEYS, "is_causal"),
        **experts.keys("num_local_experts"),
        "intermediate_size": Key(
            Settings.count, ("expert_feed_forward_length", "feed_forward_length")
        ),
        "sliding_window": windows.KEY,
    },
    fixed={
        **{"swiglu_alpha": (1.702,), "swiglu_limit": (7,), "attention_bias": (True,)},
        **{"tie_word_embeddings": (False,), "is_causal": (True,)},
    },
    inert=DECODER.inert
    | experts.INERT
    | {"hidden_act", "experts_per_token", "initial_context_length"},
    checks=(decoder.check_heads, experts.check_choice),
    defaults={
        **{"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "sliding_window": 128},
        **{"head_dim": 64, "num_key_value_heads": 8, "num_experts_per_tok": 4},
        "rope_parameters": {
            **{"rope_type": "yarn", "factor": 32.0, "truncate": False},
            "original_max_position_embeddings": 4096,
        },
    },
    layer=(
        *(ATTENTION_NORM, *_DENSE, *biases(_DENSE)),
        Part("self_attn.sinks", "attn_sinks.weight", (("num_attention_heads",),)),
        norm("post_attention_layernorm", "post_attention_norm"),
        *(*_gate_or_up("ffn_gate_exps", 0), *_gate_or_up("ffn_up_exps", 1)),
        Part(
            "mlp.experts.down_proj", "ffn_down_exps.weight", (_EXPERTS, HIDDEN, INNER), TRANSPOSED
        ),
        Part("mlp.experts.down_proj_bias", "ffn_down_exps.bias", (_EXPERTS, HIDDEN)),
    ),
    rotary=Rotary(("default", "linear", "yarn"), theta=150000.0, truncates=False),
    rules=(windows.periodic(2),),
    needs_biases=True,
    aliases={"num_experts": "num_local_experts"},
    derive=lambda config: {"layer_types": windows.layer_types(config, windows.SLIDING, 2)},
)
