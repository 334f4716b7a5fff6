"""How Gemma 4's layers differ from one another, in transformers' terms and in llama.cpp's."""

import re

from gg.checkpoint._common.messages import FormatError, quoted
from gg.checkpoint._models.families import windows
from gg.checkpoint._models.families.decoder import HEAD_KEYS, check_heads
from gg.checkpoint._models.families.schema import Key, Rule, Values
from gg.checkpoint._models.families.windows import FULL, PATTERN, SLIDING
from gg.checkpoint._models.settings import Settings, shown, unrunnable

HAS_KEYS, HAS_VALUES = "whether its layer has keys", "whether its layer has values"
_HEADS, _WIDE, _SAME = "num_key_value_heads", "use_double_wide_mlp", "attention_k_eq_v"
_FULL_SIZE = "global_head_dim"
_FULL_HEADS = "num_global_key_value_heads"
_SHARED = "num_kv_shared_layers"
_INNER_KEY, _HEADS_KEY = "feed_forward_length", "attention.head_count_kv"
SETTINGS = {_WIDE, _SAME, _FULL_SIZE, _FULL_HEADS, "per_layer_config"}
_FOR_FULL = (
    "in the full layers of layer_types and the last of num_hidden_layers, per_layer_config's"
)
NOTES = {
    "head_dim": f"{_FOR_FULL} or {_FULL_SIZE}",
    _HEADS: f"{_FOR_FULL} or with {_SAME} {_FULL_HEADS}",
    "intermediate_size": f"twice that with {_WIDE} in the last {_SHARED}",
    HAS_KEYS: f"the last {_SHARED} have none",
    HAS_VALUES: f"the last {_SHARED} have none, nor with {_SAME} the full ones of layer_types",
}


def derive(config: Settings) -> Values:
    types = [*windows.layer_types(config, SLIDING, 6)[:-1], FULL]  # transformers insists on it
    usual = {key: config.count(key) for key in ("head_dim", _HEADS)}
    if "per_layer_config" in config.values:
        full = usual | _listed_for_full_layers(config, types, usual)
    else:
        heads = config.get(_FULL_HEADS) and config.flag(_SAME) and config.count(_FULL_HEADS)
        full = {"head_dim": config.count(_FULL_SIZE, 512), _HEADS: heads or usual[_HEADS]}
    own = Settings({**config.values, **full})
    check_heads(own)
    size = Key(Settings.count, (), most=2**16).value(own, "head_dim", {})
    return {"layer_types": types, _FULL_SIZE: size, _FULL_HEADS: own.count(_HEADS)}


def _listed_for_full_layers(config: Settings, types: list[str], usual: Values) -> Values:
    listed, changes = config.part("per_layer_config"), [Values() for _ in types]
    for key in listed.values:
        if not (key.isascii() and key.isdigit() and len(key) < 9 and int(key) < len(types)):
            raise FormatError(f"per_layer_config has {quoted(key)}, which is no layer's number")
        given = listed.part(key).values
        changes[int(key)] = {
            name: value for name, value in given.items() if value != config.get(name)
        }
    for kind, change in zip(types, changes, strict=True):
        if change != (changes[-1] if kind == FULL else {}) or change.keys() - usual.keys():
            raise unrunnable(
                f"per_layer_config gives {shown(change)} to a layer that layer_types makes {kind}"
            )
    return changes[-1]


def of_layer(config: Settings, number: int) -> Values:
    is_full = config.items("layer_types")[number] == FULL
    has_keys = number < config.count("num_hidden_layers") - config.size(_SHARED)
    is_wide = config.flag(_WIDE) and not has_keys
    return {
        "head_dim": config.count(_FULL_SIZE if is_full else "head_dim"),
        _HEADS: config.count(_FULL_HEADS if is_full else _HEADS),
        "intermediate_size": config.count("intermediate_size") * (2 if is_wide else 1),
        HAS_KEYS: has_keys,
        HAS_VALUES: has_keys and not (is_full and config.flag(_SAME)),
    }


def is_unread(name: str, config: Settings) -> bool:
    """The published models have keys and values even in the layers that reuse another's."""
    match = re.fullmatch(r"blk\.(\d{1,3})\.attn_(k|v|k_norm)\.weight", name)
    layers = config.count("num_hidden_layers")
    return match is not None and layers - config.size(_SHARED) <= int(match[1]) < layers


def _write(config: Settings) -> Values:
    windows.check_both_kinds(config, SLIDING)
    types, shared = config.items("layer_types"), config.size(_SHARED)
    # transformers reuses the last layer of the same kind, and llama.cpp one of the last two.
    if shared and types[: max(len(types) - shared, 0)][-2:] != [SLIDING, FULL]:
        raise unrunnable(
            f"{_SHARED} is {shared}, and layer_types has no {SLIDING} and {FULL} just before these"
        )
    return {
        PATTERN: [kind == SLIDING for kind in types],
        **dict.fromkeys(HEAD_KEYS, config.count(_FULL_SIZE)),
        **{key: _one_or_each(config, name) for key, name in _BY_LAYER.items()},
    }


_BY_LAYER = {_INNER_KEY: "intermediate_size", _HEADS_KEY: _HEADS}


def _one_or_each(config: Settings, name: str) -> int | list[int]:
    layers = range(config.count("num_hidden_layers"))
    values: list[int] = [of_layer(config, number)[name] for number in layers]
    return values if len(set(values)) > 1 else values[0]


def _read(keys: Settings, config: Settings) -> Values:
    """Any other pattern of sizes then fails the check of its tensors' shapes."""
    types = windows.stored_types(keys, PATTERN, SLIDING, 6, config)
    if types[-1:] != [FULL]:
        raise FormatError("its last layer has a window, which transformers' Gemma 4 can't have")

    def at(key: str, layer: int) -> int:
        value = keys.get(key)
        if isinstance(value, list) and len(value) != len(types):
            raise FormatError(f"{key} has {len(value)} entries, for {len(types)} layers")
        return Settings({key: value[layer] if isinstance(value, list) else value}).count(key)

    with_values = [f"blk.{types.index(FULL)}.attn_{part}.weight" for part in ("v", "qkv")]
    full = {"head_dim": keys.count(HEAD_KEYS[0]), _HEADS: at(_HEADS_KEY, -1)}
    return {
        "layer_types": types,
        "intermediate_size": at(_INNER_KEY, 0),
        _WIDE: at(_INNER_KEY, -1) != at(_INNER_KEY, 0),
        _HEADS: at(_HEADS_KEY, types.index(SLIDING) if SLIDING in types else 0),
        "per_layer_config": {str(n): full for n, kind in enumerate(types) if kind == FULL},
        _SAME: not any(name in keys.get("tensors") for name in with_values),
    }


RULE = Rule(_write, _read, (PATTERN, *HEAD_KEYS, *_BY_LAYER))
