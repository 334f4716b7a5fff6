"""The GGUF files that both sides run: SmolLM2, and larger models' shapes with random weights."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import gg.checkpoint
import gg.cpu
from bench.arrays import Array
from bench.contest import Unavailable
from bench.real_weights import CACHE
from examples.llama import FILES, REPOSITORY

LAYERS_OF_8B = 32
_BLOCK = 256
_DISTINCT_BLOCKS = 16_381  # a prime, so that rows seldom repeat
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
QWEN3_4B = Widths(
    2560, 9728, 32_000
)  # with fewer tokens, or the output would outweigh a few layers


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


@functools.cache
def _blocks(widths: Widths, storage: str) -> Array:
    """A row for each block of the largest matrix. Repeating a few saves quantising 8 billion."""
    shape = (_DISTINCT_BLOCKS, _BLOCK)
    values = np.random.default_rng(0).normal(0, widths.model**-0.5, shape).astype(np.float16)
    some = values if storage == "F16" else gg.cpu.quantize(values, storage).data
    return np.resize(some, (widths.vocabulary * widths.model // _BLOCK, some.shape[1]))


def _matrix(
    widths: Widths, storage: str, rows: int, columns: int, first_block: int = 0
) -> Array | gg.Quantized:
    data = _blocks(widths, storage)[first_block:][: rows * columns // _BLOCK].reshape(rows, -1)
    return data if storage == "F16" else gg.Quantized(data, storage)


def _random_tensors(widths: Widths, dtype: str, layers: int) -> dict[str, Any]:
    """Q4_K_M has Q6_K where llama-quantize puts it: the output, and half the layers' v and down."""
    usual, finer = ("F16", "F16") if dtype == "F16" else ("Q4_K", "Q6_K")
    ones = np.ones(widths.model, np.float32)
    tensors = {
        "token_embd": _matrix(widths, usual, widths.vocabulary, widths.model),
        "output": _matrix(widths, finer, widths.vocabulary, widths.model),
        "output_norm": ones,
    }
    for layer in range(layers):
        tensors |= {f"blk.{layer}.attn_norm": ones, f"blk.{layer}.ffn_norm": ones}
        is_finer = not layers // 8 <= layer < 7 * layers // 8 or (layer - layers // 8) % 3 == 2
        for name, shape in widths.matrices().items():
            storage = finer if is_finer and name in ("attn_v", "ffn_down") else usual
            tensors[f"blk.{layer}.{name}"] = _matrix(widths, storage, *shape, len(tensors))
    return {f"{name}.weight": tensor for name, tensor in tensors.items()}


def random_llama(widths: Widths, dtype: str, layers: int, folder: Path) -> Path:
    """It has no vocabulary. Llama 3 8B takes 15 GiB in F16, and 4.6 in Q4_K_M."""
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
    metadata |= {f"llama.{key}": value for key, value in settings.items()}
    path = folder / f"random-{dtype}.gguf"
    gg.checkpoint.save(path, _random_tensors(widths, dtype, layers), metadata)
    return path
