"""Attention under torch's masks, which gg follows faster where it can tell what they stand for."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gg import cpu
from gg.torch._arrays import Array

_ROWS_AT_ONCE = 256


def attend(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    causal: bool,
    scale: float | None,
    out: Array,
    **options: Any,
) -> None:
    """Attention on (batch, heads, tokens, size), with torch's meaning of `causal`."""
    if causal:
        k, v = k[:, :, : q.shape[2]], v[:, :, : q.shape[2]]
    if mask is None or mask.dtype != bool or not mask.size:
        cpu.attention(q, k, v, mask=mask, causal=causal, scale=scale, out=out, **options)
    elif mask.shape[2:] == (q.shape[2], k.shape[2]) and (window := _window_of(mask)):
        first = max(0, k.shape[2] - q.shape[2] + 1 - window)
        k, v = k[:, :, first:], v[:, :, first:]
        cpu.attention(q, k, v, causal=True, window=window, scale=scale, out=out, **options)
    elif mask[..., -1, 0].all():
        cpu.attention(q, k, v, mask=mask, scale=scale, out=out, **options)
    else:
        # The order of the sums follows the keys' positions, so padding on the left is cut off.
        for i, seen in enumerate(np.broadcast_to(mask, (len(q), *mask.shape[1:3], k.shape[2]))):
            keys = slice(seen.any(axis=(0, 1)).argmax(), None)
            operands = q[i], k[i, :, keys], v[i, :, keys]
            cpu.attention(*operands, mask=seen[..., keys], scale=scale, out=out[i], **options)


def _window_of(mask: Array) -> int:
    """Its length if the mask is just a causal window, with the queries last. Otherwise 0."""
    queries, keys = mask.shape[2:]
    window = np.count_nonzero(mask[0, 0, -1])
    if not window or not 1 < queries <= keys:
        return 0
    distances = keys - 1 - np.arange(keys + queries - 1)
    band = sliding_window_view((distances >= 0) & (distances < window), keys)[::-1]
    pieces = (slice(first, first + _ROWS_AT_ONCE) for first in range(0, queries, _ROWS_AT_ONCE))
    return int(window) * all((mask[:, :, rows] == band[rows]).all() for rows in pieces)


def as_bool(mask: Array, lowest: float, has_sinks: bool) -> Array:
    """An additive mask as the keys that are seen, if that gives the same result."""
    seen: Array = mask == 0
    # Without a sink, a query that sees no key gets the mean of all values.
    is_same = (seen | (mask == lowest)).all() and (has_sinks or seen.any(-1).all())
    return seen if is_same else mask
