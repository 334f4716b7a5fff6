"""The most memory that a calibration will hold."""

import math
from collections import defaultdict

from gg._calibrate import writing
from gg._calibrate.rounding import coupled_rows
from gg._calibrate.subject import Subject
from gg._calibrate.text import window_of
from gg.checkpoint._models.mixes import layer_of

_LIBRARIES = 600 * 2**20  # torch, transformers, a tokenizer, and what malloc keeps
_Q8_0 = 34 / 32
_FLOAT = 4


def estimate(subject: Subject, *, writes: bool, is_priced: bool) -> int:
    """Its steps come one after another, so it is that of the largest."""
    tokens = window_of(subject.config)
    layers: dict[int, list[tuple[int, int, int, int]]] = defaultdict(list)
    for piece in (piece for pieces in subject.pieces.values() for piece in pieces):
        *experts, rows, columns = piece.shape
        stored = subject.tensors[piece.name].type.bytes_of(math.prod(piece.shape))
        layers[layer_of(piece.name)].append((math.prod(experts), rows, columns, stored))
    everything = [matrix for layer in layers.values() for matrix in layer]

    steps = []
    if writes:
        values = sum(experts * rows * columns for experts, rows, columns, _ in everything)
        largest = max(stored for *_, stored in everything)
        steps.append(_Q8_0 * values + max(2 * largest, writing.cache_bytes(subject.config)))
    for _, rows, columns, stored in layers.pop(-1):
        logits = 3 * _FLOAT * tokens * subject.config.vocab_size * subject.is_generative
        steps.append(stored + max(logits, 2 * _Q8_0 * rows * columns) + 4 * _FLOAT * columns**2)
    for layer in layers.values():
        held = sum(stored for *_, stored in layer)
        moments = [_FLOAT * experts * columns**2 for experts, _, columns, _ in layer]
        gradients = sum(_FLOAT * rows * coupled_rows(rows) for _, rows, _, _ in layer)
        activations = 4 * _FLOAT * tokens * sum(rows for _, rows, _, _ in layer)
        steps.append(held + gradients + activations + is_priced * (sum(moments) + max(moments) / 2))
        fits = max(_FLOAT * min(rows, columns) * columns for _, rows, columns, _ in layer)
        steps.append(1.5 * held + activations + 1.5 * max(moments) + 3 * fits)
    return _LIBRARIES + int(max(steps))
