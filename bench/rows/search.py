"""`search` for the best 10 among rows of 384 values, on one thread, and `top_k`."""

import functools
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

import gg.cpu
from bench import peers
from bench.harness import arrays
from bench.harness.arrays import Array
from bench.harness.contest import Call, Entry, Problem, Row, Section, Target
from bench.models import embeddings
from bench.peers import limits, search_peers
from bench.report import tables

_K = 10
_MILLION = 1_000_000
_MINILM = 0  # in place of a number of random rows
_PACKED = {"int8": "Q8_0", "bf16": "bf16"}
# Recall is published, so this has only to catch a search that is broken.
_MOST_MISSED = 0.3


@functools.cache
def _source(rows: int) -> embeddings.Embeddings:
    return embeddings.minilm() if rows == _MINILM else embeddings.random(rows)


@functools.cache
def _best(rows: int) -> Array:
    return _source(rows).best(embeddings.QUERIES, _K)


@functools.lru_cache(maxsize=3)
def _table(kind: str, rows: int) -> Any:
    compute: Any = kind.removeprefix("packed-")
    if compute == kind:
        return _source(rows).mapped(kind)
    return gg.cpu.pack(_table(_PACKED[compute], rows), compute=compute)


@functools.cache
def _ones() -> Array:
    """Kept, since the loop that reads them holds only their address."""
    return np.ones(_MILLION * embeddings.WIDTH // 2, np.int32)


def _missed(ids: Array, best: Array) -> float:
    return float(1 - (ids[:, :, None] == best[:, None, :]).any(axis=2).mean())


def _problem(count: int, rows: int) -> Problem:
    source = _source(rows)
    operands, work = (source.queries[:count], rows), count * source.rows
    best = _best(rows)[:count]
    return Problem("search", operands, None, best, work, _MOST_MISSED, arrays.whole, error=_missed)


def _gg(kind: str, metric: str, queries: Array, rows: int, out: None) -> list[Call]:
    table = _table(kind, rows)
    names = {"search": gg.cpu.search, "queries": queries, "table": table}
    code = f"search(queries, table, {_K}, metric={metric!r})"
    return [Call(code, names, read=lambda result: result[1], figures={"MB": table.nbytes / 1e6})]


def _ours(problem: Problem, kind: str, metric: str = "dot", name: str = "gg") -> Entry:
    role: Any = "ours" if name == "gg" else "reference"
    return Entry(name, "gg", problem, role, spell=partial(_gg, kind, metric))


def _peer(problem: Problem, library: str, kind: str) -> Entry:
    def spell(queries: Array, rows: int, out: None) -> list[Call]:
        search = search_peers.faiss_index if library == "faiss" else search_peers.torch_blocks
        return search(kind, queries, _source(rows).blocks, _K)

    return Entry(f"{library} {kind.replace('_', ' ')}", library, problem, spell=spell)


def _read(problem: Problem, kind: str) -> Entry:
    return limits.read(_ones()[: _table(kind, _MILLION).nbytes // 64 * 16], problem.work)


def _fp16(count: int) -> list[Entry]:
    problem = _problem(count, _MILLION)
    kinds = ("flat", "fp16", "bf16") if count == 1 else ("flat",)
    rivals = [_peer(problem, "faiss", kind) for kind in kinds]
    return [_ours(problem, "fp16"), *rivals, *([_read(problem, "fp16")] if count == 1 else [])]


def _beside_fp16(kind: str, count: int, rows: int = _MILLION) -> list[Entry]:
    problem = _problem(count, rows)
    return [_ours(problem, kind), *[_ours(problem, "fp16", name="fp16")] * (kind != "fp16")]


def _int8(count: int) -> list[Entry]:
    problem = _problem(count, _MILLION)
    entries = [_ours(problem, "packed-int8"), _peer(problem, "torch", "int8")]
    if count == 1:
        entries += [_peer(problem, "faiss", kind) for kind in ("8bit", "8bit_direct_signed")]
        entries.append(_read(problem, "packed-int8"))
    return entries


def _bf16(count: int) -> list[Entry]:
    problem = _problem(count, _MILLION)
    return [_ours(problem, "packed-bf16"), _peer(problem, "torch", "bf16")]


def _metric(kind: str, metric: str, count: int) -> list[Entry]:
    """Among unit vectors, every metric has the same best rows."""
    problem = _problem(count, _MILLION)
    return [_ours(problem, kind, metric), _ours(problem, kind, name="dot")]


def _length(count: int) -> list[Entry]:
    tenth = _ours(_problem(count, _MILLION // 10), "fp16", name="a tenth of the rows")
    return [_ours(_problem(count, _MILLION), "fp16"), tenth]


def _partition(x: Array, k: int) -> Array:
    places = np.argpartition(x, -k)[-k:]
    return places[np.argsort(-x[places])]


def _top_k(kind: str, k: int, n: int, rising: bool = False) -> list[Entry]:
    """Each call meets other values, or the CPU would learn its branches."""
    logits = np.random.default_rng(0).normal(0, 3, (16, n))
    x = arrays.copied(np.sort(logits) if rising else logits, kind)
    best = np.sort(x.astype(np.float32))[:, : -k - 1 : -1]

    def pick(ids: Array) -> Array:
        return np.take_along_axis(x, ids, 1).astype(np.float32)

    def spell(code: str, rows: Callable[[], Any], out: None) -> list[Call]:
        names = {"top_k": gg.cpu.top_k, "partition": _partition, "rows": list(rows()), "k": k}
        return [Call(f"[{code} for x in rows]", names, read=np.array)]

    def tensor() -> Any:
        return peers.load("torch").torch.from_dlpack(gg.to_dlpack(x))

    problem = Problem("top_k", (), None, best, x.size, pick=pick)
    ours = Entry("gg", "gg", problem, "ours", spell=partial(spell, "top_k(x, k)[1]", x.view))
    return [
        ours,
        Entry("NumPy", "numpy", problem, spell=partial(spell, "partition(x, k)", x.view)),
        Entry("torch", "torch", problem, spell=partial(spell, "x.topk(k)[1]", tensor)),
    ]


def rows() -> Iterator[Row]:
    def row(name: str, count: int, build: Callable[[int], list[Entry]], *targets: Target) -> Row:
        return Row(f"{name}/{count}", partial(build, count), targets, "Mpairs/s")

    counts = (1, 64, 256)
    for count in counts:
        yield row("search/fp16", count, _fp16, Target(1.8 if count == 1 else 1.3))
    yield row("search-length/fp16", 64, _length, Target(0.9, "a tenth of the rows"))
    for count in counts:
        target = Target(1.5 if count == 1 else 0.9, "fp16")
        yield row("search-storage/Q8_0", count, partial(_beside_fp16, "Q8_0"), target)
    for kind, metric, count in product(("fp16", "Q8_0"), ("cosine", "l2"), (1, 64)):
        build = partial(_metric, kind, metric)
        yield row(f"search-metric/{kind}-{metric}", count, build, Target(0.667, "dot"))
    for count in counts:
        target = Target(1.2, otherwise=Target(0.9, "read")) if count == 1 else Target(1.3)
        yield row("search-packed/int8", count, _int8, target)
    yield row("search-packed/bf16", 64, _bf16)
    for kind in ("Q4_0", "e4m3"):
        yield row(f"search-storage/{kind}", 1, partial(_beside_fp16, kind))
    for kind, count in product(("fp16", "Q8_0", "packed-int8", "Q4_0", "e4m3"), (1, 256)):
        yield row(f"search-minilm/{kind}", count, partial(_beside_fp16, kind, rows=_MINILM))
    for kind in ("fp32", "bf16"):
        yield Row(f"top-k/{kind}/40-of-128000", partial(_top_k, kind, 40, 128_000), [Target(3)])
    yield Row("top-k/fp32/5000-of-128000", partial(_top_k, "fp32", 5000, 128_000))
    yield Row("top-k/fp32-rising/40-of-128000", partial(_top_k, "fp32", 40, 128_000, True))


_WITH_ERRORS = partial(tables.comparison, errors=True)
SECTIONS = (
    Section(
        "search",
        "A million rows of fp16, mapped",
        "The size is the number of queries, and a pair is a query and a row. Rows and queries are "
        "random unit vectors. The error is the share of the float32 table's best 10 that a search "
        "misses, so 1 − recall. faiss is told its CPU's OpenBLAS kernels, and to use BLAS for "
        "batches. Its scalar quantisers take queries one by one, so they run only for one. "
        "“read” is a plain loop over as many bytes as gg's table has, in memory that isn't mapped.",
        _WITH_ERRORS,
    ),
    Section(
        "search-storage",
        "Other mapped tables",
        "fp8 holds the vectors times 256.",
        _WITH_ERRORS,
    ),
    Section(
        "search-packed",
        "Packed tables",
        "“int8” packs the Q8_0 table. torch multiplies blocks of 8,192 rows, with `_int_mm` for "
        "int8, and takes `topk` of each. It and faiss's direct index have one scale for the table, "
        "and are given queries that are rounded already.",
        _WITH_ERRORS,
    ),
    Section("search-metric", "The other metrics"),
    Section("search-length", "A million rows and a tenth of them", "A ratio of 1 is linear time."),
    Section(
        "search-minilm",
        "Real embeddings",
        "all-MiniLM-L6-v2's vectors for 10,000 sentences from the docstrings of Python's library. "
        "The queries are 256 other sentences. These tables fit the last cache.",
        _WITH_ERRORS,
    ),
    Section(
        "top-k",
        "`top_k`",
        "One row of normal values for each call. NumPy runs `argpartition`, and sorts what it "
        "finds. “rising” rows are sorted worst first, so that every value is the best so far.",
    ),
)
