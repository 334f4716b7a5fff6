"""Calibrated files in an unchanged llama.cpp, and `evaluate` beside llama-perplexity."""

import re
from pydoc_data.topics import topics

import pytest
from calibration_trials import WINDOW, save_model, save_text
from downloads import download
from llama_tools import tool

from gg.checkpoint import convert, evaluate

pytestmark = pytest.mark.full


def their_divergences(reference, paths, text, *options):
    base = ("--kl-divergence-base", reference.with_suffix(".kld"), *options)
    tool("llama-perplexity", "-m", reference, "-f", text, "--no-escape", *base)
    return [printed_divergence("-m", path, "--kl-divergence", *base) for path in paths]


def printed_divergence(*arguments):
    """On a busy machine, it can exit before its logging thread has printed the summary."""
    for _ in range(5):
        if found := re.search(
            r"Mean +KLD: +([\d.]+)", "".join(tool("llama-perplexity", *arguments))
        ):
            return float(found[1])
    pytest.fail("llama-perplexity printed no divergence")


@pytest.mark.parametrize("model_type", ["llama", "qwen3_moe", "gpt2"])
def test_llama_cpp_sees_the_gain(tmp_path, tiny, model_type):
    folder = tmp_path / "model"
    save_model(folder, model_type)
    reference, *paths = (tmp_path / f"{name}.gguf" for name in ("f32", "plain", "mix", "bits"))
    convert(folder, reference, "float32")
    size = convert(folder, paths[0], "Q4_0")["bits_per_value"]
    convert(folder, paths[1], "Q4_0", calibrate=True, text=tiny.text)
    convert(folder, paths[2], bits=size, text=tiny.text)
    text = save_text(tmp_path / "other.txt", 3000, seed=5)
    plain, *calibrated = their_divergences(reference, paths, text, "-c", WINDOW, "-t", 1)
    assert max(calibrated) < 0.7 * plain


def test_evaluate_agrees_with_llama_perplexity(tmp_path):
    folder = download("HuggingFaceTB/SmolLM2-135M-Instruct")
    reference, path, text = tmp_path / "f32.gguf", tmp_path / "q4.gguf", tmp_path / "text.txt"
    convert(folder, reference, "float32")
    convert(folder, path, "Q4_K_M")
    text.write_text(" ".join(topics["execmodel"].split())[:6000], encoding="utf-8")
    ours = evaluate(path, folder, text=text)
    assert ours["tokens"] == 2 * 255
    (theirs,) = their_divergences(reference, [path], text, "-c", 512)
    assert ours["kl_divergence"]["value"] == pytest.approx(theirs, rel=0.1)
