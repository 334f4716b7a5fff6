"""Llama 3, SmolLM2, and the other models that transformers runs as Llama."""

from gg.checkpoint._models.families.decoder import DECODER, biases, check_no_window, layer
from gg.checkpoint._models.families.schema import RotaryPairs
from gg.checkpoint._models.settings import Settings

_LAYER = layer(RotaryPairs())


def _check_cache(config: Settings) -> None:
    """Llama's layers have no window, but its cache forgets all that lies outside one."""
    check_no_window(config, "sliding_window", "attention_chunk_size")


LLAMA = DECODER._replace(
    model_type="llama",
    architecture="llama",
    class_prefix="Llama",
    checks=(*DECODER.checks, _check_cache),
    defaults={**DECODER.defaults, "max_position_embeddings": 2048},
    layer=(
        *_LAYER,
        *biases(_LAYER, "self_attn", switch="attention_bias"),
        *biases(_LAYER, "mlp", switch="mlp_bias"),
    ),
    rope_types=(*DECODER.rope_types, "llama3"),
)
