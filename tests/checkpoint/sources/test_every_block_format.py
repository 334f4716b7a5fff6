"""Each block format in a model file, and NVFP4's further scales."""

import ml_dtypes
import model_bytes as mb
import numpy as np
import pytest
from model_makers import normal, read_json, run_gg, save, save_gguf, save_json

import gg
import gg.checkpoint
from blocks import block_size, dequantized, every_format, random_blocks

TYPE_NUMBERS = {
    **{"Q4_0": 2, "Q4_1": 3, "Q5_0": 6, "Q5_1": 7, "Q8_0": 8, "Q2_K": 10, "Q3_K": 11, "Q4_K": 12},
    **{"Q5_K": 13, "Q6_K": 14, "IQ2_XXS": 16, "IQ2_XS": 17, "IQ3_XXS": 18, "IQ1_S": 19},
    **{"IQ4_NL": 20, "IQ3_S": 21, "IQ2_S": 22, "IQ4_XS": 23, "IQ1_M": 29, "TQ1_0": 34},
    **{"TQ2_0": 35, "MXFP4": 39, "NVFP4": 40, "Q1_0": 41, "Q2_0": 42},
}
E2M1 = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float64)


def gguf_of(data, name):
    shape = (data.shape[1] // block_size(name)[1] * block_size(name)[0], len(data))
    padded = data.tobytes() + bytes(-data.size % 32)
    return mb.gguf_bytes([], [mb.gguf_tensor("w.weight", shape, TYPE_NUMBERS[name])], padded)


@every_format
def test_open_save_and_dequantize(tmp_path, name):
    data, old = random_blocks(name, (3,), 2), tmp_path / "old.gguf"
    old.write_bytes(gguf_of(data, name))
    tensor = gg.checkpoint.open(old)["w.weight"]
    assert (tensor.format, tensor.data.tobytes()) == (name, data.tobytes())
    gg.checkpoint.save(tmp_path / "saved.gguf", {"w.weight": tensor[::-1]})
    assert (tmp_path / "saved.gguf").read_bytes() == gguf_of(data[::-1], name)
    for new in (tmp_path / "new.gguf", tmp_path / "new.safetensors"):
        with pytest.raises(ValueError, match=f"'w.weight' is quantised, as '{name}'.*--dequantize"):
            gg.checkpoint.convert(old, new, "F32")
        gg.checkpoint.convert(old, new, "F32", dequantize=True)
        np.testing.assert_array_equal(gg.checkpoint.open(new)["w.weight"], dequantized(data, name))


def test_diff_decodes_a_codebook(tmp_path):
    data = random_blocks("IQ2_S", (3,), 2)
    blocks = save_gguf(tmp_path / "a.gguf", {"w": (data, "IQ2_S")})
    values = dequantized(data, "IQ2_S")
    assert run_gg("diff", blocks, save(tmp_path / "b.safetensors", {"w": values})).returncode == 0


def multiplied(tmp_path, rows, multiplier):
    data = random_blocks("NVFP4", rows, 2)
    tensors = {"w.weight": (data, "NVFP4"), "w.scale": multiplier, "w.input_scale": multiplier}
    values = dequantized(data, "NVFP4") * multiplier.reshape(-1, *[1] * len(rows))
    return save_gguf(tmp_path / "old.gguf", tensors), values


@pytest.mark.parametrize("name", ["new.gguf", "new.safetensors"])
@pytest.mark.parametrize(("rows", "count"), [((5,), 1), ((3, 5), 3), ((3, 5), 1)])
def test_nvfp4_in_gguf_takes_its_multiplier(tmp_path, rows, count, name):
    old, expected = multiplied(tmp_path, rows, np.float32([0.3, 1e-4, 7][:count]))
    gg.checkpoint.convert(old, tmp_path / name, "F32", dequantize=True)
    result = gg.checkpoint.open(tmp_path / name)
    assert list(result) == ["w.weight"]
    np.testing.assert_array_equal(result["w.weight"], expected)


def test_diff_applies_a_multiplier_that_the_other_side_lacks(tmp_path):
    old, values = multiplied(tmp_path, (5,), np.float32([0.3]))
    new = save(tmp_path / "new.safetensors", {"w.weight": values})
    assert run_gg("diff", new, old).returncode == 0


def test_a_copy_of_nvfp4_keeps_its_multiplier(tmp_path):
    old, _ = multiplied(tmp_path, (5,), np.float32([0.3]))
    gg.checkpoint.convert(old, tmp_path / "new.gguf", "F16", keep="w.weight")
    result = gg.checkpoint.open(tmp_path / "new.gguf")
    assert (result["w.weight"].format, result["w.scale"]) == ("NVFP4", np.float32(0.3))


def test_a_multiplier_for_other_experts_is_refused(tmp_path):
    tensors = {"w.weight": (random_blocks("NVFP4", (3, 5)), "NVFP4"), "w.scale": normal(2)}
    old = save_gguf(tmp_path / "old.gguf", tensors)
    with pytest.raises(ValueError, match=r"'w.scale' of shape \[2\] don't fit"):
        gg.checkpoint.convert(old, tmp_path / "new.gguf", "F32", dequantize=True)


def checkpoint(library, rows=6, columns=48):
    """Its tensors, and the weight's values in float64."""
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 16, (rows, columns), np.uint8)
    scales = rng.integers(0, 127, (rows, columns // 16), np.uint8).view(ml_dtypes.float8_e4m3fn)
    pairs, values = codes[:, 0::2] | codes[:, 1::2] << 4, E2M1[codes]
    values *= scales.astype(np.float64).repeat(16, axis=1)
    if library == "modelopt":
        overall = np.array(3e-4, np.float32)
        own = {"x.weight": pairs, "x.weight_scale_2": overall, "x.input_scale": overall}
        return own | {"x.weight_scale": scales}, values * overall
    overall = np.float32([3100.7])
    own = {"x.weight_packed": pairs, "x.weight_global_scale": overall}
    return own | {"x.weight_scale": scales, "x.input_global_scale": overall}, values / overall


def compressed(format="nvfp4-pack-quantized", strategy="tensor_group"):
    weights = {"type": "float", "num_bits": 4, "strategy": strategy, "group_size": 16}
    groups = {"group_0": {"weights": weights}}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}


def decode(tmp_path, tensors, scheme):
    source = save(tmp_path / "old" / "model.safetensors", tensors)
    if scheme:
        config = {"model_type": "toy", "quantization_config": scheme}
        source = save_json(tmp_path / "old" / "config.json", config).parent
    new = tmp_path / ("new" if scheme else "new.safetensors")
    gg.checkpoint.convert(source, new, "F32", dequantize=True)
    assert not scheme or "quantization_config" not in read_json(new / "config.json")
    return gg.checkpoint.open(new)


MODELOPT = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
MIXED = {"quant_algo": "MIXED_PRECISION", "quantized_layers": {"x": {"quant_algo": "W4A16_NVFP4"}}}


@pytest.mark.parametrize(
    ("library", "scheme", "shape"),
    [
        ("modelopt", MODELOPT, (6, 48)),
        ("modelopt", MIXED, (1, 16)),
        ("modelopt", None, (700, 4112)),
        ("compressed-tensors", compressed(), (6, 48)),
        ("compressed-tensors", compressed("mixed-precision"), (1, 2**21 + 16)),
        ("compressed-tensors", None, (6, 48)),
    ],
)
def test_an_nvfp4_checkpoint_is_rounded_once(tmp_path, library, scheme, shape):
    tensors, expected = checkpoint(library, *shape)
    result = decode(tmp_path, tensors | {"x.bias": normal(6)}, scheme)
    assert set(result) == {"x.weight", "x.bias"}
    assert result["x.weight"].tobytes() == expected.astype(np.float32).tobytes()


@pytest.mark.parametrize(
    ("library", "changes", "scheme", "words"),
    [
        ("modelopt", {"x.weight_scale_2": None}, None, "scales 'x.weight'"),
        ("modelopt", {"x.weight_scale": None}, MODELOPT, "scales 'x.weight'"),
        ("modelopt", dict.fromkeys(["x.weight_scale", "x.weight_scale_2"]), MODELOPT, "missing"),
        ("modelopt", {"x.weight_scale_2": normal(6)}, MODELOPT, "don't fit"),
        ("modelopt", {"x.weight": np.zeros((6, 48), np.uint8)}, MODELOPT, "don't fit"),
        ("modelopt", {"x.pre_quant_scale": normal(48)}, MODELOPT, "'x.pre_quant_scale'"),
        ("modelopt", {}, MODELOPT | {"quant_algo": "NVFP4_AWQ"}, "ModelOpt's 'NVFP4_AWQ'"),
        ("compressed-tensors", {"x.weight_zero_point": normal(6, 3)}, compressed(), "zero_point"),
        ("compressed-tensors", {"x.weight": normal(6, 48)}, compressed(), "holds both"),
        ("compressed-tensors", {}, compressed(strategy="group"), "'float4' weights"),
    ],
)
def test_one_that_is_incomplete_or_more_than_nvfp4_is_refused(
    tmp_path, library, changes, scheme, words
):
    tensors = checkpoint(library)[0] | changes
    with pytest.raises(ValueError, match=words):
        decode(tmp_path, {name: t for name, t in tensors.items() if t is not None}, scheme)
