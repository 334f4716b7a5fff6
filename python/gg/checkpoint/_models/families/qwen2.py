"""Qwen2 and Qwen2.5."""

from gg.checkpoint._models.families.decoder import DECODER, biases, check_no_window
from gg.checkpoint._models.settings import Settings, unrunnable


def check_windows(config: Settings) -> None:
    """use_sliding_window gives one to the layers from max_window_layers on."""
    is_used = config.count("max_window_layers", 28, least=0) < config.count("num_hidden_layers")
    if config.flag("use_sliding_window") and is_used:
        where = " past max_window_layers, under use_sliding_window"
        check_no_window(config, "sliding_window", where=where)


def _check_head_size(config: Settings) -> None:
    head = config.count("head_dim")
    if head * config.count("num_attention_heads") != config.count("hidden_size"):
        raise unrunnable(f"head_dim is {head} and not hidden_size / num_attention_heads")


QWEN2 = DECODER._replace(
    model_type="qwen2",
    architecture="qwen2",
    class_prefix="Qwen2",
    fixed={**DECODER.fixed, "use_mrope": (False,)},
    inert=DECODER.inert | {"use_sliding_window", "max_window_layers"},
    checks=(*DECODER.checks, check_windows, _check_head_size),
    defaults={
        **DECODER.defaults,
        **{"max_position_embeddings": 32768, "sliding_window": 4096},
    },
    layer=(*DECODER.layer, *biases(DECODER.layer, "self_attn.q", "self_attn.k", "self_attn.v")),
    tokenizer_class="Qwen2Tokenizer",
    forces_tokenizer_class=True,
)
