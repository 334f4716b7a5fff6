"""The rotary embedding, from transformers' settings to llama.cpp's and back."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._models.families.schema import Family
from gg.checkpoint._models.settings import Fixed, Settings, shown, unsupported

DIVISORS = "rope_freqs.weight"
_THETA, _ORIGINAL_CONTEXT = "rope_theta", "original_max_position_embeddings"
_DEFAULT_THETA = 10000.0
_FIXED: Fixed = {"partial_rotary_factor": (1,), "rope_interleaved": (False,)}
_FIXED_IN_YARN: Fixed = {
    **{"beta_fast": (32,), "beta_slow": (1,), "truncate": (True,)},
    **{"attention_factor": (), "mscale": (), "mscale_all_dim": ()},
}
_NEEDED = {
    **dict.fromkeys(("linear", "yarn"), ("factor",)),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
}
_PARAMETERS = {
    *("rope_type", "type", _THETA, _ORIGINAL_CONTEXT),
    *(*_NEEDED["llama3"], *_FIXED, *_FIXED_IN_YARN),
}
CONFIG_KEYS = {"rope_scaling", "rope_parameters", _THETA, _ORIGINAL_CONTEXT, *_FIXED}

_BASE, _TYPE, _FACTOR = "rope.freq_base", "rope.scaling.type", "rope.scaling.factor"
_CONTEXT, _OLD_FACTOR = "rope.scaling.original_context_length", "rope.scale_linear"
GGUF_KEYS = {_BASE, _TYPE, _FACTOR, _CONTEXT, _OLD_FACTOR, "rope.scaling.finetuned"}
GGUF_FIXED: Fixed = {
    **{"rope.scaling.attn_factor": (1,), "rope.scaling.yarn_attn_factor": (1,)},
    **{"rope.scaling.yarn_beta_fast": (32,), "rope.scaling.yarn_beta_slow": (1,)},
}
_LLAMA3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, _ORIGINAL_CONTEXT: 8192}


class Rope(NamedTuple):
    metadata: dict[str, Any]  # without the architecture's prefix
    divisors: NDArray[np.float64] | None  # of the frequencies
    unknown: list[str]


def from_config(config: Settings, family: Family) -> Rope:
    if not family.rope_types:
        return Rope({}, None, [])
    home, rope = _parameters(config)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind not in family.rope_types:
        known = f"these for {family.model_type}: {', '.join(family.rope_types)}"
        raise unsupported(f"the rope_type of its {home} is {shown(kind)}", known)
    if nested := [key for key, value in rope.values.items() if isinstance(value, dict)]:
        raise unsupported(f"its {home} differ for {shown(nested[0])}", "one rope for all layers")
    rope.expect({**_FIXED, **(_FIXED_IN_YARN if kind == "yarn" else {})})
    if lacking := [key for key in _NEEDED.get(kind, ()) if rope.get(key) is None]:
        raise FormatError(f"the rope_type of its {home} is {shown(kind)}, which needs {lacking[0]}")

    theta, divisors = rope.number(_THETA, _DEFAULT_THETA), None
    metadata: dict[str, Any] = {_BASE: theta}
    if kind == "llama3":
        divisors = _llama3_divisors(rope, theta, config.count("head_dim"))
    elif kind != "default":
        metadata |= {_TYPE: kind, _FACTOR: rope.number("factor")}
    if kind == "yarn":
        metadata[_CONTEXT] = rope.count(_ORIGINAL_CONTEXT)
    return Rope(metadata, divisors, [f"{home}.{key}" for key in rope.others(_PARAMETERS)])


def _parameters(config: Settings) -> tuple[str, Settings]:
    """The key that holds the rope's settings, and these with the rest of the file's added."""
    home = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    rope = {key: config.get(key) for key in (_THETA, *_FIXED)}
    rope |= {_ORIGINAL_CONTEXT: config.get("max_position_embeddings"), **config.part(home).values}
    if config.get(_ORIGINAL_CONTEXT) is not None:
        rope[_ORIGINAL_CONTEXT] = config.get(_ORIGINAL_CONTEXT)
    hidden_theta = config.part("rope_parameters").get(_THETA, _DEFAULT_THETA)
    if rope[_THETA] is None and hidden_theta != _DEFAULT_THETA:
        raise FormatError(
            f"rope_scaling hides rope_parameters from transformers, which would take a {_THETA} of "
            f"10000 for {shown(hidden_theta)}. Move what rope_scaling holds into rope_parameters"
        )
    return home, Settings(rope)


def _llama3_divisors(rope: Settings, theta: float, head_size: int) -> NDArray[np.float64]:
    """1 for short waves, the whole factor for long ones, and a blend between them."""
    factor, context = rope.number("factor"), rope.count(_ORIGINAL_CONTEXT)
    low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    if high < low:
        raise FormatError("its rope's high_freq_factor is less than its low_freq_factor")
    turns = context / (2 * math.pi * theta ** (np.arange(0, head_size, 2) / head_size))
    blend = np.clip((turns - low) / (high - low), 0, 1) if high > low else 1.0 * (turns > low)
    return np.asarray(1 / ((1 - blend) / factor + blend))


def to_config(keys: Settings, config: Settings, divisors: NDArray[Any] | None) -> dict[str, Any]:
    """transformers' rope_parameters, from a GGUF's keys without their architecture's prefix."""
    theta, context = keys.number(_BASE, _DEFAULT_THETA), config.count("max_position_embeddings")
    kind = keys.get(_TYPE, "linear")
    if kind not in ("none", "linear", "yarn"):
        raise FormatError(f"{_TYPE} is {shown(kind)}; gg loads none, linear and yarn")
    name = _OLD_FACTOR if keys.get(_FACTOR) is None else _FACTOR
    factor = keys.number(name) if keys.get(name) and kind != "none" else 1.0  # 0 means unset
    rope: dict[str, Any] = {"rope_type": "default", _THETA: theta}
    if factor != 1:
        rope |= {"rope_type": kind, "factor": factor}
    if rope["rope_type"] == "yarn":
        if divisors is not None:
            raise FormatError(f"it has both yarn and {DIVISORS}, which transformers can't combine")
        return rope | {_ORIGINAL_CONTEXT: keys.count(_CONTEXT, least=0, default=0) or context}
    if divisors is None:
        return rope
    return rope | _from_divisors(divisors.astype(np.float64) * factor, theta, config)


def _from_divisors(divisors: NDArray[np.float64], theta: float, config: Settings) -> dict[str, Any]:
    head_size = config.count("head_dim")
    if divisors.shape != (head_size // 2,) or not np.all((divisors > 0) & np.isfinite(divisors)):
        raise FormatError(f"{DIVISORS} must hold {head_size // 2} positive numbers")
    usual = {"rope_type": "llama3", "factor": float(divisors.max()), **_LLAMA3}
    if np.allclose(_llama3_divisors(Settings(usual), theta, head_size), divisors, 1e-5, 0):
        return usual
    # With one list for short and long texts alike, longrope is any divisors at all.
    return {
        **{"rope_type": "longrope", "factor": 1.0, "attention_factor": 1.0},
        **dict.fromkeys(("short_factor", "long_factor"), divisors.tolist()),
        _ORIGINAL_CONTEXT: config.count("max_position_embeddings"),
    }
