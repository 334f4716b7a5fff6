"""What gg.checkpoint.convert makes of a model folder."""

import os

import numpy as np
import pytest
import safetensors.numpy
from model_makers import (
    INDEX,
    as_cache_snapshot,
    normal,
    read_json,
    save,
    save_json,
    save_sharded,
    stored,
    tree,
)

import gg.checkpoint


@pytest.fixture
def src(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def dst(tmp_path):
    return tmp_path / "converted"


def add_files(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"content of {name}")


def files_in(folder):
    return sorted(name for name, content in tree(folder).items() if content is not None)


@pytest.mark.parametrize("way", ["folder", "index", "snapshot"])
def test_a_sharded_model(tmp_path, src, dst, way):
    tensors = save_sharded(src)
    if way == "snapshot":
        src = as_cache_snapshot(src, tmp_path / "cache")
    before = tree(src)
    report = gg.checkpoint.convert(src / INDEX if way == "index" else src, dst, "fp16")

    assert tree(src) == before
    assert files_in(dst) == sorted(before) == report["files"]
    assert not any(path.is_symlink() for path in dst.iterdir())
    assert read_json(dst / "config.json") == {"model_type": "toy", "torch_dtype": "float16"}
    index = read_json(dst / INDEX)
    assert index["weight_map"] == read_json(src / INDEX)["weight_map"]
    assert index["metadata"] == {"total_parameters": 56, "total_size": 53 * 2 + 3 * 8}
    for name, shard in index["weight_map"].items():
        expected = tensors[name] if name == "ids" else tensors[name].astype(np.float16)
        actual = safetensors.numpy.load_file(dst / shard)[name]
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_small_files_are_carried_over_and_stale_weights_are_not(src, dst):
    save(src / "model.safetensors")
    carried = [".gitattributes", "README.md", "tokenizer.json", "tokenizer.model", "modeling_x.py"]
    carried += ["1_Pooling/config.json", "additional_chat_templates/tools.jinja", "README.pt.md"]
    stale = ["pytorch_model.bin", "pytorch_model.bin.index.json", "tf_model.h5", "rust_model.ot"]
    stale += ["flax_model.msgpack", "model.onnx.data", "64.tflite", "optimizer.pt", "m.Q4.gguf"]
    stale += ["consolidated.safetensors", INDEX, "model.ckpt.data-00000-of-00001", "large.dat"]
    exports = [".git/HEAD", "onnx/model.onnx", "onnx/config.json", "original/consolidated.00.pth"]
    exports += ["coreml/m.mlpackage/Manifest.json", "coreml/m.mlpackage/Data/weight.bin"]
    add_files(src, carried + stale + exports)
    os.truncate(src / "large.dat", 100 * 2**20 + 1)
    (src / "dangling").symlink_to("nowhere")
    (src / "loop").symlink_to("..")
    os.mkfifo(src / "pipe")

    report = gg.checkpoint.convert(src, dst, "bf16")
    assert files_in(dst) == sorted([*carried, "model.safetensors"])
    assert all((dst / name).read_text() == f"content of {name}" for name in carried)
    others = [".git", "onnx", "coreml", "original", "dangling", "loop", "pipe"]
    assert report["left_out"] == sorted(stale + others)


def test_models_in_subfolders_are_converted_too(src, dst):
    save_json(src / "model_index.json", {"_class_name": "Pipeline"})
    save(src / "unet" / "diffusion_pytorch_model.safetensors")
    save(src / "unet" / "diffusion_pytorch_model.fp16.safetensors")
    save_sharded(src / "text_encoder")
    save_json(src / "scheduler" / "config.json", {"steps": 50})
    report = gg.checkpoint.convert(src, dst, "bf16")
    assert report["left_out"] == ["unet/diffusion_pytorch_model.fp16.safetensors"]
    assert stored(dst / "unet" / "diffusion_pytorch_model.safetensors")["w"][0] == "BF16"
    assert gg.checkpoint.open(dst / "text_encoder")["head"].dtype.name == "bfloat16"
    assert read_json(dst / "text_encoder" / "config.json")["torch_dtype"] == "bfloat16"
    assert tree(dst / "scheduler") == tree(src / "scheduler")


def test_an_index_with_shards_in_a_subfolder_gets_every_tensor(src, dst):
    save(src / "parts" / "one.safetensors", {"a": normal(2), "unlisted": normal(3)})
    save_json(src / INDEX, {"weight_map": {"a": "./parts/one.safetensors"}, "note": 1})
    assert gg.checkpoint.convert(src, dst, "fp16")["tensors_cast"] == 2
    assert read_json(dst / INDEX) == {
        "weight_map": dict.fromkeys(["a", "unlisted"], "parts/one.safetensors"),
        "note": 1,
        "metadata": {"total_size": 10},
    }


@pytest.mark.parametrize(
    ("config", "changes"),
    [
        ({"dtype": "float32", "name": "é", "limit": [0.0, float("inf")]}, {"dtype": "bfloat16"}),
        ({"torch_dtype": None}, {"torch_dtype": "bfloat16"}),
        ({"model_type": "toy"}, {"torch_dtype": "bfloat16", "dtype": "bfloat16"}),
        ({"dtype": "float16", "quantization_config": None}, {"dtype": "bfloat16"}),
        (
            {"dtype": "float32", "text_config": {"dtype": "float32"}, "vision_config": {"n": 1}},
            {"dtype": "bfloat16", "text_config": {"dtype": "bfloat16"}},
        ),
        (
            {"dtype": "float32", "data": {"dtype": "float32"}, "ids_config": {"dtype": "int64"}},
            {"dtype": "bfloat16"},
        ),
    ],
)
def test_the_dtype_in_the_configuration(src, dst, config, changes):
    save(src / "model.safetensors")
    save_json(src / "config.json", config)
    gg.checkpoint.convert(src, dst, "bf16")
    assert list(read_json(dst / "config.json").items()) == list((config | changes).items())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_saved_on_windows_converts_the_same(tmp_path, src, dst, encoding):
    save_sharded(src)
    gg.checkpoint.convert(src, tmp_path / "plain", "bf16")
    for path in (src / INDEX, src / "config.json"):
        path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    gg.checkpoint.convert(src, dst, "bf16")
    assert tree(dst) == tree(tmp_path / "plain")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"quantization_config": {"quant_method": "awq"}}', "quantised"),
        ('{"text_config": {"quantization_config": {"bits": 4}}}', "quantised"),
        ('{"quantization": {"bits": 4}}', "quantised"),
        ('{\n"n": 1\n"m": 2}', "not valid JSON.*line 3"),
        ("[]", "not a JSON object"),
    ],
)
def test_a_configuration_that_stops_the_conversion(src, dst, text, cause):
    save(src / "model.safetensors")
    (src / "config.json").write_text(text)
    with pytest.raises(ValueError, match=f"config.json: .*{cause}"):
        gg.checkpoint.convert(src, dst, "bf16")
    assert not dst.exists()


def test_overflow_in_the_last_shard_leaves_nothing(tmp_path, src, dst):
    save_sharded(src)
    last = {"head": normal(4, 6), "norm": np.full(5, 1e6, "f4")}
    save(src / "model-00002-of-00002.safetensors", last)
    with pytest.raises(OverflowError, match=r"00002-of-00002\.safetensors: tensor 'norm'"):
        gg.checkpoint.convert(src, dst, "fp16")
    assert os.listdir(tmp_path) == [src.name]
