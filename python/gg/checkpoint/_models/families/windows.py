"""Layers that look back only so far, and which layers those are."""

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._models.families.decoder import check_no_window
from gg.checkpoint._models.families.schema import Key, Rule, Values
from gg.checkpoint._models.settings import Settings, shown, unrunnable

FULL, SLIDING = "full_attention", "sliding_attention"
WINDOW, PATTERN = "attention.sliding_window", "attention.sliding_window_pattern"
KEY = Key(Settings.count, (WINDOW,))


def every(period: int, kind: str, config: Settings) -> list[str]:
    """The layer_types in which each `period`-th layer is full, and the others of `kind`."""
    numbers = range(1, config.count("num_hidden_layers") + 1)
    return [kind if period == 0 or number % period else FULL for number in numbers]


def layer_types(config: Settings, kind: str, period: int) -> list[str]:
    """Those that are given, or else those of transformers' default period."""
    if config.get("layer_types") is None:
        return every(period, kind, config)
    types, layers = config.items("layer_types"), config.count("num_hidden_layers")
    if len(types) != layers:
        raise FormatError(
            f"layer_types has {len(types)} entries, but num_hidden_layers is {layers}"
        )
    for each in types:
        if each not in (kind, FULL):
            raise unrunnable(f"layer_types holds {shown(each)}")
    return types


def check_both_kinds(config: Settings, kind: str) -> None:
    if len(set(config.items("layer_types"))) < 2:
        raise FormatError(
            f"llama.cpp crashes unless a model of this family has both {kind} and {FULL}, and "
            "this one has only one of them. See its layer_types, or else num_hidden_layers and "
            f"{'sliding_window_pattern' if kind == SLIDING else 'full_attention_interval'}"
        )


def period_of(config: Settings, kind: str) -> int:
    """For the architectures in which older builds of llama.cpp read no list of layers."""
    check_both_kinds(config, kind)
    types = config.items("layer_types")
    period = types.index(FULL) + 1
    if types != every(period, kind, config):
        raise unrunnable(f"layer_types has its {FULL} at uneven intervals")
    return period


def stored_types(keys: Settings, key: str, kind: str, period: int, config: Settings) -> list[str]:
    """The way back, from a flag for each layer or from a period."""
    if not isinstance(keys.get(key), list):
        return every(keys.count(key, period, least=0), kind, config)
    return [kind if flag else FULL for flag in keys.items(key)[: config.count("num_hidden_layers")]]


def periodic(period: int) -> Rule:
    """`period` is what llama.cpp takes for the architecture if the file names none."""
    return Rule(
        lambda config: {PATTERN: period_of(config, SLIDING)},
        lambda keys, config: {"layer_types": stored_types(keys, PATTERN, SLIDING, period, config)},
        (PATTERN,),
    )


def _short_window(config: Settings) -> int | None:
    context = config.count("max_position_embeddings")
    window = config.count("sliding_window", context)
    return window if window < context else None


def check_ignored(config: Settings) -> str | None:
    if not config.items("layer_types"):
        check_no_window(config, "attention_chunk_size")
    if window := _short_window(config):
        return (
            f"sliding_window is {window}, which llama.cpp ignores in this family. So the file's "
            "context_length is that too, and longer texts give other results there"
        )
    return None


def _write_ignored(config: Settings) -> Values:
    window = _short_window(config)
    return {WINDOW: window, "context_length": window} if window else {}


# For a window on all layers that llama.cpp lacks. Up to its length, that makes no difference.
IGNORED = Rule(
    _write_ignored, lambda keys, _: {"sliding_window": keys.size(WINDOW, 0) or None}, (WINDOW,)
)
