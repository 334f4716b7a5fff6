"""faiss's and torch's exact searches by dot product. Each takes its table in blocks of float32."""

import os
from collections.abc import Callable, Iterable
from typing import Any
from unittest import mock

import numpy as np

import gg.cpu
from bench import peers
from bench.harness.arrays import Array
from bench.harness.contest import Call

Blocks = Callable[[], Iterable[Array]]

_TORCH_BLOCK = 8192


def _faiss() -> Any:
    # Its own OpenBLAS takes a CPU that it doesn't know for a very old one.
    core = {"avx512": "SkylakeX", "avx2": "Haswell"}.get(gg.cpu.isa())
    with mock.patch.dict(os.environ, {"OPENBLAS_CORETYPE": core} if core else {}):
        import faiss
    library: Any = faiss
    library.omp_set_num_threads(1)
    library.cvar.distance_compute_blas_threshold = 1000
    return library


def _ids(result: Any) -> Array:
    return np.asarray(result[1])


def _to_int8(values: Array, largest: Any) -> Array:
    return np.asarray(np.rint(values * (127 / largest)), np.int8)


def _largest(blocks: Blocks) -> float:
    return max(float(max(block.max(), -block.min())) for block in blocks())


def _queries_in_int8(queries: Array) -> Array:
    return _to_int8(queries, np.abs(queries).max(axis=1, keepdims=True))


def faiss_index(kind: str, queries: Array, blocks: Blocks, k: int) -> list[Call]:
    """`kind` is "flat", or the name of a scalar quantiser."""
    faiss, d = _faiss(), queries.shape[1]
    if kind == "flat":
        index = faiss.IndexFlatIP(d)
    else:
        quantiser = getattr(faiss.ScalarQuantizer, f"QT_{kind}")
        index = faiss.IndexScalarQuantizer(d, quantiser, faiss.METRIC_INNER_PRODUCT)
    # Room for all of it at once, or growing would hold it twice.
    index.codes.resize(sum(map(len, blocks())) * index.code_size)
    index.codes.resize(0)
    takes_integers = kind == "8bit_direct_signed"
    largest = _largest(blocks) if takes_integers else 0
    for block in blocks():
        values = _to_int8(block, largest).astype(np.float32) if takes_integers else block
        if not index.is_trained:
            index.train(values)
        index.add(values)
    if takes_integers:
        queries = _queries_in_int8(queries).astype(np.float32)
    names = {f"index_{kind}": index, "queries": queries, "k": k}
    return [Call(f"index_{kind}.search(queries, k)", names, read=_ids)]


def torch_blocks(kind: str, queries: Array, blocks: Blocks, k: int) -> list[Call]:
    """`kind` is "bf16", or "int8" with one scale for the table and one for each query."""
    torch = peers.load("torch").torch

    if kind == "int8":
        largest = _largest(blocks)
        table = torch.cat([torch.from_numpy(_to_int8(block, largest)) for block in blocks()])
        x, multiply = torch.from_numpy(_queries_in_int8(queries)), torch._int_mm
    else:
        table = torch.cat([torch.from_numpy(block).bfloat16() for block in blocks()])
        x, multiply = torch.from_numpy(queries).bfloat16(), torch.mm
    parts = [part.T for part in table.split(_TORCH_BLOCK)]
    firsts = torch.arange(len(parts)).repeat_interleave(k) * _TORCH_BLOCK

    def topk_of_blocks() -> tuple[Any, Any]:
        best = [multiply(x, part).topk(k, sorted=False) for part in parts]
        scores, places = torch.cat([each.values for each in best], 1).topk(k)
        return scores, (torch.cat([each.indices for each in best], 1) + firsts).gather(1, places)

    return [Call("topk_of_blocks()", {"topk_of_blocks": topk_of_blocks}, read=_ids)]
