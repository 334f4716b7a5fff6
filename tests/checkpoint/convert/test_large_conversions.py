"""A conversion's memory doesn't grow with the model. The sources are sparse files of zeros."""

import json
import math
import shutil

import llama_folders as folders
import model_bytes as mb
import pytest
from adapter_folders import save_adapter
from model_makers import normal, peak_mib_of_gg, save_json

import gg.checkpoint
from gg.checkpoint._models.config import read_config
from processes import linux_only

pytestmark = [pytest.mark.full, linux_only]

ITEM_SIZES = {"F32": 4, "BF16": 2, "F8_E4M3": 1, "U8": 1}


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("GG_NUM_THREADS", "64")  # each takes some memory
    (tmp_path / "model").mkdir()
    yield tmp_path
    shutil.rmtree(tmp_path)


def save_zeros(path, tensors):
    """`tensors` maps a name to a type and a shape. Returns the size of the data."""
    header, end = {}, 0
    for name, (dtype, shape) in tensors.items():
        start, end = end, end + ITEM_SIZES[dtype] * math.prod(shape)
        header[name] = mb.entry(dtype, shape, (start, end))
    with path.open("wb") as file:
        file.truncate(file.write(mb.safetensors_bytes(header)) + end)
    return end


def save_tokenizer_as_large_as_llama3s(folder):
    model = folders.tokenizer()["model"]
    model["vocab"] |= {t["content"]: t["id"] for t in folders.tokenizer()["added_tokens"]}
    model["vocab"] |= {f"Ġword{number}": number for number in range(262, 128_000)}
    model["merges"] = [[f"Ġw{n % 9999}", f"ord{n // 7}"] for n in range(280_000)]
    text = json.dumps(folders.tokenizer() | {"model": model}, indent=2, ensure_ascii=False)
    (folder / "tokenizer.json").write_text(text, encoding="utf-8")


def test_a_model_of_8_gb_with_tensors_of_2_gb(scratch):
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128_256}
    sizes |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    config, folder = folders.configuration(num_hidden_layers=5, **sizes), scratch / "model"
    tensors = {name: ("F32", shape) for name, shape in folders.shapes(config).items()}
    assert save_zeros(folder / "model.safetensors", tensors) > 8e9
    save_json(folder / "config.json", config)
    save_tokenizer_as_large_as_llama3s(folder)

    peak = peak_mib_of_gg("convert", folder, scratch / "m.gguf", "--dtype", "Q8_0")
    print(f"peak: {peak:.0f} MiB")
    assert peak < 256
    assert gg.checkpoint.open(scratch / "m.gguf")["output.weight"].shape == (128_256, 4096)


def _whole(name, shape):
    return {name: ("BF16", shape)}


def _apart(name, shape):
    """Qwen3-MoE's folders have a tensor for each expert."""
    if not name.endswith("_proj"):
        return _whole(name, shape)
    stem, own = name.rsplit(".", 1)
    parts = ("gate_proj", "up_proj") if own == "gate_up_proj" else (own,)
    each = ("BF16", (shape[1] // len(parts), shape[2]))
    return {f"{stem}.{n}.{part}.weight": each for n in range(shape[0]) for part in parts}


def _in_mxfp4(name, shape):
    if not name.endswith("_proj"):
        return _whole(name, shape)
    groups = (shape[0], shape[2], shape[1] // 32)
    return {f"{name}_blocks": ("U8", (*groups, 16)), f"{name}_scales": ("U8", groups)}


_QWEN = {"hidden_size": 2048, "num_experts": 128, "moe_intermediate_size": 768}
_QWEN |= {"model_type": "qwen3_moe", "norm_topk_prob": True, "num_hidden_layers": 1}
_GPT_OSS = {"model_type": "gpt_oss", "hidden_size": 2880, "intermediate_size": 2880}
_GPT_OSS |= {"num_local_experts": 16, "num_hidden_layers": 2}


@pytest.mark.parametrize(
    ("settings", "stored"),
    [
        *((_QWEN, _whole), (_QWEN, _apart), (_GPT_OSS | {"num_local_experts": 4}, _whole)),
        (_GPT_OSS | {"quantization_config": {"quant_method": "mxfp4"}}, _in_mxfp4),
    ],
    ids=["joined", "apart", "transposed", "mxfp4"],
)
def test_stacked_experts_of_real_sizes(scratch, settings, stored):
    config, folder = (
        folders.configuration(architectures=None, vocab_size=128_256) | settings,
        scratch / "model",
    )
    tensors = {}
    for place in read_config(config).places():
        tensors |= stored(place.name, place.own_shape)
    save_zeros(folder / "model.safetensors", tensors)
    save_json(folder / "config.json", config)
    save_tokenizer_as_large_as_llama3s(folder)
    peak = peak_mib_of_gg("convert", folder, scratch / "m.gguf", "--dtype", "Q8_0")
    print(f"peak: {peak:.0f} MiB")
    assert peak < 256
    assert gg.checkpoint.open(scratch / "m.gguf")["blk.0.ffn_up_exps.weight"].size > 3e7


def test_a_dora_on_tensors_of_512_mib(scratch):
    shapes = {"x.weight": ("BF16", (2**16, 2**12))}
    save_zeros(scratch / "model" / "m.safetensors", shapes)
    factors = {"x.lora_A.weight": normal(64, 2**12), "x.lora_B.weight": normal(2**16, 64)}
    factors["x.lora_magnitude_vector"] = normal(2**16)
    adapter = save_adapter(scratch / "lora", factors, r=64, use_dora=True)
    arguments = scratch / "model" / "m.safetensors", scratch / "m.gguf", "--adapter", adapter
    peak = peak_mib_of_gg("convert", *arguments, "--dtype", "Q8_0")
    print(f"peak: {peak:.0f} MiB")
    assert peak < 256


def experts(*shape):
    return {"e_blocks": ("U8", (*shape, 16)), "e_scales": ("U8", shape)}


@pytest.mark.parametrize(
    ("tensors", "name", "dtype"),
    [
        ({"one row": ("F32", (1, 2**27))}, "m.gguf", "Q4_0"),
        ({"w": ("F8_E4M3", (2**13, 2**14)), "w_scale": ("F32", (2**13, 2**9))}, "m", "bf16"),
        (experts(3, 2**13, 2**8), "m", "float32"),  # the largest that gg takes
        (experts(16, 5760, 90), "m.gguf", "Q8_0"),  # gpt-oss's
    ],
)
def test_tensors_whose_values_would_fill_512_mib_or_more(scratch, tensors, name, dtype):
    source = scratch / "model" / "m.safetensors"
    save_zeros(source, tensors)
    peak = peak_mib_of_gg("convert", source, scratch / name, "--dtype", dtype, "--dequantize")
    print(f"peak: {peak:.0f} MiB")
    assert peak < 256
