"""examples/llama.py beside llama.cpp, and examples/embed.py beside torch and ONNX Runtime."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

import gg.checkpoint
from bench.harness.arrays import Array
from bench.harness.contest import Call, Entry, Problem, Row, Section, Target
from bench.peers import minilm
from examples import embed

_TEXTS, _TOKENS, _CHECKED_TEXTS = 32, 128, 2


def _gg(
    weights: Mapping[str, Array], ids: Array, mask: Array, compute: str, out: None
) -> list[Call]:
    return [Call("model(ids)", {"model": embed.MiniLM(weights, compute), "ids": ids})]


def _minilm(compute: str) -> list[Entry]:
    with gg.checkpoint.open(minilm.cached_file(embed.REPOSITORY, "model.safetensors")) as file:
        weights = {name: np.asarray(tensor) for name, tensor in file.items()}
    ids = np.random.default_rng(0).integers(1000, 30_000, (_TEXTS, _TOKENS))
    mask, checked = np.ones(ids.shape, bool), slice(_CHECKED_TEXTS)
    expected = minilm.torch_encoder(weights, "float64", False)(ids[checked], mask[checked])
    problem = Problem(
        "minilm",
        (weights, ids, mask, compute),
        None,
        expected,
        ids.size,
        1e-5 if compute == "float32" else 1e-2,
        lambda vectors: vectors[checked],
    )
    entries = [
        Entry("gg", "gg", problem, "ours", spell=_gg),
        Entry("torch", "torch", problem, spell=minilm.torch_calls),
    ]
    if compute == "float32":
        entries.append(Entry("ONNX Runtime", "onnxruntime", problem, spell=minilm.onnx_calls))
    return entries


def rows() -> Iterator[Row]:
    for compute in ("float32", "bf16"):
        name = f"minilm/{compute}/{_TEXTS}x{_TOKENS}"
        yield Row(name, partial(_minilm, compute), [Target(1.1)], "tokens/s")


SECTIONS = (
    Section(
        "4b-widths",
        "The widths of a 4B model",
        "From `python -m bench llama`: 4 layers of Qwen3-4B's widths and 32,000 tokens, with "
        "random weights, in llama-quantize's mixes. The method is SmolLM2's, below. ik_llama.cpp "
        "is timed by its own `llama-bench`, with flash attention and the faster of `-rtr 0` and "
        "`-rtr 1`. That shows no logits, so its result isn't checked.",
    ),
    Section(
        "smollm2",
        "SmolLM2-135M",
        "From `python -m bench llama --model smollm2`. pp512 reads a prompt of 512 tokens at "
        "once and keeps the last logits; tg128 takes 128 tokens one at a time from an empty "
        "context. Both sides run the same file with an fp16 cache, each in its own process on the "
        "same cores. llama.cpp has flash attention and repacking on. gg packs quantised files for "
        '`"int8"`, F16 for `"float32"` and BF16 for `"bf16"`. Peak memory is resident memory over '
        "both tests, with the file's mapped pages and Python itself.",
    ),
    Section(
        "llama3-8b",
        "Llama 3 8B's shape",
        "From `python -m bench llama --model llama3-8b`, with random weights. gg reads F16 "
        'where it lies in the mapped file, and packs Q4_K_M for `"int8"`.',
    ),
    Section(
        "minilm",
        "all-MiniLM-L6-v2",
        "32 texts of 128 tokens, from ids to unit vectors, on one thread. torch runs a bare eager "
        "model with fused attention, on plain or prepacked weights; in the bf16 row its "
        "activations are bf16 too, while gg's stay float32 between products. ONNX Runtime runs the "
        "exported model, or the one from its optimiser for transformers. The bf16 target is for "
        "CPUs with AVX512-BF16.",
    ),
)
