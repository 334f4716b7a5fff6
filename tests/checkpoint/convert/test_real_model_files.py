"""Published models, and GGUF files made by llama.cpp's own tools."""

import shutil

import gguf
import numpy as np
import pytest
from downloads import download
from llama_tools import tool
from model_makers import INDEX, normal, peak_mib_of_gg, read_json, save_gguf

import gg.base
import gg.checkpoint
import gg.cpu

pytestmark = pytest.mark.full

MODELS = [("HuggingFaceTB/SmolLM2-135M-Instruct", "float16"), ("openai-community/gpt2", "bfloat16")]
QUANTISATIONS = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]


@pytest.mark.parametrize(("model", "dtype"), MODELS)
def test_a_cached_model_gets_torchs_bits_in_little_memory_and_loads(tmp_path, model, dtype):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    from safetensors import safe_open

    source, result = download(model), tmp_path / "converted"
    assert peak_mib_of_gg("convert", source, result, "--dtype", dtype) < 64

    old, new = (safe_open(folder / "model.safetensors", "pt") for folder in (source, result))
    assert (new.keys(), new.metadata()) == (old.keys(), old.metadata())
    with gg.checkpoint.open(source) as mapped:
        assert sorted(mapped) == sorted(old.keys())
        for name, ours in mapped.items():
            tensor = old.get_tensor(name)
            assert ours.tobytes() == tensor.view(torch.uint8).numpy().tobytes(), name
            expected = tensor.to(getattr(torch, dtype)).view(torch.int16)
            assert torch.equal(new.get_tensor(name).view(torch.int16), expected), name

    load = transformers.AutoModelForCausalLM.from_pretrained
    converted, reference = load(result, dtype="auto"), load(source, dtype=getattr(torch, dtype))
    assert converted.dtype == getattr(torch, dtype)
    prompt = transformers.AutoTokenizer.from_pretrained(result)("Paris is", return_tensors="pt")
    with torch.no_grad():
        assert torch.equal(converted(**prompt).logits, reference(**prompt).logits)
    shutil.rmtree(result)


def test_transformers_loads_the_shards_that_it_saved(tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    sizes = {"n_layer": 2, "n_embd": 32, "n_head": 2, "n_positions": 16, "vocab_size": 64}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    model.save_pretrained(tmp_path / "old", max_shard_size="30KB")
    gg.checkpoint.convert(tmp_path / "old", tmp_path / "new", "bf16")

    old, new = (read_json(tmp_path / name / INDEX) for name in ("old", "new"))
    assert len(set(new["weight_map"].values())) > 2
    assert 2 * new["metadata"]["total_size"] == old["metadata"]["total_size"]
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "new", dtype="auto")
    expected = model.to(torch.bfloat16).state_dict()
    torch.testing.assert_close(loaded.state_dict(), expected, rtol=0, atol=0)


@pytest.fixture(scope="module")
def float_gguf(tmp_path_factory):
    """A one-layer Llama, wide enough for the 256-value blocks."""
    width = 512

    def describe(writer):
        writer.add_context_length(32)
        writer.add_embedding_length(width)
        writer.add_feed_forward_length(width)
        writer.add_block_count(1)
        writer.add_head_count(8)
        writer.add_layer_norm_rms_eps(1e-5)

    layer = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    names = ["token_embd", "output", *(f"blk.0.{name}" for name in layer)]
    tensors = {f"{name}.weight": normal(width, width, seed=n) for n, name in enumerate(names)}
    tensors["output_norm.weight"] = normal(width)
    return save_gguf(tmp_path_factory.mktemp("gguf") / "f32.gguf", tensors, describe)


def assert_dequantises_as_in_gguf(checkpoint, path):
    tensors = gguf.GGUFReader(path).tensors
    assert sorted(checkpoint) == sorted(tensor.name for tensor in tensors)
    for tensor in tensors:
        ours = checkpoint[tensor.name]
        expected = gguf.dequantize(tensor.data, tensor.tensor_type).view(np.uint32)
        np.testing.assert_array_equal(gg.cpu.cast(ours, "float32").view(np.uint32), expected)
        if isinstance(ours, gg.Quantized):
            ids = np.array([5, 0, len(ours) - 1, 5])
            np.testing.assert_array_equal(gg.base.dequantize(ours).view(np.uint32), expected)
            np.testing.assert_array_equal(gg.cpu.get_rows(ours, ids).view(np.uint32), expected[ids])


@pytest.mark.parametrize("format", QUANTISATIONS)
def test_a_file_made_by_llama_quantize(tmp_path, float_gguf, format):
    path = tmp_path / "q.gguf"
    tool("llama-quantize", "--pure", float_gguf, path, format, "1")
    checkpoint = gg.checkpoint.open(path)
    assert checkpoint["blk.0.ffn_up.weight"].format == format
    assert_dequantises_as_in_gguf(checkpoint, path)


def test_a_mixed_quantisation_split_by_llama_gguf_split(tmp_path, float_gguf):
    path = tmp_path / "whole.gguf"
    tool("llama-quantize", float_gguf, path, "Q4_K_M", "1")
    tool("llama-gguf-split", "--split-max-tensors", "4", path, tmp_path / "part")
    first = tmp_path / "part-00001-of-00003.gguf"
    assert_dequantises_as_in_gguf(gg.checkpoint.open(first), path)
    tool("llama-gguf-split", "--merge", first, tmp_path / "merged.gguf")
    assert_dequantises_as_in_gguf(gg.checkpoint.open(tmp_path / "merged.gguf"), path)
