"""What a folder's files say beyond its sizes: each is written, or named in a warning or an error.

These read the file with the gguf package. test_settings_in_llama_cpp.py runs it.
"""

import llama_folders as folders
import numpy as np
import pytest
from llama_folders import END, START, TOOL, edit_json, read_gguf, save_model
from model_makers import normal, save, save_json
from test_convert_models_to_gguf import convert, folder, refusal  # noqa: F401

# ruff: noqa: F811

GENERATION, OPTIONS = "generation_config.json", "tokenizer_config.json"


def stops(metadata):
    return [metadata.get(f"tokenizer.ggml.{role}_token_id") for role in ("eos", "eot", "eom")]


def with_prefix(metadata, prefix):
    return {k.removeprefix(prefix): v for k, v in metadata.items() if k.startswith(prefix)}


@pytest.mark.parametrize("model_type", folders.CLASSES)
def test_a_model_that_is_not_causal(folder, convert, model_type):
    save_model(folder, model_type, is_causal=False)
    convert()
    assert read_gguf(convert.path)[0][f"{model_type}.attention.causal"] == ("BOOL", False)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"is_causal": "no"}, "is_causal is 'no'; expected true or false"),
        ({"per_layer_config": {"1": {"rms_norm_eps": 0.1}}}, "per_layer_config"),
        ({"configuration_files": ["config.4.0.0.json"]}, "configuration_files"),
        ({"sliding_window": 64}, "sliding_window is 64"),
        ({"attention_chunk_size": 64}, "attention_chunk_size is 64"),
        ({"attention_bias": False}, "since attention_bias is not true"),
    ],
)
def test_settings_of_transformers_shared_code_are_refused(folder, changes, words):
    save_model(folder, attention_bias=True)
    edit_json(folder / "config.json", **changes)
    assert words in refusal(folder)


def test_unknown_settings_are_named(folder, convert):
    rope = {"rope_type": "linear", "factor": 2, "alpha": 3}
    save_model(folder, logit_scale=2, unset=None, _name_or_path="a", rope_scaling=rope)
    edit_json(folder / OPTIONS, lower_case=True)
    save_json(folder / GENERATION, {"presence_penalty": 1})
    convert()
    lines = sorted(convert.warnings.splitlines())
    assert [(line.split()[0], line.rpartition(": ")[2]) for line in lines] == [
        ("config.json", "'logit_scale', 'rope_scaling.alpha'"),
        (GENERATION, "'presence_penalty'"),
        (OPTIONS, "'lower_case'"),
    ]


def test_rotated_weights_are_refused(folder):
    save_model(folder)
    save_json(folder / "Hadamard_Packing.json", {"kind": "hadamard-weight-fold"})
    assert "Hadamard_Packing.json: it marks the weights as rotated" in refusal(folder)


@pytest.mark.parametrize("file", ["config.json", OPTIONS])
def test_a_models_own_code_is_left_out_with_a_warning(folder, convert, file):
    save_model(folder)
    convert()
    expected = convert.path.read_bytes()
    edit_json(folder / file, auto_map={"AutoModel": "own.Model"})
    convert()
    assert convert.warnings.startswith(f"the auto_map of {file} names the model's own code")
    assert convert.path.read_bytes() == expected


@pytest.mark.parametrize(
    ("in_config", "in_generation", "expected"),
    [
        ([7, 8], None, [END, 7, 8]),
        (None, {"eos_token_id": 7}, [END, 7, None]),
        (2, {"eos_token_id": [END, 7]}, [END, 7, None]),  # transformers never reads the 2
        (7, {}, [END, 7, None]),
        (-1, {"stop_strings": "<tool>"}, [END, TOOL, None]),
    ],
)
def test_every_stop_token_is_written(folder, convert, in_config, in_generation, expected):
    save_model(folder, eos_token_id=in_config)
    if in_generation is not None:
        save_json(folder / GENERATION, in_generation)
    assert stops(convert()[0]) == expected
    assert convert.warnings == ""


def test_stop_tokens_past_three(folder, convert):
    save_model(folder, eos_token_id=[END, 7, 8])
    edit_json(folder / OPTIONS, eos_token="<tool>")
    assert stops(convert()[0]) == [TOOL, 7, 8]
    assert convert.warnings == ""  # llama.cpp knows <|end|> by its name
    edit_json(folder / "config.json", eos_token_id=[7, 8, 9])
    convert()
    assert "won't stop at these of eos_token_id: '*'" in convert.warnings


