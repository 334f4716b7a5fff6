"""`gg.torch.load` on files of IQ1 to IQ3, ternary and NVFP4 blocks, beside llama.cpp."""

import numpy as np
import pytest
from importance_files import save_even_importance
from llama_folders import gguf_types, save_model
from llama_tools import llama_quantize, logits
from torch_models import torch

import gg.checkpoint
import gg.torch
from blocks import random_blocks

pytestmark = pytest.mark.full
pytest.importorskip("transformers")

TEXT = "the <|start|>weather then"


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    """A float32 GGUF whose rows are multiples of 256."""
    folder = tmp_path_factory.mktemp("model")
    sizes = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 32}
    tensors = save_model(folder, **sizes)
    for name, tensor in tensors.items():
        tensor[...] = 1 + tensor if tensor.ndim == 1 else tensor / (1 if "embed" in name else 3)
    gg.checkpoint.save(folder / "model.safetensors", tensors, overwrite=True)
    gg.checkpoint.convert(folder, folder / "f32.gguf", "F32")
    return folder / "f32.gguf"


def our_logits(path, ids, format=None):
    model = gg.torch.load(path, format)
    return model(torch.tensor(ids)[None].long()).logits[0].numpy(), repr(model)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("mix", "format"),
    [("IQ2_M", "IQ2_S"), ("IQ3_M", "IQ3_S"), ("IQ1_M", "IQ1_M"), ("TQ1_0", "TQ1_0")],
)
def test_llama_quantizes_files_give_llama_cpps_logits(exact, tmp_path, mix, format):
    matrices = {name: t for name, t in gg.checkpoint.open(exact).items() if t.ndim == 2}
    importance = save_even_importance(tmp_path / "importance.gguf", matrices)
    path = llama_quantize(exact, mix, "--imatrix", importance)
    assert format in gguf_types(path).values()
    ids, expected = logits(path, TEXT)
    found, description = our_logits(path, ids)
    assert f"format={format}" in description
    # Both round their activations, each in its own way. The weights' rounding is far coarser.
    assert error(found, expected) < 0.04 < error(logits(exact, TEXT)[1], expected) / 3


def test_nvfp4_takes_its_multipliers(exact, tmp_path):
    source, tensors = gg.checkpoint.open(exact), {}
    for seed, (name, tensor) in enumerate(source.items()):
        tensors[name] = tensor
        if name.startswith("blk.") and tensor.ndim == 2:
            blocks = random_blocks("NVFP4", tensor.shape[:1], tensor.shape[1] // 64, seed=seed)
            tensors[name] = gg.Quantized(blocks, "NVFP4")
            tensors[name.replace("weight", "scale")] = np.float32([0.1 + seed / 100])
            tensors[name.replace("weight", "input_scale")] = np.float32([7])
    path = tmp_path / "nvfp4.gguf"
    gg.checkpoint.save(path, tensors, source.metadata)
    ids, expected = logits(path, TEXT)
    found, description = our_logits(path, ids)
    assert "format=NVFP4" in description
    assert error(found, expected) < 0.04
    gg.checkpoint.convert(path, tmp_path / "decoded.gguf", "F32", dequantize=True)
    decoded = logits(tmp_path / "decoded.gguf", TEXT)[1]
    assert error(decoded, expected) < 0.04
    assert error(our_logits(path, ids, "float32")[0], decoded) < 0.005
    assert error(our_logits(path, ids, "Q8_0")[0], decoded) < 0.04
