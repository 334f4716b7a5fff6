"""Phi-3, Phi-3.5 and Phi-4, which join Q, K and V in one matrix, and the gate and up in another."""

from gg.checkpoint._models.families import windows
from gg.checkpoint._models.families.decoder import (
    ATTENTION_NORM,
    DECODER,
    HEAD,
    HIDDEN,
    INNER,
    MLP_NORM,
    check_head_size,
)
from gg.checkpoint._models.families.schema import Part, Rotary

_HEADS = "(num_attention_heads + 2 * num_key_value_heads)"

PHI3 = DECODER._replace(
    model_type="phi3",
    architecture="phi3",
    class_prefix="Phi3",
    # transformers reads none of these, but the models' own code did.
    fixed={
        **DECODER.fixed,
        **dict.fromkeys(("attention_bias", "mlp_bias", "lm_head_bias"), (False,)),
    },
    inert=DECODER.inert | {"resid_pdrop", "embd_pdrop", "full_attn_mod", "interpolate_factor"},
    checks=(*DECODER.checks, check_head_size, windows.check_ignored),
    defaults={
        **{"rms_norm_eps": 1e-5, "max_position_embeddings": 4096},
        "original_max_position_embeddings": 4096,
    },
    layer=(
        ATTENTION_NORM,
        Part("self_attn.qkv_proj.weight", "attn_qkv.weight", ((_HEADS, *HEAD), HIDDEN)),
        Part("self_attn.o_proj.weight", "attn_output.weight", (HIDDEN, HIDDEN)),
        MLP_NORM,
        Part("mlp.gate_up_proj.weight", "ffn_up.weight", ((2, *INNER), HIDDEN)),
        Part("mlp.down_proj.weight", "ffn_down.weight", (HIDDEN, INNER)),
    ),
    rotary=Rotary(("default", "longrope"), share=1.0),
    rules=(windows.IGNORED,),
    derive=lambda c: {_HEADS: c.count("num_attention_heads") + 2 * c.count("num_key_value_heads")},
    forces_tokenizer_class=True,
)
