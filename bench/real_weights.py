"""GPT-2's real embedding table: mapped from its own file, and quantised by llama.cpp."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import gg
import gg.checkpoint
from bench.arrays import Array
from bench.contest import Unavailable
from bench.gpt2 import CACHE, REPOSITORY


def model_file() -> Path:
    """From the Hugging Face cache. A benchmark doesn't start a 550 MB download unasked."""
    advice = f"run `hf download {REPOSITORY} model.safetensors config.json tokenizer.json`"
    try:
        from huggingface_hub import try_to_load_from_cache
    except ModuleNotFoundError:
        raise Unavailable(f'no GPT-2: pip install ".[bench]", then {advice}') from None
    path = try_to_load_from_cache(REPOSITORY, "model.safetensors")
    if not isinstance(path, str):
        raise Unavailable(f"no GPT-2: {advice}")
    return Path(path)


def embedding() -> Array:
    """50,257 × 768 in float32, at an odd byte offset of the file."""
    with gg.checkpoint.open(model_file()) as tensors:
        return np.asarray(tensors["wte.weight"])


def _write_gguf(path: Path) -> None:
    """The embedding, with the least that llama-quantize accepts as a model."""
    import gguf

    table = np.array(embedding())
    writer = gguf.GGUFWriter(path, "gpt2")
    writer.add_context_length(1024)
    writer.add_embedding_length(table.shape[1])
    writer.add_feed_forward_length(4 * table.shape[1])
    writer.add_block_count(12)
    writer.add_head_count(12)
    writer.add_layer_norm_eps(1e-5)
    writer.add_tensor("token_embd.weight", table)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _quantize(block_format: str, destination: Path) -> None:
    tool = shutil.which("llama-quantize")
    if tool is None:
        raise Unavailable("llama-quantize is not on PATH; conda-forge has it in llama.cpp")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        source, result = Path(folder, "f32.gguf"), Path(folder, "result.gguf")
        _write_gguf(source)
        command = [tool, "--pure", "--token-embedding-type", block_format, source, result]
        done = subprocess.run([*map(str, command), block_format], capture_output=True, text=True)
        if done.returncode:
            raise Unavailable(f"llama-quantize failed: {' '.join(done.stderr.splitlines()[-2:])}")
        os.replace(result, destination)


def quantized_embedding(block_format: str) -> gg.Quantized:
    path = CACHE / f"gpt2-embedding-{block_format}.gguf"
    if not path.exists():
        _quantize(block_format, path)
    with gg.checkpoint.open(path) as tensors:
        table = tensors["token_embd.weight"]
    assert isinstance(table, gg.Quantized)
    assert table.format == block_format
    return table