def test_a_model_without_a_stop_token_does_not_stop_at_token_11(folder, convert):
    save_model(folder)
    (folder / OPTIONS).unlink()
    assert stops(convert()[0]) == [END, None, None]
    assert "has no tokenizer_config.json" in convert.warnings
    folders.edit_json(folder / "tokenizer.json", added_tokens=[])
    assert stops(convert()[0]) == [START, None, None]
    assert "will stop at '[PAD259]'" in convert.warnings


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"max_new_tokens": 5}, {}),
        ({"top_k": 20, "repetition_penalty": 2}, {"top_k": 20, "penalty_repeat": 2}),
        ({"do_sample": True, "top_p": 0.5}, {"temp": 1, "top_k": 50, "top_p": 0.5, "min_p": 0}),
        ({"do_sample": False, "temperature": 0.5}, {"temp": 0}),
    ],
)
def test_sampling_defaults(folder, convert, given, expected):
    save_model(folder)
    save_json(folder / GENERATION, given)
    convert()
    assert with_prefix(read_gguf(convert.path)[0], "general.sampling.") == {
        key: ("INT32" if key == "top_k" else "FLOAT32", value) for key, value in expected.items()
    }


def test_generation_settings_without_a_key_are_named(folder, convert):
    save_model(folder)
    save_json(folder / GENERATION, {"num_beams": 4, "typical_p": 1.0, "stop_strings": ["the"]})
    convert()
    assert "llama.cpp generates without them: num_beams is 4\n" in convert.warnings
    assert "GGUF holds no stop_strings" in convert.warnings


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        ("---\nlicense: apache-2.0\n---\nlicense: mit", {"": "apache-2.0"}),
        ("\ufeff---\r\ntags:\r\n- a\r\nlicense: 'mit'  # or so\r\n---\r\n", {"": "mit"}),
        ("---\nlicense:\n- mit\n- cc0-1.0\nlanguage:\n- en\n---", {"": "mit,cc0-1.0"}),
        ('---\nlicense: [mit, "cc0-1.0"]\n---', {"": "mit,cc0-1.0"}),
        (
            "---\nlicense: other\nlicense_name: a - b\nlicense_link: >-\n  https://a.b/c#d\n---\n",
            {"": "other", ".name": "a - b", ".link": "https://a.b/c#d"},
        ),
        ("---\ndata:\n  license: mit\nlicense:\n---\n", {}),
        ("# Model\nlicense: mit\n---\n", {}),
    ],
)
def test_the_licence(folder, convert, card, expected):
    save_model(folder)
    (folder / "README.md").write_bytes(card.encode() + b"\n\xff")
    assert with_prefix(convert()[0], "general.license") == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [("dolphi3-tuned", "dolphi_3-tuned"), ("Phi-3.5", "Phi_3.5"), ("modern-BERT", "modern_BERT")],
)
def test_a_name_that_llama_cpp_would_act_on(tmp_path, convert, name, expected):
    save_model(tmp_path / name)
    assert convert(source=tmp_path / name)[0]["general.name"] == expected


@pytest.mark.parametrize(
    ("file", "content", "kind"),
    [
        ("added_tokens.json", {"<new>": 262, "<tool>": TOOL}, 4),
        ("special_tokens_map.json", {"additional_special_tokens": ["<new>"]}, 3),
        ("special_tokens_map.json", {"mask_token": {"content": "<new>"}}, 3),
    ],
)
def test_a_token_that_only_an_older_file_has(folder, convert, file, content, kind):
    save_model(folder, vocab_size=263)
    save_json(folder / file, content)
    metadata = convert()[0]
    assert metadata["tokenizer.ggml.tokens"][-1] == "<new>"
    assert metadata["tokenizer.ggml.token_type"][-1] == kind


def test_an_added_token_that_swallows_spaces(folder, convert):
    save_model(folder)
    tokens = folders.tokenizer()["added_tokens"]
    tokens[2]["lstrip"] = True
    folders.save_tokenizer(folder, added_tokens=tokens)
    assert "the added token '<tool>' has lstrip" in refusal(folder)
    edit_json(folder / OPTIONS, mask_token="<tool>")
    convert()
    assert convert.warnings == "llama.cpp ignores lstrip on the token '<tool>'"


@pytest.mark.parametrize(("asks", "insists"), [(False, True), (True, False), (True, True)])
def test_spaces_are_cleaned_only_where_transformers_does_it(folder, convert, asks, insists):
    save_model(folder)
    key = "clean_up_tokenization_spaces"
    changes = {key: asks, f"{key}_for_bpe_even_though_it_will_corrupt_output": insists}
    edit_json(folder / OPTIONS, **changes)
    assert convert()[0]["tokenizer.ggml.clean_spaces"] == (asks and insists)


def test_a_chat_template_that_is_lost(folder, convert):
    save_model(folder)
    (folder / "chat_template.jinja").write_text(folders.TEMPLATE, encoding="utf-8")
    convert()
    assert convert.warnings == ""
    (folder / "chat_template.jinja").write_text("newer")
    assert convert()[0]["tokenizer.chat_template"] == "newer"
    assert f"'default' of {OPTIONS} is left out" in convert.warnings


