"""GPT-2's real embedding table: mapped from its own file, and quantised by ggml."""

import os
from pathlib import Path

import numpy as np

import gg
import gg.checkpoint
from bench.harness.arrays import Array
from bench.harness.contest import Unavailable

REPOSITORY = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gg-bench")


def model_file(repository: str = REPOSITORY) -> Path:
    """From the Hugging Face cache. A benchmark doesn't start a 550 MB download unasked."""
    advice = f"run `hf download {repository} model.safetensors config.json tokenizer.json`"
    try:
        from huggingface_hub import try_to_load_from_cache
    except ModuleNotFoundError:
        raise Unavailable(f'no {repository}: pip install ".[bench]", then {advice}') from None
    path = try_to_load_from_cache(repository, "model.safetensors")
    if not isinstance(path, str):
        raise Unavailable(f"no {repository}: {advice}")
    return Path(path)


def embedding() -> Array:
    """50,257 × 768 in float32, at an odd byte offset of the file."""
    with gg.checkpoint.open(model_file()) as tensors:
        return np.asarray(tensors["wte.weight"])


def quantized_embedding(block_format: str) -> gg.Quantized:
    """Mapped from a file that is kept, since ggml takes seconds over the K formats."""
    path = CACHE / f"gpt2-embedding-{block_format}.npy"
    if not path.exists():
        from bench.peers.ggml_api import quantize

        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial.npy")
        np.save(partial, quantize(embedding(), block_format).data)
        os.replace(partial, path)
    return gg.Quantized(np.load(path, mmap_mode="r"), block_format)
