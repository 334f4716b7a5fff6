"""The rotary embedding, from transformers' settings to llama.cpp's and back."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._models.families.schema import Family, Rotary, Values
from gg.checkpoint._models.families.windows import FULL, SLIDING
from gg.checkpoint._models.settings import Fixed, Settings, shown, unrunnable, unsupported

Divisors = NDArray[np.float64]  # of the frequencies

DIVISORS = "rope_freqs.weight"
_BY_LENGTH = {f"{length}_factor": f"rope_factors_{length}.weight" for length in ("long", "short")}
_THETA, _ORIGINAL_CONTEXT = "rope_theta", "original_max_position_embeddings"
_SHARE, _LOCAL_THETA = "partial_rotary_factor", "rope_local_base_freq"
_DEFAULT_THETA = 10000.0
_STILL = 1e30  # divides the frequency of a pair that doesn't turn
_FIXED: Fixed = {"rope_interleaved": (False,)}
_FIXED_IN_YARN: Fixed = {
    **{"beta_fast": (32,), "beta_slow": (1,)},
    **{"attention_factor": (), "mscale": (), "mscale_all_dim": ()},
}
_NEEDED = {
    **dict.fromkeys(("linear", "yarn"), ("factor",)),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
    "longrope": tuple(_BY_LENGTH),
}
_PARAMETERS = {
    *("rope_type", "type", "truncate", _THETA, _ORIGINAL_CONTEXT, _SHARE, *_BY_LENGTH),
    *(*_NEEDED["llama3"], *_FIXED, *_FIXED_IN_YARN),
    *("mrope_section", "mrope_interleaved"),  # for images
}
CONFIG_KEYS = {
    *("rope_scaling", "rope_parameters", _THETA, _ORIGINAL_CONTEXT, _SHARE, _LOCAL_THETA, *_FIXED)
}

_BASE, _TYPE, _FACTOR = "rope.freq_base", "rope.scaling.type", "rope.scaling.factor"
_CONTEXT, _OLD_FACTOR = "rope.scaling.original_context_length", "rope.scale_linear"
_LOCAL_BASE, _TURNED = "rope.freq_base_swa", "rope.dimension_count"
_LOUDNESS, _TRUNCATE = "rope.scaling.attn_factor", "rope.scaling.yarn_truncate"
GGUF_KEYS = {
    *(_BASE, _TYPE, _FACTOR, _CONTEXT, _OLD_FACTOR, _LOCAL_BASE, _TURNED, _LOUDNESS, _TRUNCATE),
    "rope.scaling.finetuned",
}
GGUF_FIXED: Fixed = {
    "rope.scaling.yarn_attn_factor": (1,),
    **{"rope.scaling.yarn_beta_fast": (32,), "rope.scaling.yarn_beta_slow": (1,)},
}
_LLAMA3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, _ORIGINAL_CONTEXT: 8192}


class Rope(NamedTuple):
    metadata: Values  # without the architecture's prefix
    tensors: dict[str, Divisors]
    unknown: list[str]
    warnings: list[str]


def tensor_names(rotary: Rotary | None) -> tuple[str, ...]:
    """Those that llama.cpp reads for a family."""
    types = set(rotary.types if rotary else ())
    if "longrope" in types:
        return tuple(_BY_LENGTH.values())
    return (DIVISORS,) if types & {"llama3", "proportional"} else ()


def from_config(config: Settings, family: Family) -> Rope:
    result, rotary = Rope({}, {}, [], []), family.rotary
    if rotary is None:
        return result
    if rotary.local_theta is None:
        home, rope = _parameters(config, family, rotary)
    else:
        home, rope = _split_off_local(config, family, rotary, result)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind in ("su", "yarn") and "longrope" in rotary.types:  # Phi-3's older names for it
        kind = "longrope"
    if kind not in rotary.types:
        known = f"these for {family.model_type}: {', '.join(rotary.types)}"
        raise unsupported(f"the rope_type of its {home} is {shown(kind)}", known)
    if nested := [key for key, value in rope.values.items() if isinstance(value, dict)]:
        raise unsupported(f"its {home} differ for {shown(nested[0])}", "one rope for all layers")
    rope.expect({**_FIXED, **(_FIXED_IN_YARN if kind == "yarn" else {})})
    if lacking := [key for key in _NEEDED.get(kind, ()) if rope.get(key) is None]:
        raise FormatError(f"the rope_type of its {home} is {shown(kind)}, which needs {lacking[0]}")
    result.unknown.extend(f"{home}.{key}" for key in rope.others(_PARAMETERS))

    theta, head = rope.number(_THETA, rotary.theta), config.count(rotary.head)
    turned = head if kind == "proportional" else _turned(rope, rotary, head)
    result.metadata.update({_TURNED: turned, _BASE: theta})
    if "proportional" in rotary.types:  # llama.cpp needs the tensor, whatever the type
        result.tensors[DIVISORS] = _proportional_divisors(
            rope if kind != "default" else Settings({}), head
        )
    elif kind == "llama3":
        result.tensors[DIVISORS] = _llama3_divisors(rope, theta, head)
    elif kind == "longrope":
        _add_longrope(rope, config, result)
    elif kind != "default":
        result.metadata.update({_TYPE: kind, _FACTOR: rope.number("factor")})
    if kind == "yarn":
        _add_yarn(rope, rotary, result)
    return result


def _parameters(config: Settings, family: Family, rotary: Rotary) -> tuple[str, Settings]:
    """The key that holds the rope's settings, and these with the rest of the file's added."""
    home = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    own = (
        config.part(home).values if config.get(home) is not None else family.defaults.get(home, {})
    )
    rope = {key: config.get(key) for key in (_THETA, _SHARE, *_FIXED)}
    rope |= {_ORIGINAL_CONTEXT: config.get("max_position_embeddings"), **own}
    if config.get(_ORIGINAL_CONTEXT) is not None:
        rope[_ORIGINAL_CONTEXT] = config.get(_ORIGINAL_CONTEXT)
    hidden_theta = config.part("rope_parameters").get(_THETA, rotary.theta)
    if rope[_THETA] is None and hidden_theta != rotary.theta:
        raise FormatError(
            f"rope_scaling hides rope_parameters from transformers, which would take a {_THETA} of "
            f"{rotary.theta:.0f} for {shown(hidden_theta)}. Move what rope_scaling holds into "
            "rope_parameters"
        )
    return home, Settings(rope)


def _split_off_local(
    config: Settings, family: Family, rotary: Rotary, result: Rope
) -> tuple[str, Settings]:
    """Writes the rope of the sliding layers, and returns that of the full ones."""
    both = Settings(
        config.get("rope_parameters", family.defaults.get("rope_parameters", {})), "rope_parameters"
    )
    if flat := both.others((FULL, SLIDING)):
        raise FormatError(f"rope_parameters has {shown(flat[0])}; expected {FULL} and {SLIDING}")
    if "proportional" in rotary.types:  # Gemma 4 has none of the older spellings
        config.expect(dict.fromkeys(("rope_scaling", _THETA, _LOCAL_THETA, _SHARE), ()))
    config.expect({_SHARE: (1,), **_FIXED})
    local = Settings({_THETA: config.get(_LOCAL_THETA), **both.part(SLIDING).values})
    fixed: Fixed = {"rope_type": ("default",), "type": ("default",), _SHARE: (1,), **_FIXED}
    if departure := next(local.departures(fixed), None):
        raise unrunnable(f"in rope_parameters for {SLIDING}, {departure}")
    result.metadata[_LOCAL_BASE] = local.number(_THETA, rotary.local_theta)
    result.unknown.extend(f"rope_parameters.{SLIDING}.{key}" for key in local.others(_PARAMETERS))
    # transformers sets this type first, where it hides the older key "type" of rope_scaling.
    full = both.part(FULL).values if both.values else {"rope_type": "default"}
    scaling = config.part("rope_scaling").values
    home = "rope_scaling" if scaling else "rope_parameters"
    return home, Settings({_THETA: config.get(_THETA), **full, **scaling})


def _turned(rope: Settings, rotary: Rotary, head: int) -> int:
    """How many of a head's values turn."""
    if rotary.share is None:
        rope.expect({_SHARE: (1,)})
    turned = int(head * rope.number(_SHARE, rotary.share or 1.0))
    if turned % 2 or not 0 < turned <= head:
        raise FormatError(
            f"{_SHARE} turns {turned} of a head's {head} values, but rope turns pairs"
        )
    return turned


