"""What calibration does to a model, judged by transformers on text that it didn't see."""

import numpy as np
import pytest
import tiny_models
from adapter_folders import save_adapter
from calibration_trials import (
    FAMILY,
    blocks,
    divergence,
    ids_of,
    prose,
    save_model,
    save_text,
    values,
)
from llama_folders import gguf_types
from model_makers import normal

import gg.checkpoint
from gg.checkpoint import convert

QUICK_FAMILIES = ("qwen3_moe", "bert")
FORMATS = ("Q8_0", "Q6_K", "Q5_1", "Q5_0", "Q5_K", "Q4_1", "Q4_0", "Q4_K", "IQ4_NL", "IQ4_XS")
FORMATS += ("MXFP4", "Q3_K", "Q2_K")


def gain(model, folder, text, dtype="Q4_0", **options):
    """The calibrated file's divergence over the plain one's, and the report."""
    plain, calibrated = folder.parent / "plain.gguf", folder.parent / "calibrated.gguf"
    convert(folder, plain, dtype, pure=True, overwrite=True, **options)
    options |= {"calibrate": True, "text": text}
    report = convert(folder, calibrated, dtype, pure=True, overwrite=True, **options)
    assert gguf_types(plain) == gguf_types(calibrated)
    return divergence(model, folder, calibrated) / divergence(model, folder, plain), report


def changed(tmp_path, change, model_type="llama", **settings):
    model = save_model(tmp_path / "model", model_type, **settings)
    change(model.model)
    model.save_pretrained(tmp_path / "model")
    return model, tmp_path / "model"


@pytest.mark.parametrize(
    "model_type",
    [
        pytest.param(name, marks=[pytest.mark.full] * (name not in QUICK_FAMILIES))
        for name in FAMILY
    ],
)
def test_every_family_gains_and_every_multiplied_matrix_is_calibrated(tmp_path, tiny, model_type):
    model = save_model(tmp_path / "model", model_type)
    ratio, report = gain(model, tmp_path / "model", tiny.text)
    assert ratio < 0.7
    only_looked_up = ["per_layer_token_embd.weight"] * (model_type == "gemma4_text")
    assert report["calibration"]["uncalibrated_tensors"] == only_looked_up
    plain, calibrated = blocks(tmp_path / "plain.gguf"), blocks(tmp_path / "calibrated.gguf")
    differing = {name for name in plain if not np.array_equal(plain[name], calibrated[name])}
    quantized = {tensor["name"] for tensor in report["quantized_tensors"]}
    assert differing == quantized - set(only_looked_up)


@pytest.mark.full
@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gains(tmp_path, tiny, format):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "num_hidden_layers": 1}
    model = save_model(tmp_path / "model", **sizes)
    for weight in model.parameters():
        weight *= 0.4 if weight.dim() == 2 else 1
    model.save_pretrained(tmp_path / "model")
    ratio, report = gain(model, tmp_path / "model", tiny.text, format)
    assert report["tensor_types"]["blk.0.ffn_down.weight"] == format
    assert ratio < 0.8


@pytest.mark.full
def test_a_rerankers_head_is_calibrated_too(tmp_path, tiny):
    options = {"loader": "AutoModelForSequenceClassification", "num_labels": 1}
    save_model(tmp_path / "model", "bert", **options)
    report = convert(tmp_path / "model", tmp_path / "m.gguf", bits=12, text=tiny.text)
    assert report["calibration"]["uncalibrated_tensors"] == []
    assert all(choice["divergences"] for choice in report["calibration"]["choices"])


@pytest.mark.full
def test_two_runs_on_several_threads_give_the_same_file(tmp_path, short_own_text):
    save_model(tmp_path / "model", hidden_size=256, intermediate_size=512, num_hidden_layers=1)
    gg.cpu.set_num_threads(2)
    for name in ("a.gguf", "b.gguf"):
        convert(tmp_path / "model", tmp_path / name, bits=4.5)
    assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()


