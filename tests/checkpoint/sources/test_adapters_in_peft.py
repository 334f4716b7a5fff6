"""A merged model has the logits of the adapter in PEFT: in transformers, and in llama.cpp."""

import dataclasses

import llama_folders as folders
import numpy as np
import pytest
from llama_tools import logits
from model_makers import read_json, save
from safetensors.numpy import load_file

import gg.checkpoint
from gg.checkpoint._sources.lora import config as lora_config

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]

TEXT = "the <|start|>weather then"  # 12 tokens: llama-results needs a multiple of 4
EMBEDDING, HEAD = "embed_tokens", "lm_head"
SOME = ["q_proj", "v_proj", "down_proj"]
CASES = {
    "plain": {"target_modules": "all-linear", "lora_alpha": 6, "lora_dropout": 0.5},
    "rslora and patterns": {
        "use_rslora": True,
        "rank_pattern": {"v_proj": 2, r"^model\.layers\.0\..*": 6},
        "alpha_pattern": {"1.mlp.down_proj": 1.5, "proj": 99},
    },
    "some layers": {"layers_to_transform": [1], "layers_pattern": "layers"},
    "regular expressions": {"target_modules": r".*\.[qko]_proj", "exclude_modules": r".*\.0\..*"},
    "a flag that PEFT resets": {"fan_in_fan_out": True},
    "dora": {"use_dora": True, "target_modules": [*SOME, EMBEDDING, HEAD]},
    "all biases": {"bias": "all"},
    "own biases": {"bias": "lora_only"},
    "lora_bias": {"lora_bias": True, "target_modules": ["q_proj", "k_proj"]},
    "embedding": {"target_modules": [EMBEDDING]},
    "head": {"target_modules": [HEAD]},
    "both ends": {"target_modules": [EMBEDDING, HEAD]},
    "tied update": {"target_modules": [EMBEDDING], "ensure_weight_tying": True},
    "saved norms": {"modules_to_save": ["input_layernorm", "layers.0.self_attn.o_proj"]},
    "saved embedding": {"modules_to_save": [EMBEDDING]},
    "saved head": {"modules_to_save": [HEAD]},
    "saved ends": {"modules_to_save": [EMBEDDING, HEAD]},
    "saved and tied": {"modules_to_save": [EMBEDDING], "ensure_weight_tying": True},
    "tokens": {"trainable_token_indices": [259, 101, 5]},
    "tokens of both ends": {"trainable_token_indices": {EMBEDDING: [259, 5], HEAD: [7]}},
    "the same tokens": {"trainable_token_indices": {EMBEDDING: [259], HEAD: [259]}},
    "tied dora": {"target_modules": [EMBEDDING], "ensure_weight_tying": True, "use_dora": True},
    "tokens and a head": {"trainable_token_indices": [259], "target_modules": [HEAD]},
    "saved and adapted": {"modules_to_save": [EMBEDDING], "target_modules": [HEAD]},
    "tokens of the head": {"trainable_token_indices": {HEAD: [259]}},
    **{start: {"init_lora_weights": start} for start in ("gaussian", "orthogonal", "mica", "nora")},
}
STAYS_TIED = ("plain", "tied update", "saved and tied", "tokens", "the same tokens")


def save_base(folder, model):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    for name, parameter in model.requires_grad_(False).named_parameters():
        parameter.normal_(1.0 if "norm" in name or "ln_" in name else 0.0, 0.2)
    model.save_pretrained(folder, max_shard_size="150KB")
    folders.save_tokenizer(folder)
    return folder


def save_qwen(folder, is_tied):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 270}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
    config = transformers.Qwen2Config(**sizes, tie_word_embeddings=is_tied)
    return save_base(folder, transformers.Qwen2ForCausalLM(config))


def load(folder, tokens=None):
    transformers = pytest.importorskip("transformers")
    model, notes = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(notes.values())
    if tokens:
        model.resize_token_embeddings(tokens, mean_resizing=False)
    return model


def train(base, folder, fields, tokens=None, **saving):
    """Saves an adapter of random values, and gives it as PEFT loads it."""
    torch, peft = pytest.importorskip("torch"), pytest.importorskip("peft")
    config = peft.LoraConfig(**{"r": 4, "target_modules": SOME, "task_type": "CAUSAL_LM"} | fields)
    model = peft.get_peft_model(load(base, tokens), config)
    with torch.no_grad():
        for parameter in (p for p in model.parameters() if p.requires_grad):
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder, **saving)
    return peft.PeftModel.from_pretrained(load(base, tokens), folder).eval()


