"""get_rows on 16-bit and quantised tables, and everything on GPT-2's real embedding."""

from collections.abc import Iterator
from functools import partial

from bench.harness import problems
from bench.harness.arrays import copied, uniform
from bench.harness.contest import Entry, Problem, Row, Section, Target
from bench.models import real_weights

_TABLE_SHAPE = (50_257, 768)
_QUANTIZED_TARGETS = {"Q8_0": 1.0, "Q4_0": 1.3, "Q4_K": 1.3, "Q6_K": 1.3}


def sixteen_bit(kind: str, count: int, allocating: bool = True) -> Problem:
    return problems.get_rows(uniform(_TABLE_SHAPE, kind), count, allocating)


def _beside_peers(kind: str, count: int) -> list[Entry]:
    return problems.race(sixteen_bit(kind, count), "numpy", "torch", "ggml", "numkong")


def _quantized(block_format: str, count: int) -> list[Entry]:
    table = real_weights.quantized_embedding(block_format)
    return problems.race(problems.get_rows(table, count, allocating=False), "ggml")


def _real_cast(source: str, target: str) -> list[Entry]:
    table = real_weights.embedding()
    x = table if source == "fp32" else copied(table, source)
    return problems.race(problems.cast(x, target, check_all=True), "numpy")


def _real_rows(kind: str) -> list[Entry]:
    table = real_weights.embedding()
    table = table if kind == "fp32" else copied(table, kind)
    return problems.race(problems.get_rows(table, 512, allocating=True), "numpy")


def _real_gelu() -> list[Entry]:
    problem = problems.activation("gelu", real_weights.embedding(), check_all=True)
    return problems.race(problem, "numpy")


def rows() -> Iterator[Row]:
    for kind in ("fp16", "bf16"):
        for count in (1, 512, 8192):
            build = partial(_beside_peers, kind, count)
            yield Row(f"get_rows/{kind}/{count}-ids", build, [Target(1.3)])
    for block_format, least in _QUANTIZED_TARGETS.items():
        for count in (512, 8192):
            build = partial(_quantized, block_format, count)
            yield Row(f"quantized/{block_format}/{count}-ids", build, [Target(least, "ggml")])

    for kind in ("fp16", "bf16"):
        yield Row(f"real/fp32-to-{kind}/50257x768", partial(_real_cast, "fp32", kind))
        yield Row(f"real/{kind}-to-fp32/50257x768", partial(_real_cast, kind, "fp32"))
    for kind in ("fp32", "fp16", "bf16"):
        yield Row(f"real/get_rows-{kind}/512-ids", partial(_real_rows, kind))
    yield Row("real/gelu/50257x768", _real_gelu)


SECTIONS = (
    Section(
        "get_rows",
        "Looking up rows",
        "Random rows of a 50,257 × 768 table, to a new float32 array. Each call takes the same "
        "ids, so the rows of the smaller cases come from the cache. NumKong has no look-up, and "
        "converts what NumPy gathers.",
    ),
    Section(
        "quantized",
        "Quantised tables",
        "GPT-2's embedding, quantised by ggml and mapped from a file, with `out=`.",
    ),
    Section(
        "real",
        "Real weights",
        "GPT-2's `wte.weight`, mapped straight from its safetensors file, where it lies at an odd"
        " byte offset. The 16-bit tables are copies of it in memory. Every element of every "
        "result is checked.",
    ),
)