def test_own_text_gains_and_gives_the_same_file_twice(tmp_path, tiny, short_own_text):
    ratio, report = gain(tiny.model, tiny.folder, None)
    assert ratio < 0.9
    assert (report["calibration"]["text"], report["calibration"]["tokens"]) == ("own", 2560)
    torch = tiny_models.libraries()[0]
    torch.manual_seed(1)
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with torch.inference_mode(), torch.autocast("cpu"):
        convert(tiny.folder, tmp_path / "again.gguf", "Q4_0", pure=True, calibrate=True)
    first = tiny.folder.parent / "calibrated.gguf"
    assert (tmp_path / "again.gguf").read_bytes() == first.read_bytes()
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


@pytest.mark.full
def test_a_gguf_of_floats_gives_the_blocks_that_its_folder_does(tmp_path, tiny):
    convert(tiny.folder, tmp_path / "f32.gguf", "float32")
    for name, source in (("a.gguf", tiny.folder), ("b.gguf", tmp_path / "f32.gguf")):
        convert(source, tmp_path / name, "Q4_0", calibrate=True, text=tiny.text)
    np.testing.assert_equal(blocks(tmp_path / "a.gguf"), blocks(tmp_path / "b.gguf"))


@pytest.mark.full
def test_an_adapter_is_merged_first(tmp_path, tiny):
    a, b, up = normal(4, 64) / 2, normal(96, 4, seed=1) / 2, "model.layers.0.mlp.up_proj"
    factors = {f"{up}.lora_A.weight": a, f"{up}.lora_B.weight": b}
    adapter = save_adapter(tmp_path / "adapter", factors)
    model = save_model(tmp_path / "model")
    model.get_parameter(f"{up}.weight").numpy()[...] += b @ a / 2
    assert gain(model, tmp_path / "model", tiny.text, adapter=adapter)[0] < 0.7


@pytest.mark.full
def test_kept_tensors_stay_and_later_ones_still_gain(tmp_path, tiny):
    ratio, _ = gain(tiny.model, tiny.folder, tiny.text, keep=["blk.0.attn_*", "*ffn_down*"])
    assert ratio < 0.7
    found = values(tiny.folder.parent / "calibrated.gguf", "blk.1.ffn_down.weight")
    np.testing.assert_array_equal(found, tiny.model.model.layers[1].mlp.down_proj.weight)


def test_a_column_that_is_always_zero_is_rounded_as_usual_and_reported(tmp_path, tiny):
    def silence(model):
        model.layers[0].post_attention_layernorm.weight[[5, 40]] = 0

    model, folder = changed(tmp_path, silence)
    ratio, report = gain(model, folder, tiny.text)
    gate, name = "blk.0.ffn_gate.weight", "blk.0.ffn_up.weight"
    assert report["calibration"]["unused_columns"] == {gate: [5, 40], name: [5, 40]}
    assert any("4 columns not calibrated" in w and name in w for w in report["warnings"])
    source = model.model.layers[0].mlp.up_proj.weight.numpy()
    plain, calibrated = (
        np.std((values(tmp_path / file, name) - source)[:, [5, 40]])
        for file in ("plain.gguf", "calibrated.gguf")
    )
    assert calibrated < 1.3 * plain
    assert ratio < 0.7


def test_an_expert_that_no_token_chose_is_rounded_as_usual_and_reported(tmp_path, tiny):
    def shun(model):
        model.layers[1].mlp.router.bias[2] = -1e4

    model, folder = changed(tmp_path, shun, "gpt_oss")
    _, report = gain(model, folder, tiny.text)
    names = [f"blk.1.ffn_{part}_exps.weight" for part in ("gate", "up", "down")]
    assert report["calibration"]["unused_experts"] == dict.fromkeys(names, [2])  # noqa: RUF024
    assert any("no token chose" in warning for warning in report["warnings"])
    plain, calibrated = blocks(tmp_path / "plain.gguf"), blocks(tmp_path / "calibrated.gguf")
    for name in names:
        same = [np.array_equal(*pair) for pair in zip(plain[name], calibrated[name], strict=True)]
        assert same == [False, False, True, False]


