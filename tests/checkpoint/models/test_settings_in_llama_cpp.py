"""Converted folders run in llama.cpp's library, beside the libraries that they were made for."""

import ctypes
import inspect
import json

import llama_folders as folders
import numpy as np
import pytest
import tiny_models
from downloads import download
from family_folders import FAMILY
from llama_folders import edit_json
from llama_probe import VARIED_TEXT, llama_cpp  # noqa: F401
from model_makers import save_json
from tiny_models import TEXT

import gg.checkpoint
from gg.checkpoint._models.families import FAMILIES

# ruff: noqa: F811

pytestmark = pytest.mark.full


def converted(folder, dtype="F32"):
    path = folder.parent / "m.gguf"
    return path, gg.checkpoint.convert(folder, path, dtype, overwrite=True)["warnings"]


@pytest.mark.parametrize(
    ("name", "steps", "ignore_merges"),
    [
        ("llama-bpe", folders.split_by(folders.LLAMA3_REGEX), True),
        ("smaug-bpe", folders.split_by(folders.LLAMA3_REGEX), False),
        ("qwen2", folders.QWEN2_SPLIT, False),
        ("smollm", folders.DIGITS_THEN_GPT2, False),
        ("gpt-2", folders.byte_level(), False),
    ],
)
def test_each_pre_tokenizer_gives_its_own_ids(tmp_path, llama_cpp, name, steps, ignore_merges):
    """With GPT-2's vocabulary, less some merges, each of them splits the text otherwise."""
    hub, tokenizers = pytest.importorskip("huggingface_hub"), pytest.importorskip("tokenizers")
    with open(hub.hf_hub_download("openai-community/gpt2", "tokenizer.json"), "rb") as file:
        model = json.load(file)["model"]
    model |= {"type": "BPE", "ignore_merges": ignore_merges, "merges": model["merges"][:3000]}
    folder, first = tmp_path / "model", ("<|start|>", 50257)
    folders.save_model(folder, vocab_size=50260)
    edit_json(
        folder / "tokenizer.json",
        model=model,
        pre_tokenizer=steps,
        added_tokens=[
            folders.added_token(50257, first[0]),
            folders.added_token(50258, "a b", False),
        ],
        post_processor=folders.adding(first) if name == "smaug-bpe" else None,
    )
    path, text = converted(folder, "F16")[0], f"{VARIED_TEXT}<|start|>Elephants, a b."
    assert gg.checkpoint.open(path).metadata["tokenizer.ggml.pre"] == name
    expected = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    assert llama_cpp(path, text).ids == expected


def test_a_real_folders_files_are_all_known(tmp_path, llama_cpp):
    """SmolLM2's own files, with the weights of a smaller model."""
    source, folder = download("HuggingFaceTB/SmolLM2-135M-Instruct"), tmp_path / "model"
    folder.mkdir()
    for file in source.glob("*.json"):
        (folder / file.name).write_bytes(file.read_bytes())
    edit_json(folder / "config.json", hidden_size=18, intermediate_size=8, num_hidden_layers=1)
    tiny_models.remake_weights(folder)
    path, warnings = converted(folder)
    text = f"<|im_start|>user\n{VARIED_TEXT}<|im_end|>"
    run = llama_cpp(path, text)
    # AutoTokenizer's GPT2Tokenizer would drop the step of tokenizer.json that splits digits.
    tokenizer = tiny_models.libraries()[1].TokenizersBackend.from_pretrained(folder)
    assert (warnings, run.ids) == ([], tokenizer(text)["input_ids"])
    assert run.template == tokenizer.chat_template
    assert tokenizer.eos_token_id in run.stops


@pytest.mark.parametrize("name", ["dolphi3-tuned", "PHI-3", "modern-bert"])
def test_the_folders_name_changes_nothing(tmp_path, llama_cpp, name):
    runs = []
    for folder in (tmp_path / "plain", tmp_path / name):
        folders.save_model(folder, vocab_size=264)
        edit_json(folder / "tokenizer_config.json", mask_token="[MASK]")
        runs.append(llama_cpp(converted(folder)[0], "a [MASK] <tool> b").ids)
    assert runs[0] == runs[1]


@pytest.mark.parametrize("absent", ["<|call|>", None])
def test_llama_cpp_stops_at_the_names_that_gg_leaves_to_it(absent, tmp_path, llama_cpp):
    from gg.checkpoint._models.vocabularies.special import _STOPS_BY_NAME

    names = [name for name in _STOPS_BY_NAME if name != absent]
    folder, ids = tmp_path / "model", list(range(259, 259 + len(names)))
    folders.save_model(folder, vocab_size=280, eos_token_id=[*ids, 7, 8])
    folders.save_tokenizer(folder, added_tokens=list(map(folders.added_token, ids, names)))
    path, warnings = converted(folder)
    lost = set() if absent else {ids[names.index("<|end|>")]}  # as gpt-oss needs
    assert llama_cpp(path, "a").stops == {*ids, 7, 8} - lost
    assert any("stop" in warning for warning in warnings) == bool(lost)


