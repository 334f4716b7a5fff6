"""From transformers' settings of a rope to a GGUF's keys and tensors."""

import math
from typing import NamedTuple

import numpy as np

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._models.families.schema import Family, Rotary, Values
from gg.checkpoint._models.families.windows import FULL, SLIDING
from gg.checkpoint._models.rope.terms import (
    BASE,
    BY_LENGTH,
    CONTEXT,
    DIVISORS,
    FACTOR,
    LOCAL_BASE,
    LOCAL_THETA,
    LOUDNESS,
    ORIGINAL_CONTEXT,
    SHARE,
    STILL,
    THETA,
    TRUNCATE,
    TURNED,
    TYPE,
    Divisors,
    checked,
    llama3_divisors,
)
from gg.checkpoint._models.settings import Fixed, Settings, shown, unrunnable, unsupported

_FIXED: Fixed = {"rope_interleaved": (False,)}
_FIXED_IN_YARN: Fixed = {
    **{"beta_fast": (32,), "beta_slow": (1,)},
    **{"attention_factor": (), "mscale": (), "mscale_all_dim": ()},
}
_NEEDED = {
    **dict.fromkeys(("linear", "yarn"), ("factor",)),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
    "longrope": tuple(BY_LENGTH),
}
_PARAMETERS = {
    *("rope_type", "type", "truncate", THETA, ORIGINAL_CONTEXT, SHARE, *BY_LENGTH),
    *(*_NEEDED["llama3"], *_FIXED, *_FIXED_IN_YARN),
    *("mrope_section", "mrope_interleaved"),  # for images
}
CONFIG_KEYS = {
    *("rope_scaling", "rope_parameters", THETA, ORIGINAL_CONTEXT, SHARE, LOCAL_THETA, *_FIXED)
}


class Rope(NamedTuple):
    metadata: Values  # without the architecture's prefix
    tensors: dict[str, Divisors]
    unknown: list[str]
    warnings: list[str]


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

    theta, head = rope.number(THETA, rotary.theta), config.count(rotary.head)
    turned = head if kind == "proportional" else _turned(rope, rotary, head)
    result.metadata.update({TURNED: turned, BASE: theta})
    if "proportional" in rotary.types:  # llama.cpp needs the tensor, whatever the type
        result.tensors[DIVISORS] = _proportional_divisors(
            rope if kind != "default" else Settings({}), head
        )
    elif kind == "llama3":
        result.tensors[DIVISORS] = llama3_divisors(rope, theta, head)
    elif kind == "longrope":
        _add_longrope(rope, config, result)
    elif kind != "default":
        result.metadata.update({TYPE: kind, FACTOR: rope.number("factor")})
    if kind == "yarn":
        _add_yarn(rope, rotary, result)
    return result


def _parameters(config: Settings, family: Family, rotary: Rotary) -> tuple[str, Settings]:
    """The key that holds the rope's settings, and these with the rest of the file's added."""
    home = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    own = (
        config.part(home).values if config.get(home) is not None else family.defaults.get(home, {})
    )
    rope = {key: config.get(key) for key in (THETA, SHARE, *_FIXED)}
    rope |= {ORIGINAL_CONTEXT: config.get("max_position_embeddings"), **own}
    if config.get(ORIGINAL_CONTEXT) is not None:
        rope[ORIGINAL_CONTEXT] = config.get(ORIGINAL_CONTEXT)
    hidden_theta = config.part("rope_parameters").get(THETA, rotary.theta)
    if rope[THETA] is None and hidden_theta != rotary.theta:
        raise FormatError(
            f"rope_scaling hides rope_parameters from transformers, which would take a {THETA} of "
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
        config.expect(dict.fromkeys(("rope_scaling", THETA, LOCAL_THETA, SHARE), ()))
    config.expect({SHARE: (1,), **_FIXED})
    local = Settings({THETA: config.get(LOCAL_THETA), **both.part(SLIDING).values})
    fixed: Fixed = {"rope_type": ("default",), "type": ("default",), SHARE: (1,), **_FIXED}
    if departure := next(local.departures(fixed), None):
        raise unrunnable(f"in rope_parameters for {SLIDING}, {departure}")
    result.metadata[LOCAL_BASE] = local.number(THETA, rotary.local_theta)
    result.unknown.extend(f"rope_parameters.{SLIDING}.{key}" for key in local.others(_PARAMETERS))
    # transformers sets this type first, where it hides the older key "type" of rope_scaling.
    full = both.part(FULL).values if both.values else {"rope_type": "default"}
    scaling = config.part("rope_scaling").values
    home = "rope_scaling" if scaling else "rope_parameters"
    return home, Settings({THETA: config.get(THETA), **full, **scaling})


def _turned(rope: Settings, rotary: Rotary, head: int) -> int:
    """How many of a head's values turn."""
    if rotary.share is None:
        rope.expect({SHARE: (1,)})
    turned = int(head * rope.number(SHARE, rotary.share or 1.0))
    if turned % 2 or not 0 < turned <= head:
        raise FormatError(f"{SHARE} turns {turned} of a head's {head} values, but rope turns pairs")
    return turned


def _add_yarn(rope: Settings, rotary: Rotary, result: Rope) -> None:
    result.metadata[CONTEXT] = rope.count(ORIGINAL_CONTEXT)
    if rotary.truncates:
        rope.expect({"truncate": (True,)})
        return
    result.metadata[TRUNCATE] = rope.flag("truncate", "truncate" not in rope.values)
    if not result.metadata[TRUNCATE]:
        result.warnings.append(
            "its rope's truncate is false, but llama.cpp rounds the ends of yarn's ramp whatever a "
            "file says. So some frequencies differ there, as with any GGUF of this model"
        )


def _add_longrope(rope: Settings, config: Settings, result: Rope) -> None:
    for key, name in BY_LENGTH.items():
        factors = [Settings({key: factor}).number(key) for factor in rope.items(key)]
        result.tensors[name] = checked(np.array(factors), key, result.metadata[TURNED])
    context = rope.count(ORIGINAL_CONTEXT, least=2)
    factor = rope.number("factor", config.count("max_position_embeddings") / context)
    usual = math.sqrt(1 + math.log(max(factor, 1)) / math.log(context))
    result.metadata.update({CONTEXT: context, LOUDNESS: rope.number("attention_factor", usual)})
    if rope.get("short_factor") != rope.get("long_factor"):
        result.warnings.append(
            f"llama.cpp takes the rope's long_factor if its context is over {context:,} tokens, "
            f"and transformers only if the text is. For shorter texts, run it with -c {context}"
        )


def _proportional_divisors(rope: Settings, head: int) -> Divisors:
    turning = int(rope.number(SHARE, 1.0) * head // 2)
    if turning > head // 2:
        raise FormatError(f"{SHARE} is over 1")
    return np.where(np.arange(head // 2) < turning, rope.number("factor", 1.0), STILL)
