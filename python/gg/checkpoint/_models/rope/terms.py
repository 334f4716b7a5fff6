"""What transformers and llama.cpp call the parts of a rope, and its divisors."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._models.settings import Settings

Divisors = NDArray[np.float64]  # of the frequencies

DIVISORS = "rope_freqs.weight"
BY_LENGTH = {f"{length}_factor": f"rope_factors_{length}.weight" for length in ("long", "short")}
THETA, ORIGINAL_CONTEXT = "rope_theta", "original_max_position_embeddings"
SHARE, LOCAL_THETA = "partial_rotary_factor", "rope_local_base_freq"
STILL = 1e30  # divides the frequency of a pair that doesn't turn
BASE, TYPE, FACTOR = "rope.freq_base", "rope.scaling.type", "rope.scaling.factor"
CONTEXT, OLD_FACTOR = "rope.scaling.original_context_length", "rope.scale_linear"
LOCAL_BASE, TURNED = "rope.freq_base_swa", "rope.dimension_count"
LOUDNESS, TRUNCATE = "rope.scaling.attn_factor", "rope.scaling.yarn_truncate"


def checked(divisors: NDArray[Any], name: str, turned: int) -> Divisors:
    if divisors.shape != (turned // 2,) or not np.all((divisors > 0) & np.isfinite(divisors)):
        raise FormatError(
            f"{name} must hold {turned // 2} positive numbers, one for each pair that turns "
            f"(head_dim * {SHARE} / 2)"
        )
    return divisors.astype(np.float64)


def llama3_divisors(rope: Settings, theta: float, head_size: int) -> NDArray[np.float64]:
    """1 for short waves, the whole factor for long ones, and a blend between them."""
    factor, context = rope.number("factor"), rope.count(ORIGINAL_CONTEXT)
    low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    if high < low:
        raise FormatError("its rope's high_freq_factor is less than its low_freq_factor")
    turns = context / (2 * math.pi * theta ** (np.arange(0, head_size, 2) / head_size))
    blend = np.clip((turns - low) / (high - low), 0, 1) if high > low else 1.0 * (turns > low)
    return np.asarray(1 / ((1 - blend) / factor + blend))