def test_a_newer_llama_cpp_keeps_the_spaces(tmp_path):
    """conda-forge's build is older than the key."""
    library, folder = pytest.importorskip("llama_cpp"), tmp_path / "model"
    folders.save_model(folder)
    edit_json(folder / "tokenizer_config.json", clean_up_tokenization_spaces=False)
    model = library.Llama(str(converted(folder)[0]), vocab_only=True, verbose=False)
    ids, text = model.tokenize(b"a != b , c", False), ctypes.create_string_buffer(64)
    vocabulary = library.llama_model_get_vocab(model.model)
    array = (library.llama_token * len(ids))(*ids)
    library.llama_detokenize(vocabulary, array, len(ids), text, len(text), False, True)
    model.close()
    assert text.value == b"a != b , c"


def save_embedder(folder, family, pooling="lasttoken", **settings):
    library = pytest.importorskip("sentence_transformers")
    modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")
    base = folder.with_name("base")
    tiny_models.save_model(base, family, "AutoModel", **settings)
    edit_json(base / "tokenizer_config.json", chat_template=None)
    steps = [modules.Transformer(str(base)), modules.Pooling(64, pooling), modules.Normalize()]
    library.SentenceTransformer(modules=steps).save(str(folder), create_model_card=False)
    return library, modules


def embeds_alike(library, folder, run):
    expected = library.SentenceTransformer(str(folder), device="cpu").encode(TEXT)
    vector = run.output / np.linalg.norm(run.output)
    return vector.shape == expected.shape and np.allclose(vector, expected, rtol=0, atol=3e-4)


@pytest.mark.parametrize(
    ("name", "pooling", "settings"),
    [
        *(("llama", "lasttoken", {}), ("llama", "cls", {"is_causal": False})),
        *((f.model_type, "mean", {}) for f in FAMILIES if "embeds" in f.heads.values()),
        *((f.model_type, "mean", {"is_causal": False}) for f in FAMILIES if "is_causal" in f.keys),
    ],
)
def test_an_embedders_vector(tmp_path, llama_cpp, name, pooling, settings):
    library, _ = save_embedder(tmp_path / "model", FAMILY[name], pooling, **settings)
    path, warnings = converted(tmp_path / "model")
    assert embeds_alike(library, tmp_path / "model", llama_cpp(path, TEXT))
    assert not any("doesn't know" in warning for warning in warnings)


TEXT_ONLY = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}
MODULE_VALUES = {
    "sentence_bert_config.json": {
        "transformer_task": ["text-generation"],
        "model_kwargs": [{"attn_implementation": "eager"}, {"is_causal": False}],
        "processor_kwargs": [{"padding_side": "left"}, {"add_prefix_space": True}],
        "config_kwargs": [{"is_causal": False}],
        "processing_kwargs": [{"text": {"add_special_tokens": False}}],
        "backend": ["torch"],
        "modality_config": [{"text": TEXT_ONLY["text"] | {"method_output_name": "logits"}}],
        "module_output_name": ["sentence_embedding"],
        "unpad_inputs": [False],
        **{key: [200] for key in ("query_length", "document_length", "max_seq_length")},
        "query_expansion": [{"length": 8}],
        "do_lower_case": [True],
        "tokenizer_name_or_path": ["other"],
    },
    "1_Pooling/config.json": {"embedding_dimension": [8], "include_prompt": [False]},
    "2_Normalize/config.json": {
        "module_input_name": ["token_embeddings"],
        "module_output_name": ["other"],
    },
    "config_sentence_transformers.json": {
        "model_type": ["SparseEncoder"],
        "similarity_fn_name": ["dot"],
        "truncate_dim": [8],
        "prompts": [{"query": "Q: "}],
        "default_prompt_name": ["query"],
    },
}


def test_no_setting_of_sentence_transformers_is_ignored(tmp_path, llama_cpp):
    folder = tmp_path / "model"
    library, modules = save_embedder(folder, FAMILIES[0])
    values = {file: dict(keys) for file, keys in MODULE_VALUES.items()}
    values["1_Pooling/config.json"]["pooling_mode"] = modules.Pooling.POOLING_MODES
    classes = (modules.Transformer, modules.Pooling, modules.Normalize)
    for module, keys in zip(classes, values.values(), strict=False):
        assert set(inspect.signature(module).parameters) - {"model_name_or_path"} == set(keys)

    converts = 0
    for file, keys in values.items():
        original = json.loads((folder / file).read_text())
        assert original.keys() - {"__version__"} <= keys.keys()
        for key, value in [(name, each) for name in keys for each in keys[name]]:
            save_json(folder / file, original | {key: value})
            try:
                path, warnings = converted(folder)
            except ValueError as error:
                assert key in str(error)  # noqa: PT017
                continue
            assert embeds_alike(library, folder, llama_cpp(path, TEXT)), (key, value)
            assert not any("doesn't know" in warning for warning in warnings)
            converts += 1
        save_json(folder / file, original)
    assert converts > 10
