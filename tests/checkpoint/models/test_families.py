"""Each family, from transformers to a GGUF and back, without llama.cpp."""

import contextlib
import random

import gguf
import numpy as np
import pytest
import tiny_models
from family_folders import FAMILY, SCORER, config_of, convert, save_mxfp4, save_wrapped, tensors_of
from llama_folders import edit_json, gguf_types, gguf_values, read_gguf
from model_makers import normal, save, save_json
from tiny_models import load_gguf, logits, save_model

import gg.checkpoint
from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._formats import gguf_writer
from gg.checkpoint._models.config import read_config
from gg.checkpoint._models.loading import describe

pytest.importorskip("torch")
gg_torch = pytest.importorskip("gg.torch")

IDS = list(range(3, 300, 7))  # more than any window holds


def assert_same(ours, theirs, tolerance=2e-4):
    np.testing.assert_allclose(logits(ours, IDS), logits(theirs, IDS), rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", FAMILY)
def test_a_file_loads_as_the_model_that_it_came_from(name, tmp_path):
    model = save_model(tmp_path / "m", FAMILY[name])
    path, warnings = convert(tmp_path / "m")
    assert "doesn't know" not in warnings
    assert_same(gg_torch.load(path), model)

    config, stored = read_config(config_of(tmp_path / "m")), read_gguf(path)[1]
    own = {
        key.removeprefix(config.family.trunk): t.numpy() for key, t in model.state_dict().items()
    }
    for place in (place for place in config.places() if place.gguf in stored):
        values = place.to_gguf(own[place.name.removeprefix(config.family.trunk)])
        np.testing.assert_array_equal(values.ravel(), stored[place.gguf].data.ravel(), place.gguf)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("qwen3_5_moe_text", {}),  # whose heads of 16 split the blocks of one matrix
        ("qwen3_5_text", {"linear_key_head_dim": 32, "linear_value_head_dim": 32}),
        *((name, {}) for name in ("gpt_oss", "gpt2", "xlm-roberta")),
    ],
)
def test_blocks_come_back_unchanged(name, settings, tmp_path):
    save_model(tmp_path / "m", FAMILY[name], **settings)
    path = convert(
        tmp_path / "m", "Q4_0", types={"*ffn_up_exps.weight": "Q5_0"} if "moe" in name else None
    )[0]
    loaded = gg_torch.load(path)
    gg.checkpoint.convert(path, tmp_path / "floats.gguf", "F32", dequantize=True)
    expected, state = load_gguf(tmp_path / "floats.gguf").state_dict(), loaded.state_dict()
    assert "format=Q4_0" in repr(loaded)
    if "qwen" in name:
        assert "format=Q4_0" in repr(loaded.model.layers[0].linear_attn.out_proj)
        assert ("format=Q4_0+Q5_0" in repr(loaded)) == ("moe" in name)
    assert state.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_array_equal(state[key], values, key)


@pytest.mark.parametrize("name", [name for name in FAMILY if FAMILY[name].wrapper])
def test_a_multimodal_folder_gives_its_text_model(name, tmp_path):
    model = save_wrapped(tmp_path / "m", FAMILY[name])
    path, warnings = convert(tmp_path / "m")
    assert "left out, since they are for images or sound" in warnings
    assert "doesn't know" not in warnings
    assert_same(load_gguf(path), model)
    assert_same(gg_torch.load(tmp_path / "m", "float32"), model)


def test_a_wrappers_other_parts_and_settings(tmp_path):
    folder = tmp_path / "m"
    save_wrapped(folder, FAMILY["qwen3_5_text"], eos_token_id=7)
    (folder / "generation_config.json").unlink()
    save(folder / "model.safetensors", tensors_of(folder) | {"mtp.fc.weight": normal(2, 2)})
    edit_json(folder / "config.json", novelty=1)
    path, warnings = convert(folder)
    assert "they only draft tokens ahead: 'mtp.fc.weight'" in warnings
    assert "without them: 'novelty'" in warnings
    assert read_gguf(path)[0]["tokenizer.ggml.eot_token_id"][1] == 7
    edit_json(folder / "config.json", text_config={"model_type": "llama"})
    with pytest.raises(ValueError, match="the model_type of its text_config is 'llama'"):
        convert(folder)


def test_experts_may_be_stored_apart_or_joined(tmp_path):
    model = save_model(tmp_path / "m", FAMILY["mixtral"])
    apart, tensors = convert(tmp_path / "m")[0].read_bytes(), tensors_of(tmp_path / "m")
    joined = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    assert joined.keys() != tensors.keys()
    save(tmp_path / "m" / "model.safetensors", joined)
    assert convert(tmp_path / "m")[0].read_bytes() == apart

    name = "model.layers.1.block_sparse_moe.experts.3.w3.weight"
    tensors[name][5, 6] = np.inf
    for changed, words in [
        (tensors, rf"'{name}' holds inf at \[5, 6\]"),
        (tensors | {name: normal(2, 64)}, rf"'{name}' has the shape \[2, 64\]"),
        ({key: t for key, t in tensors.items() if key != name}, "experts.3.w3.weight', which its"),
    ]:
        save(tmp_path / "m" / "model.safetensors", changed)
        with pytest.raises(ValueError, match=words):
            convert(tmp_path / "m", "Q8_0")


