"""Our GGUF files in llama.cpp's own tools, beside llama-quantize."""

import shutil
from pydoc_data.topics import topics

import llama_folders as folders
import numpy as np
import pytest
from downloads import download
from llama_folders import gguf_types, read_gguf
from llama_probe import VARIED_TEXT
from llama_tools import llama_quantize, logits, token_ids, tool
from model_makers import run_gg
from scipy.special import log_softmax

import gg.checkpoint

pytestmark = pytest.mark.full


def own_ids(folder, text):
    tokenizers = pytest.importorskip("tokenizers")
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


def divergence(reference, other):
    """The mean KL divergence of logits from log-probabilities."""
    return float(np.mean(np.sum(np.exp(reference) * (reference - log_softmax(other, -1)), -1)))


@pytest.mark.parametrize("format", ["gguf", "dat"])
def test_a_matrix_from_llama_imatrix_lowers_the_divergence(tmp_path, format):
    folder, source = tmp_path / "model", tmp_path / "f32.gguf"
    tensors = folders.save_model(folder, hidden_size=256, intermediate_size=256, head_dim=32)
    for name in tensors:  # a few loud channels, as real models have
        if "layernorm" in name:
            tensors[name] = np.where(np.arange(256) % 32 == 5, 2, 0.1).astype(np.float32)
    gg.checkpoint.save(folder / "model.safetensors", tensors, overwrite=True)
    gg.checkpoint.convert(folder, source, "F32")
    (tmp_path / "text").write_text(topics["assignment"][:600])
    matrix = tmp_path / f"imatrix.{format}"
    options = ["-c", 128, "-b", 128, "--output-format", format, "-t", 1]
    tool("llama-imatrix", "-m", source, "-f", tmp_path / "text", "-o", matrix, *options)

    text = topics["for"][:120]
    reference, results = log_softmax(logits(source, text, "-t", 1)[1], -1), []
    for importance in (None, matrix):
        ours = tmp_path / "ours.gguf"
        report = gg.checkpoint.convert(
            folder, ours, "Q4_K_M", importance=importance, overwrite=True
        )
        results.append(divergence(reference, logits(ours, text, "-t", 1)[1]))
    assert report["warnings"] == []
    assert results[1] < 0.8 * results[0]
    theirs = read_gguf(llama_quantize(source, "Q4_K_M", "--imatrix", matrix))[0]
    paths = {"quantize.imatrix.file": matrix, "quantize.imatrix.dataset": tmp_path / "text"}
    assert {key: theirs[key][1] for key in paths} == {key: str(p) for key, p in paths.items()}
    assert read_gguf(ours)[0] == theirs | {key: ("STRING", p.name) for key, p in paths.items()}


def passages(count=12):
    """From all over Python's reference. On one subject alone, a divergence varies by a tenth."""
    texts = sorted({" ".join(text.split()) for text in topics.values() if len(text) > 1500})
    return [texts[number * len(texts) // count][:750] for number in range(count)]


def logits_of_passages(model):
    return (logits(model, text, "-t", 1, "-c", 512)[1] for text in passages())


@pytest.fixture(scope="module")
def smollm(tmp_path_factory):
    """Its folder, its F16 file, and that file's log-probabilities for some English."""
    folder, scratch = (
        download("HuggingFaceTB/SmolLM2-135M-Instruct"),
        tmp_path_factory.mktemp("smol"),
    )
    gg.checkpoint.convert(folder, scratch / "f16.gguf", "F16")
    reference = [log_softmax(each, -1) for each in logits_of_passages(scratch / "f16.gguf")]
    yield folder, scratch / "f16.gguf", reference
    shutil.rmtree(scratch)


@pytest.mark.parametrize("dtype", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_smollm2_from_its_folder(smollm, dtype):
    folder, f16, reference = smollm
    ours, theirs = f16.with_name(f"{dtype}.gguf"), llama_quantize(f16, dtype)
    without_torch = "import sys; sys.modules['torch'] = sys.modules['transformers'] = None"
    assert run_gg("convert", folder, ours, "--dtype", dtype, prelude=without_torch).returncode == 0
    assert gguf_types(ours) == gguf_types(theirs)

    text = f"<|im_start|>user\n{VARIED_TEXT}<|im_end|>"
    assert token_ids(ours, text) == own_ids(folder, text)
    chat = ["--jinja", "-cnv", "-st", "-p", "Hi", "-n", 1, "-c", 256, "-t", 1, "--no-warmup"]
    assert "named SmolLM" in "".join(tool("llama-completion", "-m", ours, *chat))
    lengths = list(map(len, reference))
    results = [list(map(divergence, reference, logits_of_passages(p))) for p in (ours, theirs)]
    mine, its = np.average(results, axis=1, weights=lengths)
    print(f"KL divergence over {sum(lengths)} tokens: gg {mine:.4g}, llama-quantize {its:.4g}")
    print("by passage, gg's over llama-quantize's:", np.divide(*results).round(2))
    assert mine <= its
