"""`gated_delta`, on the shape of Qwen3.5-35B-A3B's linear attention."""

import importlib
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

import gg.cpu
from bench import peers
from bench.harness import arrays
from bench.harness.arrays import Array
from bench.harness.contest import Call, Entry, Problem, Row, Section, Target
from bench.rows._threads import CYCLED_BYTES, entry, on_each_count

_HEADS, _KEY_HEADS, _SIZE = 32, 16, 128
_CHECKED_HEAD = 21
# Of one token in a call, so that threads are awake for most of it, as they are in a model.
_STEPS = 64


def _problem(tokens: int, from_memory: bool) -> Problem:
    """Its operands are q, k, v, decay and beta, with tokens first, some states, and how many
    times a call takes those in turn."""
    q, k = (arrays.uniform((tokens, _KEY_HEADS, _SIZE), seed=seed) for seed in (1, 2))
    k = k / np.linalg.norm(k, axis=-1, keepdims=True)
    v = arrays.uniform((tokens, _HEADS, _SIZE), seed=3, bound=1)
    decay, beta = np.random.default_rng(0).random((2, tokens, _HEADS), np.float32)
    inputs = q, k, v, decay / -10, beta
    start = arrays.uniform((_HEADS, _SIZE, _SIZE), seed=4, bound=1)
    state, expected = start[_CHECKED_HEAD].astype(np.float64), np.empty((tokens, _SIZE))
    for t in range(tokens):
        query, key, value, fading, rate = (
            each[t, _CHECKED_HEAD * each.shape[1] // _HEADS].astype(np.float64) for each in inputs
        )
        state *= np.exp(fading)
        state += np.outer(key, rate * (value - key @ state))
        expected[t] = query @ state / _SIZE**0.5
    states = [start] * (CYCLED_BYTES // start.nbytes if from_memory else 1)
    laps = _STEPS if tokens == len(states) == 1 else 1
    operands, work = (inputs, states, laps), tokens * len(states) * laps
    return Problem(
        "gated_delta", operands, None, expected, work, 1e-4, lambda y: y[:, _CHECKED_HEAD]
    )


def _gg(
    threads: int, inputs: Sequence[Array], states: Sequence[Array], laps: int, out: None
) -> list[Call]:
    first, later = (arrays.empty(inputs[2].shape).swapaxes(0, 1) for _ in range(2))
    own = [arrays.copied(each) for each in states] * laps
    names = {
        "gated_delta": gg.cpu.gated_delta,
        "inputs": [each.swapaxes(0, 1) for each in inputs],
        "turns": [(state, later if i else first) for i, state in enumerate(own)],
        "first": first,
    }
    code = "for state, out in turns: gated_delta(*inputs, state, out=out)\nfirst"
    return [Call(code, names, read=lambda y: y.swapaxes(0, 1))]


def _ggml(threads: int, *operands: object) -> list[Call]:
    return list(peers.load("ggml").gated_delta(*operands, threads=threads))


def _transformers(
    threads: int, inputs: Sequence[Array], states: Sequence[Array], laps: int, out: None
) -> list[Call]:
    torch = peers.load("torch").torch
    model = importlib.import_module("transformers.models.qwen3_5.modeling_qwen3_5")
    tensors = [torch.from_numpy(each)[None] for each in inputs]
    tensors[:2] = [each.repeat_interleave(_HEADS // _KEY_HEADS, 2) for each in tensors[:2]]
    rule = "recurrent" if len(inputs[0]) == 1 else "chunk"
    names = {
        rule: getattr(model, f"torch_{rule}_gated_delta_rule"),
        "inputs": tensors,
        "states": [torch.from_numpy(each.copy())[None] for each in states] * laps,
        "use_threads": torch.set_num_threads,
    }
    code = (
        f"use_threads({threads})\n"
        f"for s in states: y, _ = {rule}(*inputs, initial_state=s, output_final_state=True)\n"
        "use_threads(1)\ny"
    )
    return [Call(code, names, read=lambda y: y[0].numpy())]


def _entries(tokens: int, from_memory: bool, threads: int) -> list[Entry]:
    problem = _problem(tokens, from_memory)
    return [
        entry("gg", problem, _gg, threads),
        entry("ggml", problem, _ggml, threads),
        entry("torch", problem, _transformers, threads, "transformers"),
    ]


def rows() -> Iterator[Row]:
    targets = [Target(1.5, "ggml"), Target(3, "transformers")]
    for name, tokens in (("prompt", 512), ("one-token", 1), ("one-token-from-memory", 1)):
        entries = partial(_entries, tokens, name.endswith("memory"))
        size = f"{_HEADS}x{tokens}x{_SIZE}"
        yield from on_each_count(f"gated-delta/{name}", size, entries, targets, "ktokens/s")


SECTIONS = (
    Section(
        "gated-delta",
        "The gated delta rule",
        "The size is heads × tokens × head size, on 16 key heads, and all is float32. “From "
        "memory” meets 256 MiB of states in turn, and the other rows one of 2 MiB. ggml runs "
        "`gated_delta_net`, which leaves the new state in its result: copying that back isn't "
        "timed. transformers runs its chunked rule on the prompt and its recurrent one on one "
        "token, with the key heads repeated beforehand.",
    ),
)