def _add_yarn(rope: Settings, rotary: Rotary, result: Rope) -> None:
    result.metadata[_CONTEXT] = rope.count(_ORIGINAL_CONTEXT)
    if rotary.truncates:
        rope.expect({"truncate": (True,)})
        return
    result.metadata[_TRUNCATE] = rope.flag("truncate", "truncate" not in rope.values)
    if not result.metadata[_TRUNCATE]:
        result.warnings.append(
            "its rope's truncate is false, but llama.cpp rounds the ends of yarn's ramp whatever a "
            "file says. So some frequencies differ there, as with any GGUF of this model"
        )


def _add_longrope(rope: Settings, config: Settings, result: Rope) -> None:
    for key, name in _BY_LENGTH.items():
        factors = [Settings({key: factor}).number(key) for factor in rope.items(key)]
        result.tensors[name] = _checked(np.array(factors), key, result.metadata[_TURNED])
    context = rope.count(_ORIGINAL_CONTEXT, least=2)
    factor = rope.number("factor", config.count("max_position_embeddings") / context)
    usual = math.sqrt(1 + math.log(max(factor, 1)) / math.log(context))
    result.metadata.update({_CONTEXT: context, _LOUDNESS: rope.number("attention_factor", usual)})
    if rope.get("short_factor") != rope.get("long_factor"):
        result.warnings.append(
            f"llama.cpp takes the rope's long_factor if its context is over {context:,} tokens, "
            f"and transformers only if the text is. For shorter texts, run it with -c {context}"
        )


