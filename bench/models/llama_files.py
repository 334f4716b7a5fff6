"""The GGUF files that both sides run: SmolLM2, and larger models' shapes with random weights."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import gg.checkpoint
import gg.cpu
from bench.harness.arrays import Array
from bench.harness.contest import Unavailable
from bench.models.real_weights import CACHE
from examples.llama import FILES, REPOSITORY

_DISTINCT_VALUES = 4_194_301  # a prime, so that rows don't repeat
_HEADS, _KEY_HEADS, _HEAD_SIZE = 32, 8, 128


class Widths(NamedTuple):
    model: int
    hidden: int
    vocabulary: int

    def matrices(self) -> dict[str, tuple[int, int]]:
        queries, keys = _HEADS * _HEAD_SIZE, _KEY_HEADS * _HEAD_SIZE
        return {
            "attn_q": (queries, self.model),
            "attn_k": (keys, self.model),
            "attn_v": (keys, self.model),
            "attn_output": (self.model, queries),
            "ffn_gate": (self.hidden, self.model),
            "ffn_up": (self.hidden, self.model),
            "ffn_down": (self.model, self.hidden),
        }


LLAMA3_8B = Widths(4096, 14_336, 128_256)
# With fewer tokens than it has, or the output matrix would outweigh a few layers.
QWEN3_4B = Widths(2560, 9728, 32_000)


def smollm2(dtype: str) -> Path:
    """Made once, from the Hugging Face cache. A benchmark starts no download unasked."""
    from huggingface_hub import try_to_load_from_cache

    path = CACHE / f"smollm2-{dtype}.gguf"
    if not path.exists():
        found = [try_to_load_from_cache(REPOSITORY, name) for name in FILES]
        if not all(isinstance(each, str) for each in found):
            raise Unavailable(f"no SmolLM2: run `hf download {REPOSITORY} {' '.join(FILES)}`")
        CACHE.mkdir(parents=True, exist_ok=True)
        gg.checkpoint.convert(Path(str(found[0])).parent, path, dtype)
    return path


def _random_tensors(widths: Widths, layers: int) -> dict[str, Array]:
    """In fp16. Every matrix is a window on the same values, which saves drawing 8 billion."""
    shapes = dict.fromkeys(("token_embd", "output"), (widths.vocabulary, widths.model))
    norms = ["output_norm"]
    for layer in range(layers):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in widths.matrices().items()}
        norms += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
    some = np.random.default_rng(0).normal(0, widths.model**-0.5, _DISTINCT_VALUES)
    values = np.resize(some.astype(np.float16), max(map(math.prod, shapes.values())) + len(shapes))
    return {f"{name}.weight": np.ones(widths.model, np.float32) for name in norms} | {
        f"{name}.weight": values[first:][: math.prod(shape)].reshape(shape)
        for first, (name, shape) in enumerate(shapes.items())
    }


def random_llama(
    widths: Widths, dtype: str, layers: int, folder: Path, vocabulary: dict[str, Any] | None = None
) -> Path:
    """Llama 3 8B takes 15 GiB in F16, and 4.6 in Q4_K_M. `vocabulary` is more metadata."""
    settings: dict[str, Any] = {
        "block_count": layers,
        "context_length": 8192,
        "vocab_size": widths.vocabulary,
        "embedding_length": widths.model,
        "feed_forward_length": widths.hidden,
        "attention.head_count": _HEADS,
        "attention.head_count_kv": _KEY_HEADS,
        "attention.key_length": _HEAD_SIZE,
        "attention.value_length": _HEAD_SIZE,
        "rope.dimension_count": _HEAD_SIZE,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 500_000.0,
    }
    metadata = {"general.architecture": "llama", "tokenizer.ggml.model": "no_vocab"}
    metadata |= {f"llama.{key}": value for key, value in settings.items()} | (vocabulary or {})
    source, path = folder / "random-F16.gguf", folder / f"random-{dtype}.gguf"
    gg.checkpoint.save(source, _random_tensors(widths, layers), metadata)
    if path != source:
        gg.checkpoint.convert(source, path, dtype)
        source.unlink()
    return path
