"""Qwen3, which norms each head's queries and keys."""

from gg.checkpoint._models.families.decoder import DECODER, head_norms
from gg.checkpoint._models.families.qwen2 import QWEN2, check_windows

QWEN3 = QWEN2._replace(
    model_type="qwen3",
    architecture="qwen3",
    class_prefix="Qwen3",
    fixed={**DECODER.fixed, "attention_bias": (False,)},  # llama.cpp has none on the output
    checks=(*DECODER.checks, check_windows),
    defaults={**QWEN2.defaults, "head_dim": 128},
    layer=(*DECODER.layer, *head_norms()),
    forces_tokenizer_class=False,
)
