"""Llama 2 and 3, SmolLM2, and the other models that transformers runs as Llama."""

from gg.checkpoint._models.families import decoder
from gg.checkpoint._models.families.decoder import ATTENTION_NORM, DECODER, MLP_NORM
from gg.checkpoint._models.families.layouts import ROTARY_PAIRS
from gg.checkpoint._models.families.schema import Rotary, biases

ATTENTION = (ATTENTION_NORM, *decoder.attention(ROTARY_PAIRS), MLP_NORM)
LAYER = (*ATTENTION, *decoder.mlp())

LLAMA = DECODER._replace(
    model_type="llama",
    architecture="llama",
    class_prefix="Llama",
    checks=(*DECODER.checks, decoder.check_cache),
    defaults={**DECODER.defaults, "max_position_embeddings": 2048},
    layer=(
        *LAYER,
        *biases(LAYER, "self_attn", switch="attention_bias"),
        *biases(LAYER, "mlp", switch="mlp_bias"),
    ),
    rotary=Rotary(("default", "linear", "yarn", "llama3")),
)