@pytest.mark.parametrize("dtype", ["MXFP4_MOE", "Q4_K_M", "F32"])
def test_gpt_oss_experts_are_never_rounded_again(tmp_path, dtype):
    model = save_mxfp4(tmp_path / "m")
    path, warnings = convert(tmp_path / "m", dtype)
    metadata, tensors = read_gguf(path)
    own = model.model.layers[1].mlp.experts
    for kind, values in [
        *(("gate", own.gate_up_proj[..., ::2]), ("up", own.gate_up_proj[..., 1::2])),
        ("down", own.down_proj),
    ]:
        tensor = tensors[f"blk.1.ffn_{kind}_exps.weight"]
        assert tensor.tensor_type.name == "MXFP4"
        np.testing.assert_array_equal(gguf_values(tensor), values.mT)
    assert "the experts keep their MXFP4 values" in warnings
    if dtype == "MXFP4_MOE":
        assert metadata["general.file_type"][1] == gguf.LlamaFileType.MOSTLY_MXFP4_MOE


def test_gpt_oss_decoded_or_loaded_from_its_folder(tmp_path):
    model = save_mxfp4(tmp_path / "m")
    path = convert(tmp_path / "m", dequantize=True)[0]
    assert set(gguf_types(path).values()) == {"F32"}
    assert_same(load_gguf(path), model)
    name, loaded = "model.layers.0.mlp.experts.gate_up_proj", gg_torch.load(tmp_path / "m")
    assert "gate_up_proj=(format=MXFP4)" in repr(loaded)
    np.testing.assert_array_equal(loaded.state_dict()[name], model.get_parameter(name))


@pytest.mark.parametrize("name", ["bert", "xlm-roberta"])
def test_a_reranker_keeps_its_head_and_labels(name, tmp_path):
    model = save_model(tmp_path / "m", FAMILY[name], SCORER, id2label=dict(enumerate("cab")))
    path, warnings = convert(tmp_path / "m")
    loaded = gg_torch.load(path)
    assert isinstance(loaded, type(model))
    assert loaded.config.id2label == model.config.id2label
    assert_same(loaded, model)
    assert ("its scores for pairs differ" in warnings) == (name == "bert")


def test_an_old_bert_with_its_pretraining_heads(tmp_path):
    model = save_model(tmp_path / "m", FAMILY["bert"], "AutoModelForPreTraining")
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in tensors_of(tmp_path / "m").items()
    }
    save(tmp_path / "m" / "model.safetensors", old | {"bert.embeddings.position_ids": np.arange(4)})
    path, warnings = convert(tmp_path / "m")
    assert "an embedder has no use for them" in warnings
    assert_same(load_gguf(path), model.bert)


@pytest.mark.parametrize("name", ["mistral", "mixtral", "phi3"])
def test_a_window_that_llama_cpp_lacks_ends_the_context(name, tmp_path):
    model = save_model(tmp_path / "m", FAMILY[name], sliding_window=9)
    path, warnings = convert(tmp_path / "m")
    assert "sliding_window is 9, which llama.cpp ignores" in warnings
    assert read_gguf(path)[0][f"{FAMILY[name].architecture}.context_length"][1] == 9
    assert_same(load_gguf(path), model)


def rewritten(path, change):
    with gg.checkpoint.open(path) as file:
        tensors, metadata = {name: np.array(t) for name, t in file.items()}, dict(file.metadata)
    change(tensors, metadata)
    gg.checkpoint.save(path, tensors, metadata, overwrite=True)
    return path


@pytest.mark.parametrize(
    ("name", "joined", "parts"),
    [
        ("qwen2", "attn_qkv.bias", ["attn_q.bias", "attn_k.bias", "attn_v.bias"]),
        ("gemma4_text", "attn_qkv.weight", ["attn_q.weight", "attn_k.weight", "attn_v.weight"]),
        ("llama", "attn_qkv.weight", ["attn_q.weight", "attn_k.weight", "attn_v.weight"]),
        ("qwen3_5_text", "attn_qkv_gate.weight", ["attn_qkv.weight", "attn_gate.weight"]),
        ("qwen3_moe", "ffn_gate_up_exps.weight", ["ffn_gate_exps.weight", "ffn_up_exps.weight"]),
        ("gemma4_text", "ffn_gate_up_exps.weight", ["ffn_gate_exps.weight", "ffn_up_exps.weight"]),
    ],
)
def test_a_file_may_join_what_gg_splits_and_split_what_it_joins(tmp_path, name, joined, parts):
    def change(tensors, _):
        layer = f"blk.{int('gemma' in name)}"  # a full one
        whole, pieces = f"{layer}.{joined}", [f"{layer}.{part}" for part in parts]
        axis = -1 if joined.endswith("bias") else -2
        if whole in tensors:
            tensors.update(zip(pieces, np.split(tensors.pop(whole), 2, axis), strict=True))
        else:
            tensors[whole] = np.concatenate([tensors.pop(piece) for piece in pieces], axis)

    model = save_model(tmp_path / "m", FAMILY[name])
    assert_same(load_gguf(rewritten(convert(tmp_path / "m")[0], change)), model)


