"""Qwen3, which norms each head's queries and keys."""

from gg.checkpoint._models.families.decoder import DECODER, HEAD
from gg.checkpoint._models.families.qwen2 import QWEN2, check_windows
from gg.checkpoint._models.families.schema import Part

QWEN3 = QWEN2._replace(
    model_type="qwen3",
    architecture="qwen3",
    class_prefix="Qwen3",
    fixed={**DECODER.fixed, "attention_bias": (False,)},  # llama.cpp has none on the output
    checks=(*DECODER.checks, check_windows),
    defaults={**QWEN2.defaults, "head_dim": 128},
    layer=(
        *DECODER.layer,
        Part("self_attn.q_norm.weight", "attn_q_norm.weight", (HEAD,)),
        Part("self_attn.k_norm.weight", "attn_k_norm.weight", (HEAD,)),
    ),
    forces_tokenizer_class=False,
)
