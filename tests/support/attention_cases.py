"""Inputs for attention, and its result in float64."""

import numpy as np

from compare import assert_within, half_step
from float_formats import DTYPES, exact, name_of, random_values
from gg import cpu
from weights import values_of


def reference(q, k, v, mask=None, causal=False, scale=None, window=None, softcap=None, sinks=None):
    """The float64 result, and the documented bound on a float32 one."""
    (queries, size), keys = q.shape[-2:], k.shape[-2]
    q, k, v = (np.nan_to_num(values_of(each), posinf=0, neginf=0) for each in (q, k, v))
    k, v = (np.repeat(each, q.shape[-3] // each.shape[-3], axis=-3) for each in (k, v))
    scale = 1 / np.sqrt(max(size, 1)) if scale is None else scale
    bias = np.zeros((*q.shape[:-1], keys))
    if mask is not None:
        bias += np.where(mask, 0, -np.inf) if mask.dtype == bool else exact(mask)
    if causal:
        bias[..., ~np.tri(queries, keys, keys - queries, dtype=bool)] = -np.inf
    if window:
        bias[..., np.tri(queries, keys, keys - queries - window, dtype=bool)] = -np.inf
    scores = scale * q @ k.swapaxes(-1, -2)
    scores = (softcap * np.tanh(scores / softcap) if softcap else scores) + bias
    sink = -np.inf if sinks is None else exact(sinks)[:, None, None]
    largest = np.maximum(scores.max(axis=-1, keepdims=True, initial=-np.inf), sink)
    shift = np.where(np.isinf(largest), 0, largest)
    weights = np.exp(scores - shift)
    weights /= np.maximum(weights.sum(axis=-1, keepdims=True) + np.exp(sink - shift), 1)
    magnitudes = abs(scale) * np.abs(q) @ np.abs(k).swapaxes(-1, -2) + np.abs(bias)
    most = magnitudes.max(axis=-1, keepdims=True, initial=0, where=bias > -np.inf)
    roundings = size + (10 if softcap else 2)
    return weights @ v, (2e-5 + 2 * roundings * 2.0**-24 * most) * np.abs(v).max(initial=0)


def checked(q, k, v, out=None, **options):
    expected, bound = reference(q, k, v, **options)
    result = cpu.attention(q, k, v, out=out, **options)
    assert result.dtype.type is q.dtype.type
    assert_within(result, expected, bound + half_step(np.abs(expected) + bound, name_of(q.dtype)))
    return result


def _cache(shape, dtype, seed):
    if dtype in DTYPES:
        return random_values(shape, dtype, seed)
    return cpu.quantize(random_values(shape, "float32", seed), dtype)


def operands(heads, key_heads, queries, keys, size, value_size=None, dtype="float32", batch=()):
    return (
        random_values((*batch, heads, queries, size), "float32", seed=1),
        _cache((*batch, key_heads, keys, size), dtype, seed=2),
        _cache((*batch, key_heads, keys, value_size or size), dtype, seed=3),
    )


def random_mask(shape, kind, seed=0):
    rng = np.random.default_rng(seed)
    attends = rng.random(shape) < 0.7
    if kind == "bool":
        return attends
    return np.where(attends, rng.normal(0, 2, shape), -np.inf).astype(DTYPES[kind])


def column(*values):
    return np.float32(values).reshape(1, -1, 1)
