"""Tables to search: random ones of any length, and MiniLM's embeddings of real sentences."""

import ast
import functools
import re
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gg
import gg.cpu
from bench.harness import arrays
from bench.harness.arrays import Array

WIDTH = 384
QUERIES = 256
SENTENCES = 10_000
_BLOCK_ROWS = 12_500
# Unit vectors would sink among fp8's subnormals. One scale for all rows changes no order.
_FP8_SCALE = 256


def _unit_vectors(count: int, seed: int) -> Array:
    values = np.random.default_rng(seed).standard_normal((count, WIDTH), np.float32)
    return np.asarray(values / np.linalg.norm(values, axis=1, keepdims=True))


class Embeddings(NamedTuple):
    """A table of `rows` rows. Each block is the first with its columns turned, to save drawing."""

    queries: Array
    first_block: Array
    rows: int

    def blocks(self) -> Iterator[Array]:
        for turn in range(self.rows // len(self.first_block)):
            yield np.roll(self.first_block, turn, axis=1)

    def best(self, count: int, k: int) -> Array:
        """The ids for the first queries, in no order, by NumPy on the float32 table."""
        floor = np.full((count, 1), -np.inf, np.float32)
        found = []
        for index, block in enumerate(self.blocks()):
            scores = self.queries[:count] @ block.T
            if index == 0:
                floor = np.partition(scores, -k)[:, -k, None]
            places = np.flatnonzero(scores >= floor)
            query, row = np.divmod(places, len(block))
            found.append((query, scores.flat[places], row + index * len(block)))
        query, scores, ids = map(np.concatenate, zip(*found, strict=True))
        return np.array([ids[query == q][scores[query == q].argsort()[-k:]] for q in range(count)])

    def mapped(self, kind: str) -> Array | gg.Quantized:
        """The table in a float type or a block format, in a memory map."""
        with tempfile.TemporaryFile() as file:
            for block in self.blocks():
                if kind.startswith("Q"):
                    data = gg.cpu.quantize(block, kind).data
                else:
                    scale = _FP8_SCALE if kind == "e4m3" else 1
                    data = gg.cpu.mul(block, scale, dtype=arrays.dtype(kind))
                file.write(arrays.bits(data).data)
            file.flush()
            table = np.memmap(file, np.uint8, "r").view(data.dtype).reshape(self.rows, -1)
        return gg.Quantized(table, kind) if kind.startswith("Q") else np.asarray(table)


def random(rows: int) -> Embeddings:
    return Embeddings(_unit_vectors(QUERIES, 1), _unit_vectors(_BLOCK_ROWS, 0), rows)


def _sentences() -> Iterator[str]:
    """Those in the docstrings of Python's own library, which every machine has."""
    documented = (ast.Module, ast.ClassDef, ast.FunctionDef)
    library = Path(sysconfig.get_path("stdlib"))
    for path in [*sorted(library.glob("*.py")), *sorted(library.glob("*/*.py"))]:
        if path.parent.name in ("test", "site-packages", "encodings"):
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            text = ast.get_docstring(node) if isinstance(node, documented) else None
            yield from re.findall(r"[A-Z][^.]{20,120}\.", " ".join((text or "").split()))


def sentences(count: int) -> list[str]:
    distinct: dict[str, None] = {}
    for sentence in _sentences():
        distinct[sentence] = None
        if len(distinct) == count:
            break
    return list(distinct)


@functools.cache
def minilm() -> Embeddings:
    from examples.embed import Embedder

    vectors = np.random.default_rng(0).permutation(Embedder()(sentences(QUERIES + SENTENCES)))
    return Embeddings(vectors[:QUERIES], vectors[QUERIES:], len(vectors) - QUERIES)