def test_named_chat_templates_without_a_default(folder, convert):
    save_model(folder)
    (folder / "Additional_Chat_Templates").mkdir()
    for name in ("a b", "a-b", "._a b"):
        (folder / "Additional_Chat_Templates" / f"{name}.jinja").write_text(name)
    assert with_prefix(convert()[0], "tokenizer.chat_template") == {"s": ["a_b"], ".a_b": "a b"}
    for words in ("no chat_template is named default", "'a-b' is left out", f"{OPTIONS} is left"):
        assert words in convert.warnings


def test_a_chat_template_with_a_token_that_llama_cpp_does_not_give_it(folder, convert):
    save_model(folder)
    template = "{{ bos_token }}{{ eos_token }}{{ pad_token }}{{ m.unk_token }}"
    edit_json(folder / OPTIONS, chat_template=template, pad_token="<tool>", unk_token="<tool>")
    convert()
    assert convert.warnings.startswith("the chat_template uses 'pad_token'")
    assert "\n" not in convert.warnings


def save_embedder(folder, *more, **pooling):
    """As sentence-transformers saves one: no output matrix, and no prefix in the names."""
    tensors = save_model(folder, "qwen3")
    del tensors["lm_head.weight"]
    save(folder / "model.safetensors", {k.removeprefix("model."): v for k, v in tensors.items()})
    save_json(folder / "modules.json", folders.modules("Transformer", "Pooling", *more))
    save_json(folder / "1_Pooling" / "config.json", {"word_embedding_dimension": 32} | pooling)
    return tensors


@pytest.mark.parametrize("model_class", ["Qwen3ForCausalLM", "Qwen3Model"])
@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ({}, 1),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, 2),
        ({"pooling_mode_lasttoken": True}, 3),
        ({"pooling_mode": "lasttoken", "pooling_mode_mean_tokens": True}, 3),
    ],
)
def test_an_embedders_pooling(folder, convert, model_class, pooling, expected):
    tensors = save_embedder(folder, "Dropout", "Normalize", **pooling)
    edit_json(folder / "config.json", architectures=[model_class])
    result = convert()[1]
    assert read_gguf(convert.path)[0]["qwen3.pooling_type"] == ("UINT32", expected)
    assert (len(result), convert.warnings) == (len(tensors), "")
    np.testing.assert_array_equal(result["output_norm.weight"].data, tensors["model.norm.weight"])


def test_a_bare_model_without_pooling(folder, convert):
    save_embedder(folder)
    (folder / "modules.json").unlink()
    assert "needs the tensor 'lm_head.weight'" in refusal(folder)
    edit_json(folder / "config.json", architectures=["Qwen3Model"])
    assert "qwen3.pooling_type" not in convert()[0]
    assert "a vector for each token" in convert.warnings


def test_an_embedders_prompts_are_named(folder, convert):
    save_embedder(folder, pooling_mode="lasttoken", include_prompt=False)
    settings = {"prompts": {"query": "Q:\n", "document": ""}, "default_prompt_name": "query"}
    save_json(folder / "config_sentence_transformers.json", settings)
    convert()
    assert convert.warnings.endswith(r"'Q:\n' for 'query', its default_prompt_name")
    save_json(folder / "sentence_bert_config.json", {"modality_config": {"message": {"a": 1}}})
    convert()
    assert "wraps each text in the chat template" in convert.warnings
    edit_json(folder / "1_Pooling" / "config.json", pooling_mode="mean")
    assert "include_prompt is false" in refusal(folder)


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("modules.json", folders.modules("Transformer", "Pooling", "Dense"), "models.Dense'"),
        ("modules.json", folders.modules("Transformer", "LogitScore"), "models.LogitScore'"),
        ("modules.json", folders.modules("Transformer", "Normalize", "Pooling"), "Normalize'"),
        ("modules.json", [{"type": "own.Transformer", "path": ""}], "'own.Transformer'"),
        ("modules.json", [{**folders.modules("Transformer")[0], "path": "../x"}], "'..'"),
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "pooling_mode is 'max'"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, "'cls' with 'mean'"),
        ("sentence_bert_config.json", {"do_lower_case": True}, "do_lower_case is true"),
        ("sentence_bert_config.json", {"config_args": {"is_causal": False}}, "'is_causal'"),
        ("config_sentence_transformers.json", {"model_type": "CrossEncoder"}, "'CrossEncoder'"),
        ("config_sentence_transformers.json", {"truncate_dim": 8}, "truncate_dim is 8"),
    ],
)
def test_modules_that_llama_cpp_lacks_are_refused(folder, file, content, words):
    save_embedder(folder)
    save_model(folder, "qwen3")
    save_json(folder / file, content)
    assert words in refusal(folder)


def test_a_rerankers_head_is_refused(folder):
    tensors = save_model(folder, "qwen3", tie_word_embeddings=True)
    save(folder / "model.safetensors", tensors | {"score.weight": normal(1, 32)})
    assert "no place for 'score.weight'" in refusal(folder)
    edit_json(folder / "config.json", architectures=["Qwen3ForSequenceClassification"])
    assert "whose head scores texts" in refusal(folder)
