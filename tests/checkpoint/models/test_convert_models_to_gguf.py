"""A Hugging Face folder to GGUF. test_llama_cpp.py runs such files."""

import json
import math
import unicodedata

import gguf
import llama_folders as folders
import ml_dtypes
import numpy as np
import pytest
from llama_folders import END, START, TOOL, edit_json, gguf_types, read_gguf, save_model
from model_makers import INDEX, as_cache_snapshot, normal, read_json, save, save_json

import gg.checkpoint

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
KEYS = "model.layers.0.self_attn.k_proj"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "tiny"


@pytest.fixture
def convert(folder, tmp_path):
    """Returns the metadata's values and the tensors."""

    def run(dtype="F32", source=folder, **options):
        run.path = tmp_path / "m.gguf"
        report = gg.checkpoint.convert(source, run.path, dtype, overwrite=True, **options)
        run.warnings = "\n".join(report["warnings"])
        metadata, tensors = read_gguf(run.path)
        return {key: value for key, (_, value) in metadata.items()}, tensors

    return run


def refusal(folder):
    with pytest.raises(ValueError, match=": ") as caught:
        gg.checkpoint.convert(folder, folder.parent / "refused.gguf", "F16")
    assert str(caught.value).startswith(str(folder))
    assert str(caught.value).isprintable()
    assert not (folder.parent / "refused.gguf").exists()
    return str(caught.value)


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3"])
def test_tensors_get_the_names_that_the_gguf_package_gives(folder, convert, model_type):
    tensors = save_model(folder, model_type)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[model_type.upper()], 2)
    expected = {names.get_name(name, (".weight", ".bias")): t for name, t in tensors.items()}
    np.testing.assert_equal({name: t.data for name, t in convert()[1].items()}, expected)
    assert convert.warnings == ""


def test_the_metadata_and_its_types(folder, convert):
    save_model(folder)
    convert("BF16")
    metadata = read_gguf(convert.path)[0]
    counts = {"block_count": 2, "context_length": 128, "embedding_length": 32, "vocab_size": 262}
    counts |= {"feed_forward_length": 64, "attention.head_count": 8, "attention.head_count_kv": 2}
    counts |= {"attention.key_length": 4, "attention.value_length": 4, "rope.dimension_count": 4}
    kinds = [1] * 259 + [3, 3, 4]
    tokens = [*folders.tokenizer()["model"]["vocab"], "<|start|>", "<|end|>", "<tool>"]
    assert metadata == {
        "general.architecture": ("STRING", "llama"),
        "general.type": ("STRING", "model"),
        "general.name": ("STRING", "tiny"),
        "general.file_type": ("UINT32", 32),
        "general.quantization_version": ("UINT32", 2),
        **{f"llama.{key}": ("UINT32", count) for key, count in counts.items()},
        "llama.attention.layer_norm_rms_epsilon": ("FLOAT32", np.float32(1e-5)),
        "llama.rope.freq_base": ("FLOAT32", 5000),
        "tokenizer.ggml.model": ("STRING", "gpt2"),
        "tokenizer.ggml.pre": ("STRING", "gpt-2"),
        "tokenizer.ggml.tokens": ("ARRAY/STRING", tokens),
        "tokenizer.ggml.token_type": ("ARRAY/INT32", kinds),
        "tokenizer.ggml.merges": ("ARRAY/STRING", ["Ġ t", "h e", "Ġt he"]),
        "tokenizer.ggml.clean_spaces": ("BOOL", False),
        "tokenizer.ggml.bos_token_id": ("UINT32", START),
        "tokenizer.ggml.eos_token_id": ("UINT32", END),
        "tokenizer.ggml.add_bos_token": ("BOOL", False),
        "tokenizer.ggml.add_eos_token": ("BOOL", False),
        "tokenizer.chat_template": ("STRING", folders.TEMPLATE),
    }


