"""A configuration's rotary embedding, in llama.cpp's terms."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._models.architectures import Architecture
from gg.checkpoint._models.settings import Settings, shown, unsupported

_ORIGINAL_CONTEXT = "original_max_position_embeddings"
# What llama.cpp does for these architectures, whatever a file says.
_FIXED = {"partial_rotary_factor": 1, "rope_interleaved": False}
_FIXED_IN_YARN = {
    **{"beta_fast": 32, "beta_slow": 1, "truncate": True},
    **{"attention_factor": None, "mscale": None, "mscale_all_dim": None},
}


class Rope(NamedTuple):
    metadata: dict[str, Any]  # without the architecture's prefix
    divisors: NDArray[np.float64] | None = None  # of the frequencies, for rope_freqs.weight


def read_rope(config: Settings, architecture: Architecture, head_size: int, context: int) -> Rope:
    # transformers 5 writes rope_parameters, and lets an added rope_scaling override it.
    outer = {key: config.get(key) for key in ("rope_theta", _ORIGINAL_CONTEXT, *_FIXED)}
    scaling = config.part("rope_scaling")
    rope = Settings({**outer, **config.part("rope_parameters").values, **scaling.values})
    kind = scaling.get("rope_type", scaling.get("type"))
    kind = kind or rope.get("rope_type", rope.get("type", "default"))
    if kind not in architecture.rope_types:
        known = ", ".join(architecture.rope_types[1:])
        raise unsupported(
            f"its rope scaling is {shown(kind)}", f"these for {architecture.name}: {known}"
        )
    for key, fixed in (_FIXED | (_FIXED_IN_YARN if kind == "yarn" else {})).items():
        if rope.get(key, fixed) != fixed:
            raise unsupported(f"its rope has {key} = {shown(rope.get(key))}", "the default")
    if nested := [key for key, value in rope.values.items() if isinstance(value, dict)]:
        raise unsupported(f"its rope differs for {shown(nested[0])}", "one rope for all layers")

    theta = rope.number("rope_theta", 10000)
    metadata: dict[str, Any] = {"rope.dimension_count": head_size, "rope.freq_base": theta}
    if kind == "llama3":
        return Rope(metadata, _llama3_divisors(rope, theta, head_size))
    if kind != "default":
        metadata |= {"rope.scaling.type": kind, "rope.scaling.factor": rope.number("factor")}
    if kind == "yarn":
        metadata["rope.scaling.original_context_length"] = rope.count(_ORIGINAL_CONTEXT, context)
    return Rope(metadata)


def _llama3_divisors(rope: Settings, theta: float, head_size: int) -> NDArray[np.float64]:
    """1 for short waves, the whole factor for long ones, and a blend between them."""
    factor, context = rope.number("factor", 8), rope.count(_ORIGINAL_CONTEXT, 8192)
    low, high = rope.number("low_freq_factor", 1), rope.number("high_freq_factor", 4)
    if high < low:
        raise FormatError("its rope's high_freq_factor is less than its low_freq_factor")
    turns = context / (2 * math.pi * theta ** (np.arange(0, head_size, 2) / head_size))
    blend = np.clip((turns - low) / (high - low), 0, 1) if high > low else 1.0 * (turns > low)
    return np.asarray(1 / ((1 - blend) / factor + blend))
