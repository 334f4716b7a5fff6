"""attention, rope and the gated activations, on the shapes of GPT-2, SmolLM2 and Llama 3 8B."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from bench.harness import arrays, problems
from bench.harness.arrays import Array, sample, uniform
from bench.harness.contest import Entry, Problem, Row, Section, Target
from gg import _formulas as formulas

# For the peers, which round queries and weights to the cache's type.
_NARROW_TOLERANCE = 2e-2


def _attention_problem(
    heads: int, kv_shape: tuple[int, int, int], queries: int, kind: str
) -> Problem:
    """Causal, with float32 queries. Some of them are checked."""
    kv_heads, keys, size = kv_shape
    q = uniform((heads, queries, size), bound=3)
    k, v = (uniform(kv_shape, kind, seed, bound=3) for seed in (1, 2))
    checked = np.unique(np.r_[0:queries:61, queries - 1])
    wide_q = q[:, checked].astype(np.float64).reshape(kv_heads, -1, size)
    scores = (wide_q @ k.astype(np.float64).swapaxes(1, 2)).reshape(heads, -1, keys) / size**0.5
    scores[:, np.arange(keys) > checked[:, None] + keys - queries] = -np.inf
    expected = formulas.softmax(scores).reshape(kv_heads, -1, keys) @ v.astype(np.float64)
    work = 4 * heads * size * queries * (keys - (queries - 1) / 2)
    expected = expected.reshape(heads, -1, size)
    return Problem("attention", (q, k, v), None, expected, work, 1e-5, lambda y: y[:, checked])


def _prompt(tokens: int) -> list[Entry]:
    problem, narrow = (
        _attention_problem(12, (12, tokens, 64), tokens, k) for k in ("fp32", "bf16")
    )
    in_bf16 = Entry("torch in bf16", "torch", replace(narrow, tolerance=0.1), "reference")
    return [*problems.race(problem, "torch", "ggml"), in_bf16]


def _one_query(kind: str) -> list[Entry]:
    problem = _attention_problem(32, (8, 4096, 128), 1, kind)
    loose = replace(problem, tolerance=_NARROW_TOLERANCE if kind == "fp16" else 0.1)
    return [problems.ours(problem), *problems.race(loose, "torch", "ggml")[1:]]


def _rope(interleaved: bool, shape: tuple[int, int, int]) -> list[Entry]:
    x, half = uniform(shape), shape[2] // 2
    angles = uniform((shape[0], 1, half), seed=1).astype(np.float64)
    cos, sin = (arrays.copied(turn(angles), "fp32") for turn in (np.cos, np.sin))
    parts = (
        (np.s_[..., ::2], np.s_[..., 1::2])
        if interleaved
        else (np.s_[..., :half], np.s_[..., half:])
    )
    turned = (x[parts[0]] + 1j * x[parts[1]]) * np.exp(1j * angles)
    expected: Array = np.empty(shape)
    expected[parts[0]], expected[parts[1]] = turned.real, turned.imag
    operands = (x, cos, sin, interleaved)
    problem = Problem("rope", operands, arrays.empty(shape), sample(expected), x.size, 1e-5)
    return [*problems.race(problem, "numpy"), problems.memcpy(problem)]


def _gated(name: str, shape: tuple[int, int]) -> list[Entry]:
    gate, up = uniform(shape), uniform(shape, seed=1, bound=1)
    activation = {"swiglu": formulas.silu, "geglu": formulas.gelu}[name]
    expected = activation(sample(gate).astype(np.float64)) * sample(up)
    problem = Problem("gated", (name, gate, up), arrays.empty(shape), expected, gate.size, 1e-5)
    return [*problems.race(problem, "torch", "ggml"), problems.memcpy(problem)]


def rows() -> Iterator[Row]:
    for tokens in (512, 2048):
        name = f"attention/causal-fp32/12x{tokens}x64"
        yield Row(name, partial(_prompt, tokens), [Target(1.7)], "GFLOP/s")
    for kind in ("fp16", "bf16"):
        targets = [Target(3, "ggml"), Target(1, "torch")]
        yield Row(
            f"attention/one-query-{kind}/8x4096x128", partial(_one_query, kind), targets, "GFLOP/s"
        )
    for pairing, heads in product(
        ("halves", "interleaved"), ((512, 9, 64), (512, 32, 128), (1, 32, 128))
    ):
        build = partial(_rope, pairing == "interleaved", heads)
        yield Row(f"rope/{pairing}/{'x'.join(map(str, heads))}", build, [Target(5, "NumPy")])
    for name, shape in product(("swiglu", "geglu"), ((1, 14_336), (512, 1536), (512, 14_336))):
        targets = [Target(1.2, "ggml")] if name == "swiglu" else []
        yield Row(f"gated/{name}/{shape[0]}x{shape[1]}", partial(_gated, name, shape), targets)


SECTIONS = (
    Section(
        "attention",
        "Attention",
        "The size is key heads × keys × head size, and only visible keys count as work. The causal "
        "rows have as many queries as keys; the others have one query for each of 32 heads. "
        "Queries are float32, and every side allocates. ggml runs its flash attention, on a "
        "float32 or an fp16 cache in the causal rows. On a 16-bit cache, torch computes in the "
        "cache's type, with the grouped heads folded into the queries, by its fused attention or "
        "by two products. gg's arithmetic is always float32.",
    ),
    Section(
        "rope",
        "Rotary embeddings",
        "The size is tokens × heads × head size. NumPy turns interleaved pairs as one complex "
        "product, with a table made off the clock. That is one pass, and five times its speed "
        "would outrun memcpy in the two larger sizes.",
    ),
    Section("gated", "Gated activations", "ggml's `geglu` looks its GELU up in fp16."),
)