@pytest.mark.parametrize("piece", [1, 3, 20, 32, 96, 160, 2**17])
def test_llamas_queries_and_keys_are_interleaved(folder, convert, monkeypatch, piece):
    tensors = save_model(folder, attention_bias=True, num_hidden_layers=1, intermediate_size=1)
    monkeypatch.setattr("gg.checkpoint._convert.pieces.PIECE_VALUES", piece)
    result = convert()[1]
    for leaf in ("weight", "bias"):
        old = {x: tensors[f"model.layers.0.self_attn.{x}_proj.{leaf}"] for x in "qkv"}
        new = {x: result[f"blk.0.attn_{x}.{leaf}"].data for x in "qkv"}
        np.testing.assert_array_equal(new["k"], old["k"][[0, 2, 1, 3, 4, 6, 5, 7]])
        np.testing.assert_array_equal(
            new["q"], old["q"][np.add.outer(range(0, 32, 4), [0, 2, 1, 3]).ravel()]
        )
        np.testing.assert_array_equal(new["v"], old["v"])


def test_an_error_gives_the_sources_name_and_row(folder, convert):
    tensors = save_model(folder)
    tensors[f"{KEYS}.weight"][6, 3] = 1e5
    save(folder / "model.safetensors", tensors)
    with pytest.raises(OverflowError, match=rf"'{KEYS}.weight' holds 100000 at \[6, 3\]"):
        convert("F16")


def test_vectors_are_float32_and_keep_takes_either_name(folder, convert):
    save_model(folder, "qwen2", ml_dtypes.bfloat16)
    convert("F16", keep=["lm_head.*", "token_embd.*", "*norm*"])
    for name, kind in gguf_types(convert.path).items():
        is_vector = "norm" in name or "bias" in name
        assert kind == ("F32" if is_vector else "F16" if name.startswith("blk") else "BF16"), name


def test_tied_weights_are_written_once(folder, convert):
    tensors = save_model(folder, tie_word_embeddings=True)
    table = tensors.pop(EMBEDDING)
    for present in ([EMBEDDING], [HEAD], [EMBEDDING, HEAD]):
        save(folder / "model.safetensors", tensors | dict.fromkeys(present, table))
        result = convert()[1]
        assert "output.weight" not in result
        np.testing.assert_array_equal(result["token_embd.weight"].data, table)
    save(folder / "model.safetensors", tensors | {EMBEDDING: table, HEAD: -table})
    np.testing.assert_array_equal(convert()[1]["output.weight"].data, -table)
    assert "differs" in convert.warnings


def test_a_vocabulary_smaller_than_the_embedding_is_padded(folder, convert):
    save_model(folder, vocab_size=265)
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder={"262": {"content": "<x>"}})
    metadata = convert()[0]
    assert metadata["tokenizer.ggml.tokens"][TOOL:] == ["<tool>", "<x>", "[PAD263]", "[PAD264]"]
    assert metadata["tokenizer.ggml.token_type"][TOOL:] == [4, 4, 5, 5]
    assert "2 unused tokens" in convert.warnings


@pytest.mark.parametrize("key", ["rope_scaling", "rope_parameters"])
def test_llama3s_rope_becomes_divisors(folder, convert, key):
    rope = {"rope_type": "llama3", "factor": 32.0, "original_max_position_embeddings": 100}
    save_model(folder, head_dim=16, **{key: rope | {"low_freq_factor": 1, "high_freq_factor": 4}})
    expected = []
    for wavelength in (2 * math.pi * 5000 ** (j / 8) for j in range(8)):
        blend = (100 / wavelength - 1) / 3
        between = 1 / ((1 - blend) / 32 + blend)
        expected.append(1 if wavelength < 25 else 32 if wavelength > 100 else between)
    assert len(set(expected)) == 3
    np.testing.assert_allclose(convert()[1]["rope_freqs.weight"].data, expected, rtol=1e-7)