def logits_of(model, ids):
    torch = pytest.importorskip("torch")
    with torch.no_grad():
        return model(torch.tensor(np.array([ids])).long()).logits[0].numpy()


def check(base, adapter, tuned, in_llama_cpp=True):
    merged, ids = base.with_name("merged"), [259, 5, 101, 7, 40, 41, 5]
    assert "no tensors for" not in str(gg.checkpoint.convert(base, merged, "F32", adapter=adapter))
    expected = logits_of(tuned, ids)
    assert np.abs(expected[:, :270] - logits_of(load(base), ids)).max() > 0.05
    np.testing.assert_allclose(logits_of(load(merged), ids), expected, rtol=0, atol=2e-4)
    if in_llama_cpp:
        gg.checkpoint.convert(base, base / "m.gguf", "F32", adapter=adapter)
        ids, found = logits(
            base / "m.gguf", TEXT, "-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", 1
        )
        np.testing.assert_allclose(found, logits_of(tuned, ids), rtol=0, atol=1e-3)
    return read_json(merged / "config.json")


def is_about_the_ends(fields):
    return any(word in str(fields) for word in (EMBEDDING, HEAD, "token", "all-linear"))


@pytest.mark.parametrize(
    ("case", "is_tied"),
    [(case, False) for case in CASES] + [(c, True) for c in CASES if is_about_the_ends(CASES[c])],
)
def test_each_field(tmp_path, case, is_tied):
    base = save_qwen(tmp_path / "base", is_tied)
    config = check(base, tmp_path / "lora", train(base, tmp_path / "lora", CASES[case]))
    assert config["tie_word_embeddings"] == (is_tied and case in STAYS_TIED)


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize(
    "case", ["plain", "embedding", "head", "saved embedding", "saved head", "tokens"]
)
def test_an_adapter_that_added_tokens(tmp_path, case, is_tied):
    base = save_qwen(tmp_path / "base", is_tied)
    tuned = train(base, tmp_path / "lora", CASES[case], 280, save_embedding_layers=True)
    if case in ("embedding", "head") and not is_tied:  # PEFT saves only the end that it adapts
        with pytest.raises(ValueError, match="holds only one of the embedding and the output"):
            check(base, tmp_path / "lora", tuned)
    else:
        assert check(base, tmp_path / "lora", tuned, case == "plain")["vocab_size"] == 280


@pytest.mark.parametrize("has_prefix", [False, True])
@pytest.mark.parametrize(
    "fields",
    [
        {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True, "use_dora": True},
        {"target_modules": ["c_proj", "wpe", "lm_head"]},  # which leaves fan_in_fan_out false
    ],
)
def test_gpt2s_layers_are_transposed(tmp_path, fields, has_prefix):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_embd=32, n_layer=1, n_head=2, n_positions=32, vocab_size=270)
    base = save_base(tmp_path / "base", transformers.GPT2LMHeadModel(config))
    if not has_prefix:  # as in the published GPT-2
        tensors = load_file(base / "model.safetensors")
        save(
            base / "model.safetensors",
            {n.removeprefix("transformer."): t for n, t in tensors.items()},
        )
    check(base, tmp_path / "lora", train(base, tmp_path / "lora", fields), in_llama_cpp=False)


def test_an_adapter_beside_its_base_gives_what_transformers_loads(tmp_path):
    transformers = pytest.importorskip("transformers")
    base = save_qwen(tmp_path / "base", is_tied=True)
    train(base, base, CASES["plain"])
    gg.checkpoint.convert(base, base / "m.gguf", "F32")
    ids, found = logits(base / "m.gguf", TEXT, "-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", 1)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(base)
    assert any("lora_A" in name for name in loaded.state_dict())
    np.testing.assert_allclose(found, logits_of(loaded, ids), rtol=0, atol=1e-3)


def test_every_field_of_peft_has_been_classed():
    peft = pytest.importorskip("peft")
    classes = [lora_config.HONOURED, lora_config.INERT, lora_config.REFUSED]
    fields = {field.name for field in dataclasses.fields(peft.LoraConfig)}
    assert [name for name in fields if sum(name in each for each in classes) != 1] == []
    variants = {
        f.name for f in dataclasses.fields(peft.LoraConfig) if f.metadata.get("is_lora_variant")
    }
    assert variants - set(lora_config.REFUSED) == {"use_dora"}
