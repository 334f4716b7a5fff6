"""SmolLM3: a Llama in which every fourth layer has no rope."""

from gg.checkpoint._models.families.decoder import DECODER, check_no_window
from gg.checkpoint._models.families.llama import LAYER
from gg.checkpoint._models.families.schema import Rotary, Rule, Values
from gg.checkpoint._models.settings import Settings, unrunnable

_PATTERN, _INTERVAL = "attention.rope_pattern", 4


def _ropes(config: Settings, interval: int) -> list[int]:
    return [int((n + 1) % interval != 0) for n in range(config.count("num_hidden_layers"))]


def _write_ropes(config: Settings) -> Values:
    is_listed = config.get("no_rope_layers") is not None
    interval = config.count("no_rope_layer_interval", _INTERVAL)
    ropes = config.items("no_rope_layers") if is_listed else _ropes(config, interval)
    if ropes[: config.count("num_hidden_layers")] != _ropes(config, _INTERVAL):
        key = "no_rope_layers" if is_listed else "no_rope_layer_interval"
        raise unrunnable(f"{key} takes the rope from other layers than every fourth")
    return {}


def _read_ropes(keys: Settings, config: Settings) -> Values:
    ropes = [int(bool(flag)) for flag in keys.items(_PATTERN)]
    return {"no_rope_layers": ropes or _ropes(config, _INTERVAL)}


def _check_windows(config: Settings) -> None:
    if config.flag("use_sliding_window") and not config.items("layer_types"):
        check_no_window(config, "sliding_window", where=" under use_sliding_window")


SMOLLM3 = DECODER._replace(
    model_type="smollm3",
    architecture="smollm3",
    class_prefix="SmolLM3",
    fixed={**DECODER.fixed, "attention_bias": (False,), "mlp_bias": (False,)},
    inert=DECODER.inert
    | {"no_rope_layers", "no_rope_layer_interval", "use_sliding_window", "max_window_layers"},
    checks=(*DECODER.checks, _check_windows),
    defaults={
        **DECODER.defaults,
        **{"max_position_embeddings": 32768, "num_key_value_heads": 4, "tie_word_embeddings": True},
    },
    layer=LAYER,
    rotary=Rotary(("default", "linear", "yarn"), theta=2e6),
    rules=(Rule(_write_ropes, _read_ropes, (_PATTERN,)),),
)