def test_an_added_rope_scaling_overrides_rope_parameters(folder, convert):
    parameters = {"rope_type": "default", "rope_theta": 1e6}
    scaling = {"type": "yarn", "factor": 4, "original_max_position_embeddings": 32}
    save_model(folder, "qwen3", rope_theta=None, rope_parameters=parameters, rope_scaling=scaling)
    assert "rope_scaling hides rope_parameters" in refusal(folder)
    edit_json(folder / "config.json", rope_theta=1e6)
    assert {key: value for key, value in convert()[0].items() if ".rope." in key} == {
        "qwen3.rope.dimension_count": 4,
        "qwen3.rope.freq_base": 1e6,
        "qwen3.rope.scaling.type": "yarn",
        "qwen3.rope.scaling.factor": 4,
        "qwen3.rope.scaling.original_context_length": 32,
    }


def test_the_special_tokens(folder, convert):
    save_model(folder, bos_token_id=1, eos_token_id=[5, 6], pad_token_id=-1)
    folders.save_tokenizer(folder, post_processor=folders.adding(("<tool>", TOOL)))
    save_json(folder / "tokenizer_config.json", {"add_bos_token": False})
    save_json(folder / "special_tokens_map.json", {"unk_token": {"content": "<|end|>"}})
    found = {k.split(".")[2]: v for k, v in convert()[0].items() if k.endswith(("_id", "_token"))}
    assert found == {
        "add_bos_token": True,
        "add_eos_token": False,
        "bos_token_id": TOOL,
        "eos_token_id": 5,
        "eot_token_id": 6,
        "unknown_token_id": END,
    }
    assert "add_bos_token follows tokenizer.json" in convert.warnings


def test_a_special_token_that_the_vocabulary_lacks(folder, convert):
    save_model(folder, eos_token_id=5)
    edit_json(folder / "tokenizer_config.json", eos_token="<|end|> ")
    assert convert()[0]["tokenizer.ggml.eos_token_id"] == 5
    assert convert.warnings.endswith("the model has no embeddings for them: '<|end|> '")


def test_a_vocabulary_that_an_editor_normalised(folder, convert):
    save_model(folder)
    text = json.dumps(folders.tokenizer(), ensure_ascii=False)
    (folder / "tokenizer.json").write_bytes(unicodedata.normalize("NFD", text).encode())
    convert()
    assert "aren't spelled in byte-level BPE's characters" in convert.warnings


def test_the_chat_templates_three_homes(folder, convert):
    save_model(folder)
    named = [{"name": "default", "template": "a"}, {"name": "tool use", "template": "b"}]
    edit_json(folder / "tokenizer_config.json", chat_template=named)
    assert {key: value for key, value in convert()[0].items() if "chat" in key} == {
        "tokenizer.chat_template": "a",
        "tokenizer.chat_templates": ["tool_use"],
        "tokenizer.chat_template.tool_use": "b",
    }
    save_json(folder / "chat_template.json", {"chat_template": "c"})
    assert convert()[0]["tokenizer.chat_template"] == "a"
    edit_json(folder / "tokenizer_config.json", chat_template=None)
    assert convert()[0]["tokenizer.chat_template"] == "c"
    (folder / "chat_template.jinja").write_bytes("\ufeffd\r\né".encode())
    assert convert()[0]["tokenizer.chat_template"] == "d\né"
    (folder / "chat_template.jinja").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in refusal(folder)


