"""gg diff of a Hugging Face folder and a GGUF."""

import json

import gguf
import llama_folders as folders
import numpy as np
import pytest
import tiny_models
from adapter_folders import save_adapter
from family_folders import save_mxfp4
from model_makers import normal, save

import gg.checkpoint
from gg._cli import main
from gg.checkpoint._models.families import FAMILIES

KEYS = "model.layers.1.self_attn.k_proj.weight"


@pytest.fixture
def diff(capsys):
    def run(a, b):
        status = main(["diff", str(a), str(b), "--json"])
        return status, json.loads(capsys.readouterr().out)

    return run


def converted(folder, dtype="F32", **options):
    gg.checkpoint.convert(folder, folder.with_suffix(".gguf"), dtype, overwrite=True, **options)
    return folder.with_suffix(".gguf")


def test_one_changed_value_is_found_in_either_order(tmp_path, diff):
    tensors = folders.save_model(folder := tmp_path / "model")
    path = converted(folder)
    status, result = diff(folder, path)
    assert (status, result["tensors_equal"], result["warnings"]) == (0, len(tensors), [])
    tensors[KEYS][1, 5] += 1
    save(folder / "model.safetensors", tensors)
    for side, order in (("a", (folder, path)), ("b", (path, folder))):
        status, result = diff(*order)
        (row,) = result["changed"]
        assert (status, row["name"], row[side]["name"]) == (1, "blk.1.attn_k.weight", KEYS)
        assert (row["changed"], row["largest"]) == (1, pytest.approx(1))


def test_the_error_of_blocks_is_that_of_the_reordered_rows(tmp_path, diff):
    original = folders.save_model(folder := tmp_path / "model")[KEYS]
    path = converted(folder, "Q4_0")
    stored = folders.read_gguf(path)[1]["blk.1.attn_k.weight"]
    values = gguf.dequantize(stored.data, stored.tensor_type)
    gaps = values.reshape(2, 2, 2, 32).swapaxes(1, 2).reshape(8, 32).astype("f8") - original
    row = next(row for row in diff(folder, path)[1]["changed"] if row["a"]["name"] == KEYS)
    assert (row["b"]["type"], row["largest"]) == ("Q4_0", np.abs(gaps).max())
    assert row["rms"] == pytest.approx(np.sqrt(np.mean(gaps**2)))


def test_another_models_file_lacks_tensors_or_has_other_shapes(tmp_path, diff):
    folders.save_model(tmp_path / "model")
    folders.save_model(tmp_path / "other", num_hidden_layers=1, intermediate_size=32)
    status, result = diff(tmp_path / "model", converted(tmp_path / "other"))
    assert (status, len(result["missing"]), len(result["reshaped"])) == (1, 9, 3)


def test_a_folders_adapter_is_merged_as_in_the_conversion(tmp_path, diff):
    folders.save_model(folder := tmp_path / "model")
    path, stem = converted(folder), KEYS.removesuffix(".weight")
    factors = {f"{stem}.lora_A.weight": normal(2, 32), f"{stem}.lora_B.weight": normal(8, 2)}
    save_adapter(folder, factors, r=2)
    assert [row["name"] for row in diff(folder, path)[1]["changed"]] == ["blk.1.attn_k.weight"]
    assert diff(folder, converted(folder))[0] == 0


def test_an_unknown_family_is_compared_by_name_and_says_why(tmp_path, diff):
    folders.save_model(folder := tmp_path / "model")
    path = converted(folder)
    folders.edit_json(folder / "config.json", model_type="mamba", architectures=None)
    status, result = diff(path, folder)
    assert (status, result["tensors_equal"]) == (1, 0)
    assert "in B: its names can't be translated" in result["warnings"][0]
    assert "'mamba'" in result["warnings"][0]


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.model_type)
def test_every_family(tmp_path, diff, family):
    """Each stored tensor in turn would take too long, so all change at once, by one value each."""
    tiny_models.save_model(folder := tmp_path / "model", family)
    path = converted(folder)
    status, result = diff(folder, path)
    assert (status, result["tensors"]) == (0, len(gguf.GGUFReader(path).tensors))
    with gg.checkpoint.open(folder) as file:
        tensors = {name: np.array(values) for name, values in file.items()}
    used = [name for name in tensors if "pooler" not in name]
    for name in used:
        tensors[name].flat[-1] += 0.5
    save(folder / "model.safetensors", tensors)
    status, result = diff(path, folder)
    assert (status, sum(row["changed"] for row in result["changed"])) == (1, len(used))


@pytest.mark.full
def test_gpt_oss_blocks_equal_their_repacked_and_their_decoded_form(tmp_path, diff):
    save_mxfp4(folder := tmp_path / "model")
    for dequantize, stored in ((False, "MXFP4"), (True, "F32")):
        path = converted(folder, dequantize=dequantize)
        assert folders.gguf_types(path)["blk.0.ffn_up_exps.weight"] == stored
        assert diff(folder, path)[0] == 0
