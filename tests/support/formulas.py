"""Each approximate function in float64, in a form that doesn't cancel."""

import numpy as np
from scipy.special import expit, ndtr

_GATES = {
    "gelu": lambda x: expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)),
    "gelu_erf": ndtr,
    "gelu_quick": lambda x: expit(1.702 * x),
    "silu": expit,
}
ACTIVATIONS = list(_GATES)


def activation(name, x):
    with np.errstate(all="ignore"):
        return np.where(x == -np.inf, -0.0, x * _GATES[name](x))


def softmax(x, scale=1.0, causal=False):
    with np.errstate(invalid="ignore"):
        logits = np.where(x == -np.inf, -np.inf, x * float(np.float32(scale)))
    if causal:
        queries, keys = x.shape[-2:]
        logits = np.where(np.tri(queries, keys, keys - queries, dtype=bool), logits, -np.inf)
    largest = logits.max(axis=-1, keepdims=True)
    weights = np.exp(logits - np.where(np.isinf(largest), 0, largest))
    return weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1)


def rms_norm(x, weight=1.0, eps=1e-5):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * weight


def layer_norm(x, weight=1.0, bias=0.0, eps=1e-5):
    return rms_norm(x - x.mean(axis=-1, keepdims=True), weight, eps) + bias
