"""attention, rope and the gated activations, on the shapes of GPT-2, SmolLM2 and Llama 3 8B."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

import gg
import gg.cpu
from bench import peers
from bench.harness import arrays, problems
from bench.harness.arrays import Array, sample, uniform
from bench.harness.contest import Call, Entry, Problem, Row, Section, Target
from bench.rows._threads import CYCLED_BYTES, entry, on_each_count, plain_read
from gg import _formulas as formulas

# For the peers, which round queries and weights to the cache's type.
_NARROW_TOLERANCE = 2e-2
_NO_WINDOW, _IN_FP16 = "without a window", "our fp16 cache"


Cache = Array | gg.Quantized


def _some_results(q: Array, k: Cache, v: Cache, window: int | None = None) -> tuple[Array, Array]:
    """The positions of some queries, and their causal attention in float64."""
    (heads, queries, size), (kv_heads, keys, _) = q.shape, k.shape
    checked = np.unique(np.r_[0:queries:61, queries - 1])
    wide_q = q[:, checked].astype(np.float64).reshape(kv_heads, -1, size)
    scores = (wide_q @ gg.cpu.cast(k, "float64").swapaxes(1, 2)).reshape(heads, -1, keys)
    age = checked[:, None] + keys - queries - np.arange(keys)
    scores[:, (age < 0) | (age >= (window or keys))] = -np.inf
    weights = formulas.softmax(scores / size**0.5).reshape(kv_heads, -1, keys)
    return checked, (weights @ gg.cpu.cast(v, "float64")).reshape(heads, -1, size)


def _attention_problem(
    heads: int, kv_shape: tuple[int, int, int], queries: int, kind: str
) -> Problem:
    """Causal, with float32 queries."""
    _, keys, size = kv_shape
    q = uniform((heads, queries, size), bound=3)
    k, v = (uniform(kv_shape, kind, seed, bound=3) for seed in (1, 2))
    checked, expected = _some_results(q, k, v)
    work = 4 * heads * size * queries * (keys - (queries - 1) / 2)
    return Problem("attention", (q, k, v), None, expected, work, 1e-5, lambda y: y[:, checked])


def _problem_in_turn(
    q_shape: tuple[int, int, int],
    kv_shape: tuple[int, int, int],
    kind: str,
    window: int | None = None,
) -> Problem:
    """Its operands are q, a list of caches and the window. One query's caches empty the CPU's."""
    heads, queries, size = q_shape
    q = uniform(q_shape, bound=3)
    k, v = (uniform(kv_shape, "fp16", seed, bound=3) for seed in (1, 2))
    cache: list[Cache] = [k, v] if kind == "fp16" else [gg.cpu.quantize(x, kind) for x in (k, v)]
    count = -(-CYCLED_BYTES // (2 * cache[0].nbytes)) if queries == 1 else 1
    caches = [copy.deepcopy(cache) for _ in range(count)]
    checked, expected = _some_results(q, cache[0], cache[1], window)
    out = arrays.empty((queries, heads, size))
    operands, work = (q, caches, window), queries * count
    return Problem(
        "attention", operands, out, expected.swapaxes(0, 1), work, 1e-5, lambda y: y[checked]
    )


def _gg(
    threads: int, q: Array, caches: Sequence[Sequence[Cache]], window: int | None, out: Array
) -> list[Call]:
    names = {"attention": gg.cpu.attention, "q": q, "caches": caches, "out": out.swapaxes(0, 1)}
    return [Call(f"for k, v in caches: attention(q, k, v, causal=True, {window=}, out=out)", names)]


def _ggml(threads: int, *operands: object) -> list[Call]:
    return list(peers.load("ggml").attention_in_turn(*operands, threads=threads))


def _window(threads: int) -> list[Entry]:
    narrow, whole = (
        _problem_in_turn((2, 8192, 128), (1, 8192, 128), "fp16", window) for window in (512, None)
    )
    return [
        entry("gg", narrow, _gg, threads),
        entry("gg", whole, _gg, threads, _NO_WINDOW),
        entry("ggml", narrow, _ggml, threads),
    ]


def _blocks(kind: str, heads: int, threads: int) -> list[Entry]:
    blocks, floats = (
        _problem_in_turn((heads, 1, 128), (8, 16_384, 128), k) for k in (kind, "fp16")
    )
    size = sum(each.nbytes for cache in blocks.operands[1] for each in cache)
    return [
        entry("gg", blocks, _gg, threads),
        entry("gg", floats, _gg, threads, _IN_FP16),
        entry("ggml", blocks, _ggml, threads),
        plain_read(size, blocks.work, threads),
    ]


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
    targets = [Target(5, _NO_WINDOW)]
    yield from on_each_count("window/512-keys", "2x8192x128", _window, targets, "ktokens/s")
    for kind, count in (("Q8_0", 32), ("Q8_0", 16), ("Q4_0", 32)):
        targets = [Target(1.3, _IN_FP16), Target(2, "ggml")] if kind == "Q8_0" else []
        name, entries = f"block-cache/{kind}-for-{count}-heads", partial(_blocks, kind, count)
        yield from on_each_count(name, "8x16384x128", entries, targets, "tokens/s")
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
        "window",
        "A sliding window",
        "The size is heads × tokens × head size, on one key head in fp16. ggml's flash attention "
        "gets the window as a mask, made off the clock.",
    ),
    Section(
        "block-cache",
        "One query on a cache in blocks",
        "The size is key heads × keys × head size. A call meets 256 MiB of caches in turn, so they "
        "come from memory, and “read” is a plain loop over as many bytes. ggml rounds the query to "
        "8 bits, and gg multiplies it in float32. For 32 heads, those multiplications and not "
        "memory set the pace of every kind of cache.",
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
