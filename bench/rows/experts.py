"""`expert_linear`, on the shape of Qwen3-30B-A3B's experts."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np

import gg
import gg.cpu
from bench import peers
from bench.harness import arrays
from bench.harness.arrays import Array
from bench.harness.contest import Call, Entry, Problem, Row, Section, Target
from bench.rows._threads import CYCLED_BYTES, entry, on_each_count, plain_read

_EXPERTS, _TOP, _N, _K = 128, 8, 768, 2048
_DISTINCT_ROWS = 61
_TOLERANCE = 0.05


def _problem(kind: str, tokens: int) -> Problem:
    """Its operands are x, some stacks and some ids. A call takes each stack with each ids."""
    rng = np.random.default_rng(0)
    few = gg.cpu.quantize(rng.normal(0, _K**-0.5, (_DISTINCT_ROWS, _K)).astype(np.float32), kind)
    rows = np.arange(_EXPERTS * _N).reshape(_EXPERTS, _N) % _DISTINCT_ROWS
    stacks = [few[rows]]
    if tokens == 1:
        choices = list(rng.permutation(_EXPERTS).reshape(-1, 1, _TOP))
        stacks += [few[rows] for _ in range(CYCLED_BYTES // stacks[0].nbytes - 1)]
    else:
        choices = [rng.random((tokens, _EXPERTS)).argsort()[:, :_TOP]]
    x = arrays.uniform((tokens, 1, _K), seed=1, bound=1)
    checked = np.r_[0:_N:97, _N - 1]
    products = x.astype(np.float64) @ gg.cpu.cast(few, "float64").T
    expected = np.take_along_axis(products, rows[choices[-1]][..., checked], axis=-1)
    return Problem(
        "expert_linear",
        (x, stacks, [ids.astype(np.int32, order="C") for ids in choices]),
        arrays.empty((tokens, _TOP, _N)),
        expected,
        2 * tokens * _TOP * _N * _K * len(stacks) * len(choices),
        _TOLERANCE,
        lambda y: y[..., checked],
    )


def _gg(
    threads: int, x: Array, stacks: Sequence[gg.Quantized], choices: Sequence[Array], out: Array
) -> list[Call]:
    turns = list(product([gg.cpu.pack(each, compute="int8") for each in stacks], choices))
    names = {"expert_linear": gg.cpu.expert_linear, "x": x, "turns": turns, "out": out}
    return [Call("for w, ids in turns: expert_linear(x, w, ids, out=out)", names)]


def _ggml(threads: int, *operands: object) -> list[Call]:
    return list(peers.load("ggml").mul_mat_id(*operands, threads=threads))


def _entries(kind: str, tokens: int, threads: int) -> list[Entry]:
    problem = _problem(kind, tokens)
    entries = [entry("gg", problem, _gg, threads), entry("ggml", problem, _ggml, threads)]
    if tokens == 1:
        size = sum(each.nbytes for each in problem.operands[1])
        entries.append(plain_read(size, problem.work, threads))
    return entries


def rows() -> Iterator[Row]:
    for tokens, kind in product((512, 32, 1), ("Q4_K", "MXFP4")):
        targets = {
            512: [Target(1.5, "ggml")],
            1: [Target(1.1, "ggml", otherwise=Target(0.9, "read"))],
        }.get(tokens, [])
        entries = partial(_entries, kind, tokens)
        yield from on_each_count(
            f"experts/{kind}", f"{tokens}x{_N}x{_K}", entries, targets, "GOP/s"
        )


SECTIONS = (
    Section(
        "experts",
        "Mixtures of experts",
        "The size is tokens × n × k, and each token chooses 8 of 128 experts at random. gg's "
        "weight is packed for int8. ggml runs `mul_mat_id` on the faster of its plain and repacked "
        "layouts. One token meets two such stacks in turn, 8 experts at a time, so its weights "
        "come from memory, and “read” is a plain loop over as many bytes.",
    ),
)