def test_a_files_drafting_layer_is_passed_over_and_its_scales_are_used(tmp_path):
    def change(tensors, metadata):
        metadata |= {"qwen35moe.block_count": 3, "qwen35moe.nextn_predict_layers": 1}
        tensors["blk.2.nextn.enorm.weight"] = normal(64)
        for name, scale in [("ssm_out", [4]), ("ffn_up_exps", [1, 2, 4, 8])]:
            weight, tensors[f"blk.0.{name}.scale"] = (
                tensors[f"blk.0.{name}.weight"],
                np.float32(scale),
            )
            weight /= np.reshape(scale, (-1, *[1] * (weight.ndim - 1)))
            tensors[f"blk.0.{name}.input_scale"] = np.float32(scale)

    model = save_model(tmp_path / "m", FAMILY["qwen3_5_moe_text"])
    assert_same(gg_torch.load(rewritten(convert(tmp_path / "m")[0], change)), model)


def test_gemma_4_may_store_keys_that_no_layer_reads(tmp_path):
    model, folder = save_model(tmp_path / "m", FAMILY["gemma4_text"]), tmp_path / "m"
    unread = {"model.layers.3.self_attn.k_proj.weight": normal(64, 64)}
    save(folder / "model.safetensors", tensors_of(folder) | unread)
    path, warnings = convert(folder)
    assert "their layers use other keys or values" in warnings
    rewritten(path, lambda tensors, _: tensors.update({"blk.3.attn_k.weight": normal(64, 64)}))
    assert_same(load_gguf(path), model)


@pytest.mark.parametrize("name", FAMILY)
def test_the_defaults_are_transformers(name):
    family, config = FAMILY[name], tiny_models.libraries()[1].AutoConfig.for_model(name).to_dict()
    stated = {key: value for key, value in family.defaults.items() if key in config}
    stated.pop("rope_parameters", None)
    if not config.get("use_sliding_window", True):  # which hides it
        stated.pop("sliding_window", None)
    assert stated == {key: config[key] for key in stated}
    assert (
        family.defaults.get("tie_word_embeddings", False) == config["tie_word_embeddings"]
        or not family.output
    )
    if family.rotary:
        rope = config["rope_parameters"]
        assert family.rotary.theta == rope.get("full_attention", rope)["rope_theta"]


NONSENSE = (None, -1, 0, 1, 2**31 - 1, 2**70, 0.5, 3e38, True, "a\n", [], [[]], ["a", 3], {"1": []})


@pytest.mark.parametrize("name", FAMILY)
def test_nonsense_in_any_setting_or_key_is_taken_or_refused(name, tmp_path):
    """No other error comes up, and no size is allocated before the tensors bear it out."""
    family, rng = FAMILY[name], random.Random(0)
    save_model(tmp_path / "m", family)
    config, file = config_of(tmp_path / "m"), gg.checkpoint.open(convert(tmp_path / "m")[0])
    for key in sorted({*config, *family.inert, *family.aliases, *family.defaults}):
        for value in rng.sample(NONSENSE, 5):
            with contextlib.suppress(FormatError):
                gguf_writer.lay_out(read_config(config | {key: value}).metadata, [])
    keys = {family.full_key(key) for rule in family.rules for key in rule.gguf}
    for key in sorted(keys | {key for key in file.metadata if key.startswith(family.architecture)}):
        for value in rng.sample(NONSENSE, 3):
            try:
                describe(file.metadata | {key: value}, file, file.__getitem__, "m.gguf")
            except ValueError as error:
                assert str(error).startswith("m.gguf: ")  # noqa: PT017


@pytest.mark.full
def test_a_cross_encoders_modules(tmp_path):
    library = pytest.importorskip("sentence_transformers")
    save_model(tmp_path / "base", FAMILY["xlm-roberta"], SCORER, num_labels=1)
    edit_json(tmp_path / "base" / "tokenizer_config.json", chat_template=None)
    library.CrossEncoder(str(tmp_path / "base")).save(str(tmp_path / "m"), create_model_card=False)
    path, warnings = convert(tmp_path / "m")
    assert (read_gguf(path)[0]["bert.pooling_type"][1], "doesn't know" in warnings) == (4, False)
    save_json(tmp_path / "m" / "sentence_bert_config.json", {"do_lower_case": True})
    with pytest.raises(ValueError, match="do_lower_case is true"):
        convert(tmp_path / "m")
