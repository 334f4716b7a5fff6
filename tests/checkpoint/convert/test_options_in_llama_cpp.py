"""The mixes beside llama-quantize's, and edited and split files as llama.cpp runs them."""

import gguf
import llama_folders as folders
import numpy as np
import pytest
from importance_files import save_even_importance
from llama_folders import edit_json, gguf_types
from llama_tools import llama_quantize, logits, tool
from model_makers import run_gg, save_gguf

import gg.checkpoint

pytestmark = pytest.mark.full

MIXES = ["Q2_K", "Q2_K_S", "Q3_K", "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_K", "Q4_K_S", "Q4_K_M"]
MIXES += ["Q5_K", "Q5_K_S", "Q5_K_M", "Q6_K", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"]
MIXES += ["IQ4_NL", "IQ4_XS", "MXFP4_MOE"]
TEXT = "the <|start|>weather then"  # 12 tokens: llama-results needs a multiple of 4


def types_and_label(path):
    """Not with the gguf package, which takes ten times as long as the conversions."""
    with gg.checkpoint.open(path) as model:
        types = {name: getattr(t, "format", None) or t.dtype for name, t in model.items()}
        return types, model.metadata["general.file_type"]


@pytest.mark.parametrize("is_guided", [False, True])
@pytest.mark.parametrize(
    ("architecture", "layers", "key_heads", "experts", "width"),
    [
        ("llama", 19, 2, 0, 256),
        ("llama", 16, 4, 0, 256),
        ("llama", 17, 2, 0, 96),
        ("llama", 17, 8, 8, 256),
        ("llama", 16, 2, 4, 256),
        ("falcon", 32, 1, 0, 256),
        ("llama", 80, 4, 0, 256),
        ("llama", 80, 8, 0, 256),
        *((name, 80, 2, 0, 256) for name in ("qwen2", "deci", "olmo", "qwen3")),
    ],
)
def test_the_types_are_llama_quantizes(
    tmp_path, architecture, layers, key_heads, experts, width, is_guided
):
    writer_calls = {"block_count": layers, "context_length": 32, "embedding_length": 256}
    writer_calls |= {"feed_forward_length": 256, "head_count": 8, "head_count_kv": key_heads}
    writer_calls |= {"layer_norm_rms_eps": 1e-5, "layer_norm_eps": 1e-5}
    writer_calls |= {"expert_count": experts, "expert_used_count": min(experts, 2)}

    def describe(writer):
        writer.arch = architecture
        writer.kv_data[0].clear()
        writer.add_architecture()
        for name, value in writer_calls.items():
            getattr(writer, f"add_{name}")(value)

    parts = ["attn_qkv" if architecture == "falcon" else "attn_v"]
    if layers < 80:  # being a 70B model changes only the values' type
        parts += ["attn_k", "attn_q", "attn_output", "ffn_up"]
        parts += ["ffn_down_exps", "ffn_down_shexp", "ffn_gate_inp"] if experts else ["ffn_down"]
    names = [f"blk.{layer}.{part}.weight" for part in parts for layer in range(layers)]
    names += ["token_embd.weight", "output.weight"][: 1 + layers % 2]
    tensors = {n: np.zeros((experts,) * ("_exps" in n) + (2, width), np.float32) for n in names}
    source, ours = save_gguf(tmp_path / "f32.gguf", tensors, describe), tmp_path / "ours.gguf"
    matrix = save_even_importance(tmp_path / "i.gguf", tensors) if is_guided else None
    for mix in MIXES:
        if mix == "Q2_K_S" and not is_guided:  # which llama-quantize refuses
            continue
        theirs = llama_quantize(source, mix, *["--imatrix", matrix] * is_guided)
        gg.checkpoint.convert(source, ours, mix, importance=matrix, overwrite=True)
        assert types_and_label(ours) == types_and_label(theirs), mix


@pytest.fixture
def model(tmp_path):
    folders.save_model(tmp_path / "model", hidden_size=256, intermediate_size=256, head_dim=32)
    return tmp_path / "model"


def logits_of(path):
    return logits(path, TEXT, "-t", 1)[1]


@pytest.mark.parametrize("options", [{}, {"metadata": {"general.alignment": 128}}])
@pytest.mark.parametrize("size", ["300K", 1])
def test_parts_run_as_the_whole_does(model, tmp_path, size, options):
    gg.checkpoint.convert(model, tmp_path / "whole.gguf", "Q8_0")
    parts = gg.checkpoint.convert(model, tmp_path / "m.gguf", "Q8_0", split_size=size, **options)[
        "files"
    ]
    assert len(parts) > 2
    expected = logits_of(tmp_path / "whole.gguf")
    np.testing.assert_array_equal(logits_of(tmp_path / parts[0]), expected)
    if not options:  # llama-gguf-split pads to 32 bytes, whatever the file says
        tool("llama-gguf-split", "--merge", tmp_path / parts[0], tmp_path / "merged.gguf")
        np.testing.assert_array_equal(logits_of(tmp_path / "merged.gguf"), expected)


def test_an_edit_of_a_file_that_gg_cannot_decode_takes_effect(model, tmp_path):
    files = []
    for theta in (5000, 1000000):
        edit_json(model / "config.json", rope_theta=theta)
        gg.checkpoint.convert(model, tmp_path / "f32.gguf", "F32", overwrite=True)
        files.append(
            llama_quantize(tmp_path / "f32.gguf", "IQ3_S").rename(tmp_path / f"{theta}.gguf")
        )
    assert "IQ3_S" in gguf_types(files[0]).values()
    edits = "--set", "llama.rope.freq_base=1000000", "--set", "general.name=2"
    assert run_gg("convert", files[0], tmp_path / "new.gguf", *edits).returncode == 0
    old, expected = map(logits_of, files)
    assert not np.array_equal(old, expected)
    np.testing.assert_array_equal(logits_of(tmp_path / "new.gguf"), expected)


def test_a_file_that_is_no_mix_runs_without_a_file_type(model, tmp_path):
    gg.checkpoint.convert(model, tmp_path / "f32.gguf", "F32")
    types = {"*attn_q*": "bf16", "*ffn_up*": "Q5_1"}
    gg.checkpoint.convert(model, tmp_path / "m.gguf", "Q6_K", pure=True, types=types)
    assert "general.file_type" not in gguf.GGUFReader(tmp_path / "m.gguf").fields
    found, expected = logits_of(tmp_path / "m.gguf"), logits_of(tmp_path / "f32.gguf")
    assert np.abs(found - expected).max() < 0.2 * expected.std()
