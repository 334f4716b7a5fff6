"""Qwen2 and Qwen2.5."""

from gg.checkpoint._models.families.decoder import DECODER, check_head_size, check_no_window
from gg.checkpoint._models.families.schema import biases
from gg.checkpoint._models.settings import Settings


def check_windows(config: Settings) -> None:
    """Without layer_types, use_sliding_window gives one to the layers from max_window_layers on."""
    is_used = config.size("max_window_layers", 28) < config.count("num_hidden_layers")
    if config.flag("use_sliding_window") and is_used and not config.items("layer_types"):
        where = " past max_window_layers, under use_sliding_window"
        check_no_window(config, "sliding_window", where=where)


QWEN2 = DECODER._replace(
    model_type="qwen2",
    architecture="qwen2",
    class_prefix="Qwen2",
    fixed={**DECODER.fixed, "use_mrope": (False,)},
    inert=DECODER.inert | {"use_sliding_window", "max_window_layers"},
    checks=(*DECODER.checks, check_windows, check_head_size),
    defaults={
        **DECODER.defaults,
        **{"max_position_embeddings": 32768, "sliding_window": 4096},
    },
    layer=(*DECODER.layer, *biases(DECODER.layer, "self_attn.q", "self_attn.k", "self_attn.v")),
    tokenizer_class="Qwen2Tokenizer",
    forces_tokenizer_class=True,
)