@pytest.mark.full
def test_fewer_tokens_than_columns_do_no_worse_than_the_diagonal(tmp_path, monkeypatch):
    model = save_model(tmp_path / "model", intermediate_size=1024, num_hidden_layers=1)
    text = save_text(tmp_path / "short.txt", 400)
    whole, report = gain(model, tmp_path / "model", text)
    assert report["calibration"]["tokens"] == 256
    factor = gg.cpu._factor
    monkeypatch.setattr(gg.cpu, "_factor", lambda h, tokens: factor(np.diag(np.diag(h)), tokens))
    diagonal, _ = gain(model, tmp_path / "model", text)
    assert whole < diagonal


@pytest.mark.full
def test_one_input_channel_a_thousand_times_the_others(tmp_path, tiny, monkeypatch):
    def amplify(model):
        model.layers[0].mlp.up_proj.weight[7] *= 1000
        model.layers[0].mlp.down_proj.weight[:, 7] /= 100

    model, folder = changed(tmp_path, amplify)
    whole, _ = gain(model, folder, tiny.text)
    factor = gg.cpu._factor
    monkeypatch.setattr(gg.cpu, "_factor", lambda h, tokens: factor(np.diag(np.diag(h)), tokens))
    diagonal, _ = gain(model, folder, tiny.text)
    assert whole < diagonal < 1


def test_a_tied_output_follows_its_inputs_and_stays_a_good_embedding(tmp_path, tiny):
    def skew(model):
        model.layers[1].mlp.down_proj.bias *= 100

    model, folder = changed(tmp_path, skew, tie_word_embeddings=True, mlp_bias=True)
    ratio, _ = gain(model, folder, tiny.text, keep="blk.*", types={"token_embd*": "Q4_0"})
    assert ratio < 0.9
    source = model.lm_head.weight.numpy()
    plain, calibrated = (
        values(tmp_path / file, "token_embd.weight") - source
        for file in ("plain.gguf", "calibrated.gguf")
    )
    ids = tiny_models.libraries()[0].from_numpy(ids_of(folder, prose(600, seed=3)))
    inputs = model.model(ids)[0].numpy()
    assert np.std(inputs @ calibrated.T) < 0.6 * np.std(inputs @ plain.T)
    assert calibrated.std() < 1.5 * plain.std()


def test_blocks_of_a_quantised_source_are_made_anew(tmp_path, tiny):
    source, result = tmp_path / "q4.gguf", tmp_path / "again.gguf"
    convert(tiny.folder, source, "Q4_0")
    with pytest.raises(ValueError, match="is quantised, as"):
        convert(source, result, "Q4_0", calibrate=True, text=tiny.text)
    report = convert(source, result, "Q4_0", calibrate=True, text=tiny.text, dequantize=True)
    assert report["tensors_quantized"] == 2 * 7 + 2
    with pytest.raises(ValueError, match="no tensor gets new blocks"):
        convert(source, tmp_path / "kept.gguf", "Q4_0", calibrate=True, keep="*", dequantize=True)


def notes(path):
    metadata = gg.checkpoint.open(path).metadata
    return {key.rpartition(".")[2]: metadata[key] for key in metadata if "calibration" in key}


def test_the_metadata_tells_of_calibration_only_while_it_is_true(tmp_path, tiny):
    (text := tmp_path / "private-diary.txt").write_text(prose(600))
    first = tmp_path / "first.gguf"
    convert(tiny.folder, first, "Q8_0", calibrate=True, text=text)
    assert notes(first) == {"text": "given"}
    assert b"private-diary" not in first.read_bytes()
    convert(first, tmp_path / "renamed.gguf", metadata={"general.name": "other"})
    assert notes(tmp_path / "renamed.gguf") == {"text": "given"}
    for dtype in ("Q4_0", "fp16"):
        convert(first, tmp_path / f"{dtype}.gguf", dtype, dequantize=True)
        assert notes(tmp_path / f"{dtype}.gguf") == {}
