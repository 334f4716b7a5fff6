"""GGUF files with four layers of a real model's widths, random weights, and no vocabulary."""

from pathlib import Path
from typing import Any

import numpy as np

import gg
import gg.checkpoint
from bench.harness.arrays import Array
from gg.checkpoint._models.config import read_config

# With fewer tokens than they have, or the output matrix would outweigh a few layers.
_SMALL = {"num_hidden_layers": 4, "vocab_size": 32_000}
_GEMMA4 = _SMALL | {
    "model_type": "gemma4_text",
    "layer_types": [*3 * ["sliding_attention"], "full_attention"],
    **{"head_dim": 256, "global_head_dim": 512, "final_logit_softcapping": 30.0},
    **{"vocab_size_per_layer_input": 32_000, "tie_word_embeddings": True},
}
MODELS: dict[str, dict[str, Any]] = {
    "Qwen3.5-35B-A3B-widths": _SMALL
    | {
        **{"model_type": "qwen3_5_moe_text", "hidden_size": 2048, "tie_word_embeddings": False},
        **{"num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256},
        **{"linear_num_key_heads": 16, "linear_num_value_heads": 32},
        **{"num_experts": 256, "num_experts_per_tok": 8},
        **{"moe_intermediate_size": 512, "shared_expert_intermediate_size": 512},
    },
    "Gemma4-E4B-widths": _GEMMA4
    | {
        **{"hidden_size": 2560, "intermediate_size": 10_240, "hidden_size_per_layer_input": 256},
        **{"num_attention_heads": 8, "num_key_value_heads": 2, "sliding_window": 512},
    },
    "Gemma4-26B-A4B-widths": _GEMMA4
    | {
        **{"hidden_size": 2816, "intermediate_size": 2112, "hidden_size_per_layer_input": 0},
        **{"num_attention_heads": 16, "num_key_value_heads": 8, "sliding_window": 1024},
        **{"attention_k_eq_v": True, "num_global_key_value_heads": 2},
        **{"enable_moe_block": True, "num_experts": 128, "top_k_experts": 8},
        "moe_intermediate_size": 704,
    },
}
_DISTINCT_ROWS = 509


def _sample(name: str, shape: tuple[int, ...], is_gemma: bool, random: Any) -> Array:
    """A vector, or the first rows of a matrix."""
    if len(shape) == 1:
        # Gemma 4 doesn't scale its scores, and leaves that to this norm.
        value = shape[0] ** -0.5 if is_gemma and "k_norm" in name else 1.0
        return np.full(shape, -0.1 if name.endswith("ssm_a") else value, np.float32)
    spread = 1.0 if name == "token_embd.weight" and not is_gemma else shape[-1] ** -0.5
    rows = (*[1] * (len(shape) - 2), min(shape[-2], _DISTINCT_ROWS), shape[-1])
    return np.asarray(random.normal(0, spread, rows), np.float32)


def save(model: str, dtype: str, folder: Path) -> Path:
    """A few rows of each matrix are quantised, in the mix's type, and all rows drawn from those."""
    config, random = read_config(MODELS[model]), np.random.default_rng(0)
    architecture, is_gemma = config.family.architecture, model.startswith("Gemma")
    shapes = {place.gguf: place.shape for place in config.places()}
    if is_gemma:
        del shapes["output.weight"]
    metadata = {"general.architecture": architecture, "tokenizer.ggml.model": "no_vocab"}
    samples = {name: _sample(name, shape, is_gemma, random) for name, shape in shapes.items()}
    gg.checkpoint.save(folder / "rows-F32.gguf", samples, metadata | config.metadata)
    gg.checkpoint.convert(folder / "rows-F32.gguf", folder / "rows.gguf", dtype)

    def grown(rows: Any, shape: tuple[int, ...]) -> Any:
        if rows.shape == shape:
            return rows
        data = rows.data if isinstance(rows, gg.Quantized) else rows
        data = data.reshape(-1, data.shape[-1])[random.integers(rows.shape[-2], size=shape[:-1])]
        return gg.Quantized(data, rows.format) if isinstance(rows, gg.Quantized) else data

    with gg.checkpoint.open(folder / "rows.gguf") as file:
        tensors = {name: values.astype(np.float32) for name, values in config.rope.tensors.items()}
        tensors |= {name: grown(file[name], shape) for name, shape in shapes.items()}
        gg.checkpoint.save(folder / f"{model}-{dtype}.gguf", tensors, file.metadata)
    return folder / f"{model}-{dtype}.gguf"
