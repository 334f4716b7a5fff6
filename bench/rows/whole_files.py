"""Quantising a whole model, from one GGUF file to another."""

import functools
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gg.checkpoint
from bench.harness.arrays import Array
from bench.harness.contest import Call, Entry, Problem, Row, Section, Target
from bench.report import tables

_HIDDEN, _INNER, _KEYS, _LAYERS, _TOKENS = 768, 2048, 256, 8, 8192
_LAYER = {
    **dict.fromkeys(("attn_q", "attn_output"), (_HIDDEN, _HIDDEN)),
    **dict.fromkeys(("attn_k", "attn_v"), (_KEYS, _HIDDEN)),
    **dict.fromkeys(("ffn_gate", "ffn_up"), (_INNER, _HIDDEN)),
    "ffn_down": (_HIDDEN, _INNER),
}
_METADATA = {
    "general.architecture": "llama",
    "llama.block_count": _LAYERS,
    "llama.context_length": 2048,
    "llama.embedding_length": _HIDDEN,
    "llama.feed_forward_length": _INNER,
    "llama.attention.head_count": 12,
    "llama.attention.head_count_kv": 4,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
}
_CHECKED = "blk.1.ffn_up.weight"  # Q4_K in this mix
_RAM_DISK = "/dev/shm"


@functools.cache
def _scratch() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(dir=_RAM_DISK if os.path.isdir(_RAM_DISK) else None)


@functools.cache
def _source() -> Path:
    pool = np.random.default_rng(0).standard_normal(_TOKENS * _HIDDEN, np.float32)
    pool = (0.02 * pool).astype(np.float16)
    tensors = {"token_embd.weight": pool.reshape(_TOKENS, _HIDDEN)}
    for layer in range(_LAYERS):
        for name, (rows, columns) in _LAYER.items():
            values = pool[layer : layer + rows * columns]
            tensors[f"blk.{layer}.{name}.weight"] = values.reshape(rows, columns)
    path = Path(_scratch().name, "f16.gguf")
    gg.checkpoint.save(path, tensors, _METADATA)
    return path


def _checked_tensor(path: Path, returned: object) -> Array:
    import gguf

    (tensor,) = (each for each in gguf.GGUFReader(path).tensors if each.name == _CHECKED)
    return np.asarray(gguf.dequantize(tensor.data, tensor.tensor_type))


def _ours(source: Path, out: None) -> list[Call]:
    result = source.with_name("ours.gguf")
    names = {"convert": gg.checkpoint.convert, "src": source, "dst": result}
    code = 'convert(src, dst, "Q4_K_M", overwrite=True)'
    return [Call(code, names, read=partial(_checked_tensor, result))]


@functools.cache
def _quiet_llama_cpp() -> tuple[Any, Any]:
    """The module, and the callback that swallows its log, which must outlive every call."""
    import llama_cpp

    silence = llama_cpp.llama_log_callback(lambda level, text, data: None)
    llama_cpp.llama_log_set(silence, None)
    return llama_cpp, silence


def _theirs(threads: int, source: Path, out: None) -> list[Call]:
    llama_cpp, result = _quiet_llama_cpp()[0], source.with_name("theirs.gguf")
    options = llama_cpp.llama_model_quantize_default_params()
    options.nthread, options.ftype = threads, llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_K_M
    names = {"llama_model_quantize": llama_cpp.llama_model_quantize, "options": options}
    names |= {"src": bytes(source), "dst": bytes(result)}
    code = "llama_model_quantize(src, dst, options)"
    return [Call(code, names, read=partial(_checked_tensor, result))]


def _relative_error(found: Array, expected: Array) -> float:
    return float(np.sqrt(np.square(found - expected).sum() / np.square(expected).sum()))


def _entries(threads: int) -> list[Entry]:
    with gg.checkpoint.open(_source()) as model:
        expected = np.asarray(model[_CHECKED]).astype(np.float64)
        values = sum(tensor.size for tensor in model.values())
    problem = Problem(
        "convert", (_source(),), None, expected, values, 0.08, np.asarray, error=_relative_error
    )
    return [
        Entry("gg", "gg", problem, "ours", threads=threads, spell=_ours),
        Entry("ggml", "ggml", problem, threads=threads, spell=partial(_theirs, threads)),
    ]


def rows() -> Iterator[Row]:
    for threads, label in ((1, "1-thread"), (2, "2-threads")):
        entries = partial(_entries, threads)
        yield Row(f"gguf-file/Q4_K_M/{label}", entries, [Target(5, "ggml")], "Melem/s")


SECTIONS = (
    Section(
        "gguf-file",
        "F16 to Q4_K_M",
        "`gg.checkpoint.convert` against `llama_model_quantize`, the function behind "
        "llama-quantize, with equal threads and without a process's start-up. The model is a Llama "
        "of 57 million normally distributed weights, in rows of 768 and 2,048, on a RAM disk. "
        "gg's time includes measuring each tensor's error for its report. The error shown is the "
        "relative RMS error of one Q4_K matrix.",
        partial(tables.comparison, errors=True),
    ),
)
