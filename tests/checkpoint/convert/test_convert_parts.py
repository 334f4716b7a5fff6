"""A converted folder has the weights and the configuration that its libraries look for."""

import os

import numpy as np
import pytest
from model_makers import INDEX, normal, read_json, refusal, save, save_json, stored, tree

import gg.checkpoint

UNET = "diffusion_pytorch_model"


@pytest.fixture
def src(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def dst(tmp_path):
    return tmp_path / "converted"


@pytest.fixture
def pipeline(src):
    parts = {name: ["diffusers", "Model"] for name in ("unet", "vae")}
    save_json(src / "model_index.json", {"_class_name": "Pipeline", **parts})
    save(src / "vae" / f"{UNET}.safetensors")
    save_json(src / "unet" / "config.json", {"_class_name": "Model"})
    return src


def save_shards(folder, pattern, index=None):
    names = [pattern.format(f"{number:05}-of-00002") for number in (1, 2)]
    for name in names:
        save(folder / name, {name: normal(2)})
    if index:
        save_json(folder / index, {"weight_map": {name: name for name in names}})
    return names


def types_in(path):
    return {dtype for dtype, _, _ in stored(path).values()}


@pytest.mark.parametrize(
    ("config", "added"),
    [
        ({"_class_name": "AutoencoderKL", "_diffusers_version": "0.43.0"}, False),
        ({"_class_name": "WanModel", "model_type": "t2v"}, False),
        ({"in_features": 8, "out_features": 4, "bias": True}, False),  # sentence-transformers
        ({"architecture": "resnet18", "num_classes": 10}, False),  # timm
        ({"dtype": "int64"}, False),
        ({"dtype": None}, False),
        ({"model_type": "gpt2"}, True),
        ({"architectures": ["BertModel"]}, True),
    ],
)
def test_only_the_configuration_of_transformers_gains_a_key(src, dst, config, added):
    save(src / "model.safetensors")
    save_json(src / "config.json", config)
    gg.checkpoint.convert(src, dst, "fp16")
    keys = dict.fromkeys(["torch_dtype", "dtype"] if added else [], "float16")
    assert read_json(dst / "config.json") == config | keys


@pytest.mark.parametrize(
    ("shard", "index"),
    [
        (UNET + ".fp16-{}.safetensors", f"{UNET}.safetensors.index.fp16.json"),
        (UNET + "-{}.fp16.safetensors", f"{UNET}.safetensors.fp16.index.json"),
        ("MODEL.FP16-{}.SAFETENSORS", "MODEL.SAFETENSORS.INDEX.FP16.JSON"),
        ("other-{}.safetensors", "other.safetensors.index.bf16.json"),
    ],
)
def test_a_sharded_variant(pipeline, dst, shard, index):
    names = save_shards(pipeline / "unet", shard, index)
    report = gg.checkpoint.convert(pipeline, dst, "bf16")
    assert (report["left_out"], report["warnings"]) == ([], [])
    assert [types_in(dst / "unet" / name) for name in names] == [{"BF16"}] * 2
    assert read_json(dst / "unet" / index)["metadata"] == {"total_size": 8}
    assert list(gg.checkpoint.open(dst / "unet")) == names


def test_a_part_with_variants_alone_keeps_them_all(pipeline, dst):
    names = [f"{UNET}.fp16.safetensors", f"{UNET}.non_ema.safetensors"]
    for name in names:
        save(pipeline / "unet" / name)
    gg.checkpoint.convert(pipeline, dst, "bf16")
    assert [types_in(dst / "unet" / name) for name in names] == [{"BF16"}] * 2


def test_no_index_outlives_its_shards(pipeline, dst):
    index = f"{UNET}.safetensors.fp16.index.json"
    save_shards(pipeline / "vae", UNET + "-{}.fp16.safetensors", index)
    assert f"vae/{index}" in gg.checkpoint.convert(pipeline, dst, "bf16")["left_out"]


@pytest.mark.parametrize("place", ["", "unet", "a/b/c"])
@pytest.mark.parametrize(
    ("shard", "index"),
    [
        ("model-00001-of-00002.safetensors", INDEX),
        ("model-1-of-61.safetensors", INDEX),
        ("model.fp16-00001-of-000163.safetensors", "model.safetensors.index.fp16.json"),
        ("model-00002-of-00002.fp16.safetensors", "model.safetensors.index.fp16.json"),
    ],
)
def test_shards_without_an_index(pipeline, dst, place, shard, index):
    save(pipeline / place / shard)
    with pytest.raises(ValueError, match=f"{pipeline / place}: .*'{shard}', but {index} is miss"):
        gg.checkpoint.convert(pipeline, dst, "bf16")
    assert not dst.exists()


def test_a_stray_file_does_not_pass_for_shards_without_an_index(src, dst):
    save_shards(src, "model-{}.safetensors")
    save(src / "lora.safetensors")
    with pytest.raises(ValueError, match=f"{INDEX} is missing"):
        gg.checkpoint.convert(src, dst, "bf16")


@pytest.mark.parametrize(
    ("listing", "content"),
    [
        ("model_index.json", {"Part": ["diffusers", "Model"]}),
        ("MODEL_INDEX.JSON", {"Part": ["diffusers", "Model"]}),
        ("modules.json", [{"path": "first"}, {"path": "Part"}]),
        ("router_config.json", {"types": {"Part": "Dense"}}),
    ],
)
def test_a_part_in_another_format_is_copied_and_an_export_is_not(src, dst, listing, content):
    save_json(src / listing, content)
    save(src / "first" / "model.safetensors")
    for folder in ("Part", "export"):
        save_json(src / folder / "config.json", {"model_type": "toy"})
        for name in ("pytorch_model.bin", "model.onnx"):
            (src / folder / name).write_bytes(b"weights")
    report = gg.checkpoint.convert(src, dst, "bf16")
    assert tree(dst / "Part") | {"model.onnx": b"weights"} == tree(src / "Part")
    assert report["left_out"] == ["Part/model.onnx", "export"]
    assert "keep their type: 'Part/pytorch_model.bin'" in report["warnings"][0]


def test_an_unreadable_list_of_parts_keeps_every_folder(pipeline, dst):
    (pipeline / "model_index.json").write_text("{")
    (pipeline / "unet" / "model.onnx").write_bytes(b"weights")
    report = gg.checkpoint.convert(pipeline, dst, "bf16")
    assert (dst / "unet" / "model.onnx").read_bytes() == b"weights"
    assert "'model_index.json' is unreadable" in report["warnings"][0]


@pytest.mark.parametrize("model", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize("adapter", ["adapter_model.safetensors", "adapter_model.bin"])
def test_a_model_and_its_adapter_stay_together(src, dst, model, adapter):
    for name in ("config.json", "adapter_config.json"):
        save_json(src / name, {})
    for name in (model, adapter):
        save(src / name)
    if model.endswith(".bin") and adapter.endswith(".bin"):
        with pytest.raises(ValueError, match="only the PyTorch checkpoint"):
            gg.checkpoint.convert(src, dst, "bf16")
        return
    gg.checkpoint.convert(src, dst, "bf16")
    for name in (model, adapter):
        assert types_in(dst / name) == {"F32" if name.endswith(".bin") else "BF16"}


@pytest.mark.parametrize("name", ["other.safetensors", "w/other.safetensors", f"x.{INDEX}"])
@pytest.mark.parametrize("config", ["config.json", "CONFIG.JSON"])
def test_the_weights_that_the_configuration_names(src, dst, config, name):
    save(src / "model.safetensors", {"stale": normal(2)})
    if name.endswith(".json"):
        save(src / "one.safetensors", {"right": normal(2)})
        save_json(src / name, {"weight_map": {"right": "one.safetensors"}})
    else:
        save(src / name, {"right": normal(2)})
    save_json(src / config, {"dtype": "float32", "transformers_weights": name})
    report = gg.checkpoint.convert(src, dst, "fp16")
    assert list(gg.checkpoint.open(src)) == ["right"]
    assert gg.checkpoint.open(dst)["right"].dtype == np.float16
    assert read_json(dst / config) == {"dtype": "float16", "transformers_weights": name}
    assert report["left_out"] == ["model.safetensors"]


@pytest.mark.parametrize(
    ("name", "cause"), [("gone.safetensors", "is missing"), ("../m.safetensors", "holds '..'")]
)
def test_named_weights_that_are_not_in_the_folder(tmp_path, src, name, cause):
    save(src / "model.safetensors")
    save(tmp_path / "m.safetensors")
    config = save_json(src / "config.json", {"transformers_weights": name})
    assert cause in refusal(src, blamed=config)


def test_open_does_without_a_broken_configuration(src):
    save(src / "model.safetensors")
    (src / "config.json").write_text("{")
    assert list(gg.checkpoint.open(src)) == ["w"]


def test_names_in_capitals(src, dst):
    names = ["MODEL.SAFETENSORS", "a/b/X.SAFETENSORS"]
    for name in (*names, "CONSOLIDATED.SAFETENSORS"):
        save(src / name)
    save_json(src / "CONFIG.JSON", {"quantization_config": {"bits": 4}})
    with pytest.raises(ValueError, match="quantised"):
        gg.checkpoint.convert(src, dst, "fp16")
    save_json(src / "CONFIG.JSON", {"dtype": "float32"})
    gg.checkpoint.convert(src, dst, "fp16")
    assert [types_in(dst / name) for name in names] == [{"F16"}] * 2
    assert read_json(dst / "CONFIG.JSON") == {"dtype": "float16"}


def test_a_tensor_in_two_shards_is_the_copy_that_the_index_names(src, dst):
    for number, name in enumerate("abc"):
        save(src / name, {name: normal(1), "w": np.full(2, number, "f4")})
    weight_map = {"a": "a", "b": "b", "c": "c", "w": "b"}
    save_json(src / INDEX, {"weight_map": weight_map})
    assert gg.checkpoint.open(src)["w"].tolist() == [1, 1]
    (warning,) = gg.checkpoint.convert(src, dst, "fp16")["warnings"]
    assert "in several shards" in warning
    assert [sorted(stored(dst / name)) for name in "abc"] == [["a"], ["b", "w"], ["c"]]
    assert gg.checkpoint.open(dst)["w"].tolist() == [1, 1]
    assert read_json(dst / INDEX) == {"weight_map": weight_map, "metadata": {"total_size": 10}}


def test_folders_past_the_limit_on_depth(src, dst):
    save(src / "model.safetensors")
    os.makedirs(src.joinpath(*"d" * 600))
    with pytest.raises(ValueError, match="too many levels of subfolders: 201"):
        gg.checkpoint.convert(src, dst, "fp16")