def test_a_folder_as_users_save_it_gives_the_same_file(folder, convert, tmp_path):
    tensors = save_model(folder)
    convert()
    expected = convert.path.read_bytes()

    (folder / "model.safetensors").unlink()
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = normal(2)
    homes = {name: f"part{number % 3}.safetensors" for number, name in enumerate(tensors)}
    for shard in set(homes.values()):
        save(folder / shard, {name: tensors[name] for name in homes if homes[name] == shard})
    save_json(folder / INDEX, {"weight_map": homes})
    old_style = read_json(folder / "tokenizer.json")
    old_style["model"]["merges"] = [" ".join(pair) for pair in folders.MERGES]
    del old_style["model"]["type"], old_style["pre_tokenizer"]["use_regex"]
    save_json(folder / "tokenizer.json", old_style)
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        text = json.dumps(read_json(folder / name), indent=1, ensure_ascii=False)
        (folder / name).unlink()
        (folder / name.upper()).write_text(text, encoding="utf-8-sig", newline="\r\n")
    snapshot = as_cache_snapshot(folder, tmp_path / "models--owner--tiny")
    for source in (snapshot, snapshot / INDEX):
        convert(source=source)
        assert convert.path.read_bytes() == expected
        assert "inv_freq" in convert.warnings


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "gemma", "architectures": ["GemmaForCausalLM"]}, "'GemmaForCausalLM'"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "ForSequenceClassification'"),
        ({"model_type": "mistral"}, "'LlamaForCausalLM' and model_type is 'mistral'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_scaling is 'dynamic'"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "'longrope'"),
    ],
)
def test_another_kind_of_model_is_refused_by_name_with_the_way_out(folder, changes, words):
    save_model(folder)
    edit_json(folder / "config.json", **changes)
    message = refusal(folder)
    assert words in message
    assert "convert_hf_to_gguf.py" in message


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu', which llama.cpp would ignore"),
        ({"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 16}}, "beta_fast"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "'sliding_attention'"),
        ({"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}, "sliding"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"hidden_size": "32"}, "is '32'; expected a whole number"),
        ({"rms_norm_eps": -1}, "is -1; expected a positive number"),
        ({"num_key_value_heads": 3}, "no multiple of num_key_value_heads, 3"),
        ({"num_key_value_heads": 4}, "[8, 32], but the model's settings make it [16, 32]"),
        ({"num_hidden_layers": 2**30}, "the limit is 512"),
        ({"num_hidden_layers": 3}, "needs the tensor 'model.layers.2."),
        ({"num_hidden_layers": 1}, "no place for 'model.layers.1."),
        ({"tie_word_embeddings": False}, "needs the tensor 'lm_head.weight'"),
        ({"vocab_size": 2**30}, "the limit is 1,000,000"),
    ],
)
def test_a_configuration_that_is_not_llama_cpps_or_the_weights_own(folder, changes, words):
    save_model(folder, tie_word_embeddings=True)
    edit_json(folder / "config.json", **changes)
    assert words in refusal(folder)


def with_model(**changes):
    return {"model": folders.tokenizer()["model"] | changes}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (with_model(type="WordLevel"), "'WordLevel'"),
        (with_model(byte_fallback=True), "SentencePiece"),
        (with_model(end_of_word_suffix="</w>"), "end_of_word_suffix"),
        (with_model(merges=[["a b", "c"]]), "not a pair"),
        (with_model(vocab={"a": 0, "b": 0}), "share the id 0"),
        (with_model(vocab={"a": 1}), "the added token '<|start|>' the id of 'a'"),
        (with_model(vocab={"a": 1.0}), "the id of 'a' is 1.0, not an integer"),
        (with_model(vocab={"a": 262}), "the model's vocab_size is 262"),
        ({"pre_tokenizer": {"type": "Metaspace"}}, "'Metaspace'"),
        ({"pre_tokenizer": None}, "absent"),
        ({"pre_tokenizer": folders.byte_level(add_prefix_space=True)}, "add_prefix_space"),
        ({"pre_tokenizer": folders.byte_level(use_regex=False)}, "splits by nothing"),
        ({"pre_tokenizer": folders.split_by(folders.LLAMA3_REGEX.replace("3", "2"))}, "{1,2}"),
        ({"normalizer": {"type": "Lowercase"}}, "'Lowercase'"),
        ({"post_processor": folders.adding(("\x1b", [0]))}, "adds the ids"),
        ({"post_processor": {"type": "RobertaProcessing"}}, "'RobertaProcessing'"),
    ],
)
def test_a_tokenizer_that_llama_cpp_would_not_match_is_refused(folder, changes, words):
    save_model(folder)
    folders.save_tokenizer(folder, **changes)
    assert words in refusal(folder)


def test_missing_files_are_named(folder):
    save_model(folder)
    (folder / "tokenizer.json").unlink()
    assert "no tokenizer.json" in refusal(folder)
    (folder / "config.json").unlink()
    assert "no config.json" in refusal(folder)
