"""`bits`: the choice of each tensor's type."""

import itertools

import numpy as np
import pytest
from calibration_trials import FAMILY, divergence, save_model
from hypothesis import given, settings
from hypothesis import strategies as st
from llama_folders import gguf_types

import gg.checkpoint
from gg._cli import main
from gg.checkpoint import convert


def bits_of(path):
    tensors = gg.checkpoint.open(path).values()
    return 8 * sum(t.nbytes for t in tensors) / sum(t.size for t in tensors)


def test_it_beats_a_calibrated_mix_of_its_size(tmp_path, tiny):
    mix, chosen = tmp_path / "mix.gguf", tmp_path / "chosen.gguf"
    # The layers can undo all of the embedding's error on so few letters, which no price foresees.
    options = {"types": {"token_embd*": "Q8_0"}, "text": tiny.text}
    convert(tiny.folder, mix, "Q5_0", calibrate=True, **options)
    report = convert(tiny.folder, chosen, bits=bits_of(mix), **options)
    assert 0.98 * bits_of(mix) < bits_of(chosen) == report["bits_per_value"] <= bits_of(mix)
    found = divergence(tiny.model, tiny.folder, chosen)
    assert found < divergence(tiny.model, tiny.folder, mix)
    choices = report["calibration"]["choices"]
    matrices = {name: type for name, type in gguf_types(chosen).items() if type != "F32"}
    del matrices["token_embd.weight"]
    assert {choice["name"]: choice["type"] for choice in choices} == matrices
    assert "general.file_type" not in gg.checkpoint.open(chosen).metadata


@pytest.mark.full
def test_its_prices_are_what_each_tensor_costs(tmp_path, tiny):
    report = convert(tiny.folder, tmp_path / "no.gguf", bits=5, text=tiny.text, dry_run=True)
    prices = {c["name"]: c["divergences"]["Q5_0"] for c in report["calibration"]["choices"]}
    assert list(tmp_path.iterdir()) == []
    for name in ("token_embd.weight", "blk.1.ffn_down.weight", "output.weight"):
        path, others = tmp_path / f"{name}.gguf", [each for each in prices if each != name]
        options = {"types": {name: "Q5_0"}, "keep": others, "calibrate": True, "text": tiny.text}
        convert(tiny.folder, path, "Q5_0", **options)
        assert 0.5 < prices[name] / divergence(tiny.model, tiny.folder, path) < 2


@pytest.mark.full
def test_a_tensor_without_effect_gets_the_smallest_type(tmp_path, tiny):
    model = save_model(tmp_path / "model")
    model.model.layers[0].mlp.down_proj.weight.mul_(1e-3)
    model.save_pretrained(tmp_path / "model")
    report = convert(tmp_path / "model", tmp_path / "m.gguf", bits=7, text=tiny.text, dry_run=True)
    assert report["tensor_types"]["blk.0.ffn_up.weight"] == "MXFP4"
    assert report["tensor_types"]["blk.0.attn_v.weight"] == "Q8_0"


def test_the_users_own_choices_stand_and_count(tmp_path, tiny, capsys):
    path, options = tmp_path / "m.gguf", ["--type", "output.*=Q4_0", "--keep", "blk.0.attn_k.*"]
    arguments = [tiny.folder, path, "--bits", "6", "--text", tiny.text, "--split-size", "60K"]
    assert main(["convert", *map(str, arguments), *options]) == 0
    first = min(tmp_path.glob("m-00001-of-*.gguf"))
    tensors = gg.checkpoint.open(first)
    assert tensors["output.weight"].format == "Q4_0"
    assert tensors["blk.0.attn_k.weight"].dtype == np.float32
    assert 5.9 < bits_of(first) <= 6
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    listed = {row[0]: row[1] for row in rows if row and row[0] in tensors}
    assert len(listed) == 2 * 7
    assert all(tensors[name].format == type for name, type in listed.items())


def test_too_few_bits_are_refused_with_the_fewest_that_do(tmp_path, tiny):
    with pytest.raises(ValueError, match=r"at least \d\.\d+ bits per value") as caught:
        convert(tiny.folder, tmp_path / "m.gguf", bits=3, text=tiny.text)
    fewest = float(str(caught.value).split("at least ")[1].split()[0])
    report = convert(tiny.folder, tmp_path / "m.gguf", bits=fewest, text=tiny.text, dry_run=True)
    assert fewest - 0.011 < report["bits_per_value"] <= fewest


@pytest.mark.full
@pytest.mark.parametrize("model_type", FAMILY)
def test_every_family_gains_from_the_choice(tmp_path, tiny, model_type):
    folder, mix, chosen = tmp_path / "model", tmp_path / "mix.gguf", tmp_path / "chosen.gguf"
    model = save_model(folder, model_type)
    convert(folder, mix, "Q5_0")
    convert(folder, chosen, bits=bits_of(mix), text=tiny.text)
    assert bits_of(chosen) <= bits_of(mix)
    assert divergence(model, folder, chosen) < 0.6 * divergence(model, folder, mix)


OPTIONS = st.lists(st.tuples(st.integers(1, 300), st.floats(0, 1)), min_size=1, max_size=4)


@settings(deadline=None)
@given(st.lists(OPTIONS, max_size=5), st.integers(0, 900), st.sampled_from([1, 1_000_003]))
def test_the_choice_is_the_best_of_all_that_fit(tensors, room, unit):
    pytest.importorskip("transformers")
    from gg._calibrate.budget import Option, cheapest

    options = {
        f"t{n}": {f"o{i}": Option(size * unit, price) for i, (size, price) in enumerate(each)}
        for n, each in enumerate(tensors)
    }
    budget = (sum(min(each)[0] for each in tensors) + room) * unit
    chosen = [options[name][type] for name, type in cheapest(options, budget).items()]
    sets = itertools.product(*(each.values() for each in options.values()))
    best = min(sum(o.price for o in s) for s in sets if sum(o.nbytes for o in s) <= budget)
    assert len(chosen) == len(options)
    assert sum(option.nbytes for option in chosen) <= budget
    assert sum(option.price for option in chosen) == pytest.approx(best)
