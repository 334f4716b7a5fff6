"""`gg.torch.load`, against transformers' own loading of the same values."""

import json
import shutil

import numpy as np
import pytest
from torch_models import FORMATS, assert_close, batch, is_packed, tiny, torch

import gg.checkpoint
import gg.torch

transformers = pytest.importorskip("transformers")
gguf = pytest.importorskip("gguf")

from llama_folders import END, edit_json, save_model  # noqa: E402


def float_matrices(model):
    return [
        n for n, p in model.named_parameters() if p.dim() == 2 and type(p) is torch.nn.Parameter
    ]


@pytest.fixture
def folder(tmp_path):
    tiny("llama").save_pretrained(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", ["bert", "llama", "gpt2", "t5"])
def test_a_folder_loads_as_accelerate_would_leave_it(family, dtype, tmp_path):
    model = tiny(family).to(dtype)
    model.save_pretrained(tmp_path, max_shard_size="100KB")
    loaded = gg.torch.load(tmp_path)
    expected = gg.torch.accelerate(type(model).from_pretrained(tmp_path, dtype=torch.float32))
    inputs = batch()
    if family == "t5":
        inputs["decoder_input_ids"] = inputs["input_ids"]
    assert type(loaded) is type(expected)
    assert (loaded.dtype, loaded.training) == (torch.float32, False)
    assert loaded.num_parameters() == expected.num_parameters()
    assert repr(loaded).count("gg.Fused") == repr(expected).count("gg.Fused") > 0
    assert float_matrices(loaded) == []
    assert torch.equal(loaded(**inputs)[0], expected(**inputs)[0])


def test_the_format_and_what_to_keep(folder):
    loaded = gg.torch.load(str(folder / "model.safetensors"), "float32", keep="*.1.mlp")
    assert not is_packed(loaded.model.layers[1].mlp)
    assert len(float_matrices(loaded)) == 3
    assert_close(loaded(**batch()).logits, tiny("llama")(**batch()).logits)


def test_a_folders_generation_settings_are_used(folder):
    edit_json(folder / "generation_config.json", eos_token_id=[5, 7])
    assert gg.torch.load(folder).generation_config.eos_token_id == [5, 7]


def test_a_loaded_model_needs_its_files_no_more(folder, tmp_path):
    loaded = gg.torch.load(folder)
    before = loaded(**batch()).logits
    shutil.rmtree(folder)
    assert torch.equal(loaded(**batch()).logits, before)
    loaded.save_pretrained(tmp_path / "saved")
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "saved")
    assert_close(saved(**batch()).logits, before, "Q8_0")


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
def test_a_converted_gguf_is_the_model_that_it_came_from(family, tied, tmp_path):
    source, path = tmp_path / "model", tmp_path / "model.gguf"
    source.mkdir()
    save_model(source, family, tie_word_embeddings=tied)
    (source / "generation_config.json").write_text(json.dumps({"eos_token_id": [END, 7]}))
    gg.checkpoint.convert(source, path, "F32")
    loaded = gg.torch.load(path)
    expected = transformers.AutoModelForCausalLM.from_pretrained(source)
    assert type(loaded) is type(expected)
    assert (loaded.lm_head.weight is loaded.model.embed_tokens.weight) == tied
    assert_close(loaded(**batch()).logits, expected(**batch()).logits)
    assert {END, 7} <= set(loaded.generation_config.eos_token_id)


def write_with_the_gguf_package(path, model, types):
    """Returns the model with the values that the file holds."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(64)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for index, (name, parameter) in enumerate(model.named_parameters()):
        kind = gguf.GGMLQuantizationType[
            types[index % len(types)] if parameter.dim() > 1 else "F32"
        ]
        data = gguf.quantize(parameter.detach().numpy(), kind)
        parameter.data = torch.tensor(gguf.dequantize(data, kind))
        if "q_proj" in name or "k_proj" in name:  # llama.cpp turns neighbours, not halves
            data = data.reshape(-1, 2, 8, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
        writer.add_tensor(names.get_name(name, (".weight",)), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return model


@pytest.mark.parametrize("format", [None, *FORMATS])
def test_another_quantisers_blocks_are_used_as_they_are(format, tmp_path):
    types, path = ["Q4_0", "Q5_1", "F16", "Q8_0", "BF16"], tmp_path / "model.gguf"
    expected = write_with_the_gguf_package(path, tiny("llama", tie_word_embeddings=False), types)
    loaded = gg.torch.load(path, format)
    assert float_matrices(loaded) == []
    assert_close(loaded(**batch()).logits, expected(**batch()).logits, format or "Q8_0")
    assert ("Q5_1" in repr(loaded)) == (format != "Q8_0")
    if format != "Q8_0":
        state = loaded.state_dict()
        assert all(torch.equal(state[name], each) for name, each in expected.state_dict().items())


def test_a_missing_tensor_is_never_made_up(folder):
    with gg.checkpoint.open(folder) as file:
        tensors = {name: np.array(each) for name, each in file.items() if "1.mlp.up" not in name}
    (folder / "model.safetensors").unlink()
    gg.checkpoint.save(folder / "model.safetensors", tensors)
    with pytest.raises(ValueError, match=r"needs 'model.layers.1.mlp.up_proj.weight'"):
        gg.torch.load(folder)


def test_a_models_own_code_is_never_run(folder):
    (folder / "own.py").write_text("raise SystemExit('it ran')")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    edit_json(folder / "config.json", auto_map=classes, attn_implementation="flash_attention_2")
    assert gg.torch.load(folder).config._attn_implementation == "sdpa"
    edit_json(folder / "config.json", model_type="own")
    with pytest.raises(ValueError, match="never runs a model's own code"):
        gg.torch.load(folder)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: edit_json(f / "config.json", quantization_config={"bits": 4}), "--dequantize"),
        (lambda f: (f / "adapter_config.json").write_text("{}"), "holds an adapter"),
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "model.safetensors").unlink(), "no safetensors or GGUF"),
    ],
)
def test_folders_that_are_refused(spoil, message, folder):
    spoil(folder)
    with pytest.raises(ValueError, match=message):
        gg.torch.load(folder)


def test_other_bad_arguments(tmp_path):
    for path in (tmp_path / "absent", "absent.gguf", "./absent"):
        with pytest.raises(FileNotFoundError, match="absent"):
            gg.torch.load(path)
    with pytest.raises(ValueError, match="load: format is 'Q9'"):
        gg.torch.load(tmp_path, "Q9")
    path = tmp_path / "other.gguf"
    gg.checkpoint.save(path, {"a": np.ones(2, np.float32)}, {"general.architecture": "mamba"})
    with pytest.raises(ValueError, match="its architecture is 'mamba'"):
        gg.torch.load(path)
