"""`evaluate` and `gg eval`."""

import json

import numpy as np
import pytest
import tiny_models
from calibration_trials import WINDOW, ids_of, outputs, save_model, save_text

from gg._cli import main
from gg.checkpoint import convert, evaluate

FIGURES = ("kl_divergence", "kl_divergence_p99", "same_top_token")
FIGURES += ("perplexity", "reference_perplexity")


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """The tiny Llama with other values in one matrix."""
    folder = tmp_path_factory.mktemp("other")
    model = save_model(folder)
    model.model.layers[1].mlp.up_proj.weight[:8] = 0
    model.save_pretrained(folder)
    return folder, model


def test_the_figures_are_those_of_transformers_on_each_windows_second_half(tiny, other):
    result = evaluate(other[0], tiny.folder, text=tiny.text)
    ids, half = ids_of(tiny.folder, tiny.text.read_text()), WINDOW // 2
    q, p = (outputs(model, ids)[:, half:-1] for model in (other[1], tiny.model))
    divergences = (np.exp(p) * (p - q)).sum(-1)
    losses = [-np.take_along_axis(each, ids[:, half + 1 :, None], -1) for each in (q, p)]
    expected = [
        *(divergences.mean(), np.percentile(divergences, 99)),
        *((p.argmax(-1) == q.argmax(-1)).mean(), *(np.exp(loss.mean()) for loss in losses)),
    ]
    assert [result[name]["value"] for name in FIGURES] == pytest.approx(expected, rel=1e-3)
    assert (result["tokens"], result["text"]) == (divergences.size, "given")
    error = divergences.mean(1).std() / len(ids) ** 0.5
    assert result["kl_divergence"]["standard_error"] == pytest.approx(error, rel=0.2)


def test_a_model_is_no_distance_from_itself_in_either_form(tmp_path, tiny, short_own_text):
    convert(tiny.folder, tmp_path / "f32.gguf", "float32")
    result = evaluate(tiny.folder, tmp_path / "f32.gguf")
    assert abs(result["kl_divergence"]["value"]) < 1e-9
    assert result["same_top_token"] == {"value": 1, "standard_error": 0}
    assert (result["tokens"], result["text"]) == (4 * 127, "own")


@pytest.mark.full
def test_its_own_text_is_the_same_each_time_and_not_calibrations(tmp_path, tiny, monkeypatch):
    from gg._calibrate import writing

    written, write = [], writing.write
    monkeypatch.setattr(writing, "write", lambda *a: written.append(write(*a)) or written[-1])
    for module in ("calibration", "evaluation"):
        monkeypatch.setattr(f"gg._calibrate.{module}._OWN_TOKENS", WINDOW)
    convert(tiny.folder, tmp_path / "m.gguf", "Q4_0", calibrate=True)
    first, second = (evaluate(tmp_path / "m.gguf", tiny.folder) for _ in range(2))
    assert first == second
    assert first["kl_divergence"]["standard_error"] > 0
    assert np.mean(written[0] == written[1]) < 0.3


def test_the_command_prints_the_same_figures(tmp_path, tiny, other, capsys):
    text = save_text(tmp_path / "text.txt", 600)
    result = evaluate(other[0], tiny.folder, text=[text, text])
    command = ["eval", *map(str, (other[0], "--against", tiny.folder, *("--text", text) * 2))]
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == result
    assert main(command) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[3:]]
    shown = [float(row[-2].rstrip("%")) / (100 if "%" in row[-2] else 1) for row in rows]
    assert shown == pytest.approx([result[name]["value"] for name in FIGURES], rel=1e-3)


def test_what_cant_be_compared_is_refused(tmp_path, tiny):
    save_model(tmp_path / "larger", vocab_size=352)
    with pytest.raises(ValueError, match=r"has 352 tokens and .* has 340"):
        evaluate(tmp_path / "larger", tiny.folder)
    save_model(tmp_path / "bert", "bert")
    with pytest.raises(ValueError, match="it is a BertModel"):
        evaluate(tmp_path / "bert", tmp_path / "bert", text=tiny.text)
    (tmp_path / "empty.txt").touch()
    with pytest.raises(ValueError, match="has 0 tokens, and one window needs 255"):
        evaluate(tiny.folder, tiny.folder, text=tmp_path / "empty.txt")

    broken = save_model(tmp_path / "broken")
    broken.model.norm.weight[0] = np.nan
    broken.save_pretrained(tmp_path / "broken")
    with pytest.raises(ValueError, match="broken: its logits hold a NaN"):
        evaluate(tmp_path / "broken", tiny.folder, text=tiny.text)
    for path in (tmp_path / "broken").glob("tokenizer*"):
        path.unlink()
    with pytest.raises(ValueError, match="broken: transformers finds no tokenizer"):
        evaluate(tiny.folder, tmp_path / "broken")


def test_a_piece_is_sampled_from_the_models_own_probabilities():
    torch = tiny_models.libraries()[0]
    from gg._calibrate.writing import sample

    chances = np.array([0, 0.5, 0, 0.2, 0.3, 0])
    logits = torch.from_numpy(chances).float().log().expand(20_000, -1)
    found = np.bincount(sample(logits, np.random.default_rng(0)), minlength=6) / 20_000
    assert found == pytest.approx(chances, abs=0.01)
    assert not found[chances == 0].any()
