"""Each family beside llama.cpp: in its library, from its converter, and by its quantiser."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny_models
from family_folders import FAMILY, SCORER, convert, save_mxfp4, save_wrapped
from llama_converter import convert_with_llama_cpp
from llama_folders import gguf_types, read_gguf
from llama_probe import VARIED_TEXT, llama_cpp  # noqa: F401
from llama_tools import tool
from tiny_models import NEXT_ID, TEXT, logits, save_model

import gg.checkpoint
from gg.checkpoint._models.recipes import MIXES

# ruff: noqa: F811

pytest.importorskip("torch")
gg_torch = pytest.importorskip("gg.torch")

pytestmark = pytest.mark.full
each_family = pytest.mark.parametrize("name", FAMILY)


def assert_close(ours, theirs, tolerance):
    print(f"largest difference: {np.abs(ours - theirs).max():.1e}")
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


@each_family
def test_llama_cpp_gives_transformers_results(name, tmp_path, llama_cpp):
    family = FAMILY[name]
    model = (save_wrapped if family.wrapper else save_model)(tmp_path / "m", family)
    run = llama_cpp(convert(tmp_path / "m")[0], TEXT)
    assert len(run.ids) > 5 * tiny_models.WINDOW
    assert_close(run.output, logits(model, run.ids), 2e-2 if tiny_models.has_gelu(family) else 1e-4)


@pytest.mark.parametrize("name", ["bert", "xlm-roberta"])
def test_a_rerankers_scores(name, tmp_path, llama_cpp):
    model = save_model(tmp_path / "m", FAMILY[name], SCORER, num_labels=3)
    run = llama_cpp(convert(tmp_path / "m")[0], TEXT)
    assert_close(run.output, logits(model, run.ids), 5e-3)


def test_repacked_experts(tmp_path, llama_cpp):
    """llama.cpp rounds their inputs to 8 bits. With all experts chosen, that flips no choice."""
    model = save_mxfp4(tmp_path / "m", num_experts_per_tok=4)
    run = llama_cpp(convert(tmp_path / "m")[0], TEXT)
    expected = logits(model, run.ids)
    assert np.linalg.norm(run.output - expected) < 0.02 * np.linalg.norm(expected)


# llama.cpp's converter takes these for granted, or needs them spelled out.
_SIX_LAYERS = {"num_hidden_layers": 6, "layer_types": None}
_UNPADDED = {"vocab_size": NEXT_ID}
_LONGROPE = {"rope_type": "longrope", "short_factor": [1.5] * 6, "long_factor": [1, 2, 3, 4, 5, 6]}
FOR_THE_CONVERTER = {
    "gemma3_text": _SIX_LAYERS | _UNPADDED,
    "gemma4_text": _UNPADDED | {"vocab_size_per_layer_input": NEXT_ID},
    "gemma4_unified_text": _UNPADDED,
    "gpt2": {"n_ctx": 256},
    "phi3": {
        "sliding_window": 30,
        "original_max_position_embeddings": 32,
        "rope_parameters": _LONGROPE,
    },
    "gpt_oss": {"rope_parameters": None},
}
_FUSED = ["--fuse-qkv", "--fuse-gate-up-exps"]
OTHERS = {  # each with a family, its settings and the converter's options
    "fused": ("qwen3_5_moe_text", {}, _FUSED),
    "mxfp4": ("gpt_oss", {}, []),
    "reranker": ("xlm-roberta", {"loader": SCORER, "num_labels": 1}, []),
}


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    root, models, commands = tmp_path_factory.mktemp("theirs"), {}, []
    for case, (name, settings, options) in ({n: (n, {}, []) for n in FAMILY} | OTHERS).items():
        folder, family = root / case, FAMILY[name]
        settings = FOR_THE_CONVERTER.get(name, {}) | settings
        if case == "mxfp4":
            models[case] = save_mxfp4(folder, **settings)
        else:
            is_wrapped = name.endswith("_text")
            models[case] = (save_wrapped if is_wrapped else save_model)(folder, family, **settings)
        options = [*options, *["--no-mtp"] * name.startswith("qwen3_5")]
        commands.append(
            [folder, "--outtype", "f32", "--outfile", root / f"{case}-theirs.gguf", *options]
        )
    convert_with_llama_cpp(commands)
    return lambda case: (root / case, root / f"{case}-theirs.gguf", models[case])


@pytest.mark.parametrize("case", [*FAMILY, *OTHERS])
def test_its_converters_file_loads_as_the_source(theirs, case):
    _, path, model = theirs(case)
    ids = list(range(3, 300, 3))
    assert_close(logits(gg_torch.load(path, "float32"), ids), logits(model, ids), 5e-4)


def test_its_converter_repacks_to_the_same_bytes(theirs):
    folder, path, _ = theirs("mxfp4")
    ours, expected = read_gguf(convert(folder)[0])[1], read_gguf(path)[1]
    assert ours.keys() == expected.keys()
    for name, tensor in expected.items():
        assert ours[name].data.tobytes() == tensor.data.tobytes(), name


def wide_settings(family):
    """Eight layers, and rows of whole blocks of 256 in most matrices."""
    own = tiny_models.settings_of(family)
    sizes = ("hidden_size", "intermediate_size", "moe_intermediate_size", "n_embd")
    wide = {key: 256 for key in (*sizes, "shared_expert_intermediate_size") if key in own}
    wide |= {
        key: 64
        for key in ("head_dim", "query_pre_attn_scalar", "hidden_size_per_layer_input")
        if key in own
    }
    wide |= {key: 8 for key in ("num_hidden_layers", "n_layer") if key in own}
    if "layer_types" in own:
        wide["layer_types"] = own["layer_types"][:2] * 4
    return wide | (
        {"num_experts": 8, "intermediate_size": 256} if family.model_type == "mixtral" else {}
    )


@each_family
def test_the_mixes_are_llama_quantizes(name, tmp_path):
    folder = tmp_path / "m"
    save_model(folder, FAMILY[name], **wide_settings(FAMILY[name]))
    floats = convert(folder)[0]
    for mix in (mix.name for mix in MIXES if mix.name != "Q2_K_S"):  # which needs an importance
        log = tool("llama-quantize", "--dry-run", floats, mix)[1]
        lines = re.findall(r"\] (\S+) +- \[.*type = +(\w+), size[^(\n]*(?:\((\w+)\))?", log)
        expected = {tensor: (new or old).upper() for tensor, old, new in lines}
        assert expected.keys() == gguf_types(floats).keys()
        report = gg.checkpoint.convert(folder, tmp_path / "ours.gguf", mix, dry_run=True)
        assert report["tensor_types"] == expected, mix
    shutil.rmtree(tmp_path)


def published(name):
    hub = pytest.importorskip("huggingface_hub")
    wanted = ["*.json", "model.safetensors", "1_Pooling/*"]
    return Path(
        hub.snapshot_download(name, allow_patterns=wanted, ignore_patterns=["onnx/*", "openvino/*"])
    )


def converted(name, tmp_path):
    folder, path = published(name), tmp_path / "m.gguf"
    warnings = "\n".join(gg.checkpoint.convert(folder, path, "F32")["warnings"])
    assert "doesn't know" not in warnings
    return folder, path, warnings


SENTENCE = "The naïve café in Zürich served 12 coffees; nobody paid, and it didn't close."


def test_the_real_minilm(tmp_path, llama_cpp):
    folder, path, _ = converted("sentence-transformers/all-MiniLM-L6-v2", tmp_path)
    library = pytest.importorskip("sentence_transformers")
    expected = library.SentenceTransformer(str(folder), device="cpu").encode(SENTENCE)
    vector = llama_cpp(path, SENTENCE).output
    assert_close(vector / np.linalg.norm(vector), expected, 5e-4)


@pytest.mark.parametrize(
    ("name", "loader", "text", "limit"),
    [
        ("openai-community/gpt2", "AutoModelForCausalLM", VARIED_TEXT[:80], 0.05),
        ("FacebookAI/xlm-roberta-base", "AutoModel", f"{SENTENCE} 日本語のテキスト, нещо", 0.03),
    ],
    ids=["gpt2", "xlm-roberta"],
)
def test_a_real_model(name, loader, text, limit, tmp_path, llama_cpp):
    (folder, path, _), transformers = converted(name, tmp_path), tiny_models.libraries()[1]
    run, ids = (
        llama_cpp(path, text),
        transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids,
    )
    # In float32, torch's own logits of GPT-2 are off by more than 1e-3 on some CPUs.
    expected = logits(getattr(transformers, loader).from_pretrained(folder).double(), ids)
    assert run.ids == ids
    errors = (run.output - expected).reshape(len(ids), -1)
    if loader == "AutoModelForCausalLM":  # a shift of all logits changes nothing
        errors -= errors.mean(-1, keepdims=True)
    assert_close(errors, 0, limit)
    assert_close(logits(gg_torch.load(path), ids), expected, 1e-3)
    path.unlink()


@pytest.mark.parametrize(
    ("name", "between"),
    [("mmarco-mMiniLMv2-L12-H384-v1", "</s></s>"), ("ms-marco-MiniLM-L6-v2", "[SEP]")],
)
def test_a_real_reranker(name, between, tmp_path, llama_cpp):
    folder, path, warnings = converted(f"cross-encoder/{name}", tmp_path)
    transformers = tiny_models.libraries()[1]
    model = getattr(transformers, SCORER).from_pretrained(folder).requires_grad_(False)
    pair = transformers.AutoTokenizer.from_pretrained(folder)(
        "Who paid?", SENTENCE, return_tensors="pt"
    )
    expected, run = model(**pair).logits.numpy(), llama_cpp(path, f"Who paid?{between}{SENTENCE}")
    assert run.ids == pair.input_ids[0].tolist()
    assert_close(gg_torch.load(path)(**pair).logits.numpy(), expected, 1e-4)
    if model.config.type_vocab_size > 1:  # llama.cpp gives every token the first type
        assert "its scores for pairs differ" in warnings
        expected = logits(model, run.ids)
    assert_close(run.output, expected.ravel(), 2e-2)
    path.unlink()