def _proportional_divisors(rope: Settings, head: int) -> Divisors:
    turning = int(rope.number(_SHARE, 1.0) * head // 2)
    if turning > head // 2:
        raise FormatError(f"{_SHARE} is over 1")
    return np.where(np.arange(head // 2) < turning, rope.number("factor", 1.0), _STILL)


def _checked(divisors: NDArray[Any], name: str, turned: int) -> Divisors:
    if divisors.shape != (turned // 2,) or not np.all((divisors > 0) & np.isfinite(divisors)):
        raise FormatError(
            f"{name} must hold {turned // 2} positive numbers, one for each pair that turns "
            f"(head_dim * {_SHARE} / 2)"
        )
    return divisors.astype(np.float64)


def _llama3_divisors(rope: Settings, theta: float, head_size: int) -> NDArray[np.float64]:
    """1 for short waves, the whole factor for long ones, and a blend between them."""
    factor, context = rope.number("factor"), rope.count(_ORIGINAL_CONTEXT)
    low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    if high < low:
        raise FormatError("its rope's high_freq_factor is less than its low_freq_factor")
    turns = context / (2 * math.pi * theta ** (np.arange(0, head_size, 2) / head_size))
    blend = np.clip((turns - low) / (high - low), 0, 1) if high > low else 1.0 * (turns > low)
    return np.asarray(1 / ((1 - blend) / factor + blend))


def to_config(
    keys: Settings, config: Settings, rotary: Rotary, tensors: Mapping[str, NDArray[Any]]
) -> Values:
    """transformers' settings, from a GGUF's keys without their architecture's prefix."""
    head = config.count(rotary.head)
    turned = keys.count(_TURNED, head)
    if turned != head and (rotary.share is None or turned > head or turned % 2):
        raise FormatError(f"{_TURNED} is {turned}, but a head has {head} values")
    divisors = {name: _checked(values, name, turned) for name, values in tensors.items()}
    rope = _scaling(keys, config, rotary)
    if rotary.share is not None:
        rope[_SHARE] = _share(turned, head)
    if "longrope" in rotary.types:
        return _from_longrope(keys, config, rope, divisors, turned)
    if departure := next(keys.departures({_LOUDNESS: (1,)}), None):
        raise FormatError(f"{departure}, which transformers has no setting for")
    if DIVISORS in divisors:
        if rope["rope_type"] == "yarn":
            raise FormatError(f"it has both yarn and {DIVISORS}, which transformers can't combine")
        whole = divisors[DIVISORS] * rope.pop("factor", 1.0)
        rope |= _from_divisors(whole, rope[_THETA], config, rotary)
    if rotary.local_theta is None:
        return {"rope_parameters": rope}
    if rope["rope_type"] == "yarn":
        raise FormatError("it has yarn beside windows, where gg doesn't know llama.cpp's rope")
    local = {"rope_type": "default", _THETA: keys.number(_LOCAL_BASE, _DEFAULT_THETA)}
    return {"rope_parameters": {FULL: rope, SLIDING: local}}


def _share(turned: int, head: int) -> float:
    """transformers multiplies it by `head` again, and rounds down."""
    return (turned if int(turned / head * head) == turned else turned + 0.5) / head


def _scaling(keys: Settings, config: Settings, rotary: Rotary) -> Values:
    kind = keys.get(_TYPE, "linear")
    kind = "none" if kind == "longrope" and kind in rotary.types else kind
    if kind not in ("none", "linear", "yarn"):
        raise FormatError(f"{_TYPE} is {shown(kind)}; gg loads none, linear and yarn")
    name = _OLD_FACTOR if keys.get(_FACTOR) is None else _FACTOR
    factor = keys.number(name) if keys.get(name) and kind != "none" else 1.0  # 0 means unset
    rope: Values = {"rope_type": "default", _THETA: keys.number(_BASE, _DEFAULT_THETA)}
    if factor != 1:
        rope |= {"rope_type": kind, "factor": factor}
    if rope["rope_type"] == "yarn":
        rope[_ORIGINAL_CONTEXT] = keys.size(_CONTEXT) or config.count("max_position_embeddings")
        if not keys.flag(_TRUNCATE, rotary.truncates):
            rope["truncate"] = False
    return rope


def _from_longrope(
    keys: Settings, config: Settings, rope: Values, divisors: Mapping[str, Divisors], turned: int
) -> Values:
    context = keys.size(_CONTEXT) or config.count("max_position_embeddings")
    if rope["rope_type"] == "yarn":
        raise FormatError(f"{_TYPE} is yarn, which transformers' model lacks")
    factor, loudness = rope.pop("factor", 1.0), keys.number(_LOUDNESS, 1.0)
    if divisors or factor != 1 or loudness != 1:
        rope |= {"rope_type": "longrope", "factor": 1.0, "attention_factor": loudness}
        for key, name in _BY_LENGTH.items():
            rope[key] = (divisors.get(name, np.ones(turned // 2)) * factor).tolist()
    return {"rope_parameters": rope, _ORIGINAL_CONTEXT: context}


def _from_divisors(divisors: Divisors, theta: float, config: Settings, rotary: Rotary) -> Values:
    head, turning = 2 * len(divisors), int(np.sum(divisors < _STILL / 2))
    if "proportional" in rotary.types and turning and np.all(divisors[:turning] == divisors[0]):
        factor = {"factor": float(divisors[0])} if divisors[0] != 1 else {}
        return {"rope_type": "proportional", _SHARE: _share(2 * turning, head), **factor}
    usual = {"rope_type": "llama3", "factor": float(divisors.max()), **_LLAMA3}
    if np.allclose(_llama3_divisors(Settings(usual), theta, head), divisors, 1e-5, 0):
        return usual
    # With one list for short and long texts alike, longrope is any divisors at all.
    return {
        **{"rope_type": "longrope", "factor": 1.0, "attention_factor": 1.0},
        **dict.fromkeys(_BY_LENGTH, divisors.tolist()),
        _ORIGINAL_CONTEXT: config.count("max_position_embeddings"),
    }
