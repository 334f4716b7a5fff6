"""Merging a LoRA, against float64 arithmetic. test_adapters_in_peft.py compares with PEFT."""

import shutil

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from adapter_folders import EMBEDDING, FACTORS, UP, save_adapter
from hypothesis import given
from hypothesis import strategies as st
from llama_folders import added_token, edit_json, read_gguf, save_model, save_tokenizer, tokenizer
from model_makers import INDEX, normal, read_json, run_gg, save, save_json, tree

import gg.checkpoint
import gg.cpu

ON_EMBEDDING = {
    f"{EMBEDDING}.lora_embedding_A": normal(4, 262),
    f"{EMBEDDING}.lora_embedding_B": normal(32, 4),
}


def product(tensors):
    down, up = (values.astype(np.float64) for values in tensors.values())
    return up @ down


def load(folder):
    files = [folder] if folder.is_file() else folder.glob("*.safetensors")
    return {n: t for file in files for n, t in safetensors.numpy.load_file(file).items()}


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.fixture
def base(tmp_path):
    save_model(tmp_path / "base")
    return tmp_path / "base"


@given(
    shape=st.tuples(st.integers(1, 20), st.integers(1, 20)).filter(lambda s: s[0] != s[1]),
    rank=st.integers(1, 5),
    piece=st.integers(1, 100),
    dtype=st.sampled_from([np.float32, np.float16, ml_dtypes.bfloat16, np.float64]),
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_any_layer_in_any_pieces(tmp_path, monkeypatch, shape, rank, piece, dtype, flags):
    monkeypatch.setattr("gg.checkpoint._convert.pieces.COSTLY_PIECE_VALUES", piece)
    monkeypatch.setattr("gg.checkpoint._sources.lora.merged._PIECE_VALUES", piece + 3)
    is_transposed, is_dora, is_rslora = flags
    weight = normal(*shape, dtype=dtype)
    tensors = {"x.lora_A.weight": normal(rank, shape[1], dtype=dtype, seed=1)}
    tensors["x.lora_B.weight"] = normal(shape[0], rank, dtype=dtype, seed=2)
    expected = weight.astype(np.float64) + product(tensors) * 3 / rank ** (0.5 if is_rslora else 1)
    if is_dora:
        tensors["x.lora_magnitude_vector"] = lengths = normal(shape[0], seed=3)
        expected *= (lengths / np.linalg.norm(expected, axis=1))[:, None]
    source = save(
        tmp_path / "m.safetensors", {"x.weight": weight.T.copy() if is_transposed else weight}
    )
    fields = {"r": 9, "rank_pattern": {"[wx]": rank}, "alpha_pattern": {"y": 1, "x": 3, ".": 5}}
    fields |= {"use_dora": is_dora, "use_rslora": is_rslora, "fan_in_fan_out": is_transposed}
    adapter, result = (
        save_adapter(tmp_path / "lora", tensors, **fields),
        tmp_path / "new.safetensors",
    )
    gg.checkpoint.convert(source, result, "F32", adapter=adapter, overwrite=True)
    found = load(result)["x.weight"]
    np.testing.assert_allclose(found.T if is_transposed else found, expected, rtol=1e-3, atol=1e-5)


def test_the_sum_is_rounded_once(tmp_path):
    """The update rounds to half of the weight's step in bf16, but is a little more."""
    source = save(tmp_path / "m.safetensors", {"x.weight": np.ones((1, 2), ml_dtypes.bfloat16)})
    down = np.float32([[2**-8 + 2**-20, 2**-8 - 2**-20]])
    tensors = {"x.lora_A.weight": down, "x.lora_B.weight": np.float32([[1]])}
    adapter = save_adapter(tmp_path / "lora", tensors, r=1, lora_alpha=1)
    gg.checkpoint.convert(source, tmp_path / "new.safetensors", "bf16", adapter=adapter)
    assert load(tmp_path / "new.safetensors")["x.weight"].tolist() == [[1 + 2**-7, 1]]


@pytest.mark.parametrize("name", ["", "adapter_model.safetensors", "adapter_config.json"])
def test_an_adapter_beside_its_base_is_merged_into_a_gguf_as_a_named_one_is(base, tmp_path, name):
    adapter, named = save_adapter(tmp_path / "lora"), tmp_path / "named.gguf"
    done = run_gg("convert", base, named, "--dtype=F32", "--adapter", adapter / name)
    assert (done.stderr, done.returncode) == ("", 0)
    assert "(1 merged with the adapter first)" in done.stdout
    expected = load(base)[f"{UP}.weight"] + product(FACTORS) / 2
    assert_close(read_gguf(named)[1]["blk.1.ffn_up.weight"].data, expected)

    shutil.copytree(adapter, base, dirs_exist_ok=True)
    for options in ({}, {"adapter": base / name}):
        report = gg.checkpoint.convert(base, base / "m.gguf", "F32", overwrite=True, **options)
        assert (report["tensors_merged"], report["warnings"]) == (1, [])
        assert (base / "m.gguf").read_bytes() == named.read_bytes()


@pytest.mark.parametrize("place", ["base", "base/lora", "lora"])
def test_a_merged_folder_holds_no_adapter_to_apply_again(base, tmp_path, place):
    before, tensors = tree(base), load(base)
    gg.checkpoint.convert(base, tmp_path / "new", "F32", adapter=save_adapter(tmp_path / place))
    assert tree(tmp_path / "new").keys() == before.keys()
    found, name = load(tmp_path / "new"), f"{UP}.weight"
    assert_close(found.pop(name), tensors.pop(name) + product(FACTORS) / 2)
    np.testing.assert_equal(found, tensors)


def test_the_result_is_the_same_on_any_threads_and_instruction_set(base, tmp_path, isa):
    name = "model.layers.0.self_attn.q_proj"  # whose rows are reordered after the merge
    tensors = {f"{name}.lora_A.weight": normal(4, 32), f"{name}.lora_B.weight": normal(32, 4)}
    merged = (load(base)[f"{name}.weight"] + product(tensors) / 2).reshape(8, 2, 2, 32)
    adapter, results = save_adapter(tmp_path / "lora", tensors), set()
    for threads in (1, 3):
        gg.cpu.set_num_threads(threads)
        gg.checkpoint.convert(base, tmp_path / "m.gguf", "F32", adapter=adapter, overwrite=True)
        results.add((tmp_path / "m.gguf").read_bytes())
    assert len(results) == 1
    found = read_gguf(tmp_path / "m.gguf")[1]["blk.0.attn_q.weight"].data
    assert_close(found, merged.swapaxes(1, 2).reshape(32, 32))


def test_a_tied_model_in_shards_gets_an_output_of_its_own(tmp_path):
    base, new = tmp_path / "base", tmp_path / "new"
    tensors = save_model(base, tie_word_embeddings=True)
    (base / "model.safetensors").rename(base / "1.safetensors")
    save_json(base / INDEX, {"weight_map": dict.fromkeys(tensors, "1.safetensors")})
    gg.checkpoint.convert(base, new, "F32", adapter=save_adapter(tmp_path / "lora", ON_EMBEDDING))
    old = tensors[f"{EMBEDDING}.weight"]
    assert_close(load(new)[f"{EMBEDDING}.weight"], old + product(ON_EMBEDDING).T / 2)
    np.testing.assert_array_equal(load(new)["lm_head.weight"], old)
    assert read_json(new / INDEX)["weight_map"]["lm_head.weight"] == "1.safetensors"
    assert read_json(new / "config.json")["tie_word_embeddings"] is False

    tying = save_adapter(tmp_path / "tying", ON_EMBEDDING, ensure_weight_tying=True)
    with pytest.raises(ValueError, match="lacks the update of 'lm_head'"):
        gg.checkpoint.convert(base, tmp_path / "a", "F32", adapter=tying)
    with pytest.raises(ValueError, match="both the embedding and the output"):
        gg.checkpoint.convert(
            base / "1.safetensors", tmp_path / "a", "F32", adapter=tmp_path / "lora"
        )


@pytest.mark.parametrize(
    ("model_class", "stored", "is_merged"),
    [
        ("ModernBertModel", "embeddings.tok_embeddings", True),
        ("ModernBertForMaskedLM", "embeddings.tok_embeddings", False),
        ("NewForCausalLM", "model.words", False),
        ("LlamaForCausalLM", "lm_head", False),
    ],
)
def test_a_tensor_that_may_be_both_ends_is_never_changed_for_one(
    tmp_path, model_class, stored, is_merged
):
    base = save(
        tmp_path / "base" / "model.safetensors", {f"{stored}.weight": normal(262, 32)}
    ).parent
    save_json(base / "config.json", {"architectures": [model_class], "vocab_size": 262})
    whole = {f"{stored}.weight": normal(262, 32, seed=1)}
    adapter = save_adapter(tmp_path / "lora", whole, modules_to_save=[stored], target_modules=[])
    if is_merged:
        gg.checkpoint.convert(base, tmp_path / "new", "F32", adapter=adapter)
        np.testing.assert_equal(load(tmp_path / "new"), whole)
    else:
        with pytest.raises(ValueError, match="both the embedding and the output"):
            gg.checkpoint.convert(base, tmp_path / "new", "F32", adapter=adapter)


def test_an_adapter_brings_its_tokens_and_its_chat_template(base, tmp_path):
    (base / "chat_template.jinja").write_text("old")
    whole = {f"{EMBEDDING}.weight": normal(263, 32), "lm_head.weight": normal(263, 32, seed=1)}
    fields = {"modules_to_save": ["embed_tokens", "lm_head"], "target_modules": [UP]}
    adapter = save_adapter(tmp_path / "lora", FACTORS | whole, **fields)
    save_tokenizer(
        adapter, added_tokens=[*tokenizer()["added_tokens"], added_token(262, "<|new|>")]
    )
    edit_json(adapter / "tokenizer_config.json", eos_token="<|new|>", chat_template="new")

    gg.checkpoint.convert(base, tmp_path / "new", "F32", adapter=adapter)
    assert read_json(tmp_path / "new" / "config.json")["vocab_size"] == 263
    assert not (tmp_path / "new" / "chat_template.jinja").exists()
    for source, options in ((base, {"adapter": adapter}), (tmp_path / "new", {})):
        gg.checkpoint.convert(source, tmp_path / "m.gguf", "F32", overwrite=True, **options)
        metadata, tensors = read_gguf(tmp_path / "m.gguf")
        assert metadata["tokenizer.ggml.tokens"][1][262] == "<|new|>"
        assert metadata["tokenizer.ggml.eos_token_id"][1] == 262
        assert metadata["tokenizer.chat_template"][1] == "new"
        np.testing.assert_array_equal(tensors["output.weight"].data, whole["lm_head.weight"])


def test_an_fp8_base_is_decoded_first(base, tmp_path):
    weight = normal(64, 32, dtype=ml_dtypes.float8_e4m3fn)
    scaled = {f"{UP}.weight": weight, f"{UP}.weight_scale": np.float32([3])}
    save(base / "model.safetensors", load(base) | scaled)
    adapter = save_adapter(tmp_path / "lora")
    gg.checkpoint.convert(base, tmp_path / "new", "F32", adapter=adapter, dequantize=True)
    expected = 3 * weight.astype(np.float64) + product(FACTORS) / 2
    assert_close(load(tmp_path / "new")[f"{UP}.weight"], expected)


def test_modules_that_the_adapter_should_have_and_its_nans_get_a_warning(base, tmp_path):
    tensors = FACTORS | {f"{UP}.lora_A.weight": np.full((4, 32), np.nan, np.float32)}
    adapter = save_adapter(tmp_path / "lora", tensors, target_modules=["up_proj"])
    missing, nans = gg.checkpoint.convert(base, tmp_path / "new", "F16", adapter=adapter)[
        "warnings"
    ]
    assert missing.endswith("stay as they are: 'model.layers.0.mlp.up_proj'")
    assert nans.endswith(f"in 1 tensor: '{UP}.weight'")


def moved(tensors, old, new):
    return {name.replace(old, new): values for name, values in tensors.items()}


@pytest.mark.parametrize(
    ("tensors", "fields", "words"),
    [
        (FACTORS, {"peft_type": "IA3"}, "peft_type is 'IA3'"),
        (
            FACTORS,
            {"use_tomorrows_lora": False},
            "field 'use_tomorrows_lora', which gg doesn't know",
        ),
        *(
            (FACTORS, {"init_lora_weights": start}, f"init_lora_weights is '{start}'")
            for start in ("pissa", "pissa_niter_4", "olora", "corda", "loftq", "lora_ga", "new")
        ),
        (FACTORS, {"alora_invocation_tokens": [1]}, "sets alora_invocation_tokens"),
        (FACTORS, {"layer_replication": [[0, 1]]}, "sets layer_replication"),
        (FACTORS, {"kasa_config": {}}, "sets kasa_config"),
        (FACTORS, {"use_rslora": "no"}, "use_rslora is 'no'"),
        (FACTORS, {"r": 8}, r"shape \[4, 32\], not the \[8, 32\] of the model and a rank r of 8"),
        (FACTORS, {"rank_pattern": {"up_proj": 0}}, "rank r of .* is '0'"),
        (FACTORS, {"alpha_pattern": {"up_proj": "2"}}, "lora_alpha of .* is '2'"),
        (FACTORS, {"alpha_pattern": {"(": 2}}, "alpha_pattern holds no regular expression"),
        (FACTORS, {"target_modules": ["p_proj"]}, "its target_modules leaves out"),
        (FACTORS, {"target_modules": "up_proj"}, "its target_modules leaves out"),
        (FACTORS, {"exclude_modules": ["up_proj"]}, "its exclude_modules leaves out"),
        (FACTORS, {"modules_to_save": ["mlp"]}, "its modules_to_save leaves out"),
        (FACTORS, {"target_modules": ["up_proj"], "layers_to_transform": 0}, "layers_to_transform"),
        (FACTORS, {"use_dora": True}, "lacks the tensor .*lora_magnitude_vector', though use_dora"),
        (FACTORS | {f"{UP}.lora_magnitude_vector": normal(64)}, {}, "though use_dora is False"),
        (FACTORS | {f"{UP}.lora_B.bias": normal(64)}, {}, "though lora_bias is False"),
        (
            FACTORS | {f"{UP}.lora_B.bias": normal(64)},
            {"lora_bias": True},
            "bias', which the model",
        ),
        (FACTORS | {f"{UP}.lora_E": normal(4, 1)}, {}, "doesn't know the tensor .*lora_E"),
        (moved(FACTORS, ".weight", ".other.weight"), {}, "doesn't know the tensor"),
        (FACTORS | {"score.weight": normal(2, 32)}, {}, "module 'score', which the model lacks"),
        (FACTORS | {"model.norm.weight": normal(33)}, {}, r"shape \[33\], not the \[32\]"),
        (FACTORS | {"lm_head.weight": normal(263, 32)}, {}, "differ in size"),
        (FACTORS | {f"{UP}.lora_A.weight": np.ones((4, 32), np.int8)}, {}, "'I8', no float"),
        (moved(FACTORS, ".1.", ".2."), {}, "'model.layers.2.mlp.up_proj', which the model lacks"),
        (moved(FACTORS, "mlp.up", "self_attn.q"), {}, "the model that it was trained on"),
        (dict([*FACTORS.items()][:1]), {}, "lacks the tensor .*lora_B.weight"),
        ({f"{EMBEDDING}.token_adapter.trainable_tokens_delta": normal(1, 32)}, {}, "name no rows"),
        ({}, {}, "holds no tensors"),
    ],
)
def test_an_adapter_that_would_give_another_model_is_refused(
    base, tmp_path, tensors, fields, words
):
    save_adapter(base, tensors, **fields)
    with pytest.raises(ValueError, match=words):
        gg.checkpoint.convert(base, tmp_path / "m.gguf", "F16")
    assert not (tmp_path / "m.gguf").exists()


def test_the_wrong_thing_in_the_place_of_the_adapter_or_the_base(base, tmp_path):
    adapter, result = save_adapter(tmp_path / "lora"), tmp_path / "m.gguf"
    gg.checkpoint.convert(base, tmp_path / "f16.gguf", "F16")
    pickled = save_adapter(tmp_path / "pickled")
    (pickled / "adapter_model.safetensors").rename(pickled / "adapter_model.bin")
    for source, destination, given_adapter, words in [
        (base, result, base, "no PEFT adapter"),
        (base, result, tmp_path / "f16.gguf", "no PEFT adapter"),
        (base, result, pickled, "is a pickle"),
        (adapter, result, None, "an adapter, not a model.*--adapter"),
        (adapter, tmp_path / "new", adapter, "an adapter, not a model"),
        (tmp_path / "f16.gguf", result, adapter, "can't be merged into a GGUF"),
        (base, adapter, adapter, "holds the source"),
    ]:
        with pytest.raises(ValueError, match=words):
            gg.checkpoint.convert(source, destination, "F16", adapter=given_adapter, overwrite=True)
    with pytest.raises(FileNotFoundError):
        gg.checkpoint.convert(base, result, "F16", adapter=tmp_path / "absent")
    save_adapter(base)
    for destination in (result, tmp_path / "new"):
        with pytest.raises(ValueError, match="an adapter of its own"):
            gg.checkpoint.convert(base, destination, "F16", adapter=adapter)
    with pytest.raises(ValueError, match="merging its adapter needs a dtype"):
        gg.checkpoint.convert(base, result, split_size="1G")
