"""From a GGUF's keys and tensors to transformers' settings of a rope."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._models.families.schema import Rotary, Values
from gg.checkpoint._models.families.windows import FULL, SLIDING
from gg.checkpoint._models.rope.terms import (
    BASE,
    BY_LENGTH,
    CONTEXT,
    DIVISORS,
    FACTOR,
    LOCAL_BASE,
    LOUDNESS,
    OLD_FACTOR,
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
from gg.checkpoint._models.settings import Fixed, Settings, shown

_DEFAULT_THETA = 10000.0
GGUF_KEYS = {
    *(BASE, TYPE, FACTOR, CONTEXT, OLD_FACTOR, LOCAL_BASE, TURNED, LOUDNESS, TRUNCATE),
    "rope.scaling.finetuned",
}
GGUF_FIXED: Fixed = {
    "rope.scaling.yarn_attn_factor": (1,),
    **{"rope.scaling.yarn_beta_fast": (32,), "rope.scaling.yarn_beta_slow": (1,)},
}
_LLAMA3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, ORIGINAL_CONTEXT: 8192}


def tensor_names(rotary: Rotary | None) -> tuple[str, ...]:
    """Those that llama.cpp reads for a family."""
    types = set(rotary.types if rotary else ())
    if "longrope" in types:
        return tuple(BY_LENGTH.values())
    return (DIVISORS,) if types & {"llama3", "proportional"} else ()


def to_config(
    keys: Settings, config: Settings, rotary: Rotary, tensors: Mapping[str, NDArray[Any]]
) -> Values:
    """transformers' settings, from a GGUF's keys without their architecture's prefix."""
    head = config.count(rotary.head)
    turned = keys.count(TURNED, head)
    if turned != head and (rotary.share is None or turned > head or turned % 2):
        raise FormatError(f"{TURNED} is {turned}, but a head has {head} values")
    divisors = {name: checked(values, name, turned) for name, values in tensors.items()}
    rope = _scaling(keys, config, rotary)
    if rotary.share is not None:
        rope[SHARE] = _share(turned, head)
    if "longrope" in rotary.types:
        return _from_longrope(keys, config, rope, divisors, turned)
    if departure := next(keys.departures({LOUDNESS: (1,)}), None):
        raise FormatError(f"{departure}, which transformers has no setting for")
    if DIVISORS in divisors:
        if rope["rope_type"] == "yarn":
            raise FormatError(f"it has both yarn and {DIVISORS}, which transformers can't combine")
        whole = divisors[DIVISORS] * rope.pop("factor", 1.0)
        rope |= _from_divisors(whole, rope[THETA], config, rotary)
    if rotary.local_theta is None:
        return {"rope_parameters": rope}
    if rope["rope_type"] == "yarn":
        raise FormatError("it has yarn beside windows, where gg doesn't know llama.cpp's rope")
    local = {"rope_type": "default", THETA: keys.number(LOCAL_BASE, _DEFAULT_THETA)}
    return {"rope_parameters": {FULL: rope, SLIDING: local}}


def _share(turned: int, head: int) -> float:
    """transformers multiplies it by `head` again, and rounds down."""
    return (turned if int(turned / head * head) == turned else turned + 0.5) / head


def _scaling(keys: Settings, config: Settings, rotary: Rotary) -> Values:
    kind = keys.get(TYPE, "linear")
    kind = "none" if kind == "longrope" and kind in rotary.types else kind
    if kind not in ("none", "linear", "yarn"):
        raise FormatError(f"{TYPE} is {shown(kind)}; gg loads none, linear and yarn")
    name = OLD_FACTOR if keys.get(FACTOR) is None else FACTOR
    factor = keys.number(name) if keys.get(name) and kind != "none" else 1.0  # 0 means unset
    rope: Values = {"rope_type": "default", THETA: keys.number(BASE, _DEFAULT_THETA)}
    if factor != 1:
        rope |= {"rope_type": kind, "factor": factor}
    if rope["rope_type"] == "yarn":
        rope[ORIGINAL_CONTEXT] = keys.size(CONTEXT) or config.count("max_position_embeddings")
        if not keys.flag(TRUNCATE, rotary.truncates):
            rope["truncate"] = False
    return rope


def _from_longrope(
    keys: Settings, config: Settings, rope: Values, divisors: Mapping[str, Divisors], turned: int
) -> Values:
    context = keys.size(CONTEXT) or config.count("max_position_embeddings")
    if rope["rope_type"] == "yarn":
        raise FormatError(f"{TYPE} is yarn, which transformers' model lacks")
    factor, loudness = rope.pop("factor", 1.0), keys.number(LOUDNESS, 1.0)
    if divisors or factor != 1 or loudness != 1:
        rope |= {"rope_type": "longrope", "factor": 1.0, "attention_factor": loudness}
        for key, name in BY_LENGTH.items():
            rope[key] = (divisors.get(name, np.ones(turned // 2)) * factor).tolist()
    return {"rope_parameters": rope, ORIGINAL_CONTEXT: context}


def _from_divisors(divisors: Divisors, theta: float, config: Settings, rotary: Rotary) -> Values:
    head, turning = 2 * len(divisors), int(np.sum(divisors < STILL / 2))
    if "proportional" in rotary.types and turning and np.all(divisors[:turning] == divisors[0]):
        factor = {"factor": float(divisors[0])} if divisors[0] != 1 else {}
        return {"rope_type": "proportional", SHARE: _share(2 * turning, head), **factor}
    usual = {"rope_type": "llama3", "factor": float(divisors.max()), **_LLAMA3}
    if np.allclose(llama3_divisors(Settings(usual), theta, head), divisors, 1e-5, 0):
        return usual
    # With one list for short and long texts alike, longrope is any divisors at all.
    return {
        **{"rope_type": "longrope", "factor": 1.0, "attention_factor": 1.0},
        **dict.fromkeys(BY_LENGTH, divisors.tolist()),
        ORIGINAL_CONTEXT: config.count("max_position_embeddings"),
    }
