"""`dequantize=True`, against float64 arithmetic on the scales."""

import json

import ml_dtypes
import model_bytes as mb
import numpy as np
import pytest
import safetensors
from hypothesis import given
from hypothesis import strategies as st
from llama_folders import edit_json, gguf_types, read_gguf, save_model
from model_makers import (
    INDEX,
    normal,
    random_blocks,
    read_json,
    run_gg,
    save,
    save_gguf,
    save_json,
    stored,
)

import gg.checkpoint

E4M3, E5M2, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16
TARGETS = {"F32": np.float32, "F16": np.float16, "BF16": BF16}
FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def fp8(*shape, dtype=E4M3):
    return (40 * normal(*shape)).astype(dtype)


def scales(*shape, dtype=np.float32):
    return np.asarray(np.random.default_rng(1).uniform(0.001, 0.1, shape)).astype(dtype)


def random_bytes(*shape, low=0, high=256):
    return np.random.default_rng(2).integers(low, high, shape, np.uint8)


def times(weight, scale, block):
    scale = np.exp2(scale - 127.0) if scale.dtype == np.uint8 else scale.astype(np.float64)
    cells = np.indices(weight.shape, sparse=True)
    grid = [-(-n // step) for n, step in zip(weight.shape, block, strict=True)]
    index = tuple(along // step for along, step in zip(cells, block, strict=True))
    return weight.astype(np.float64) * scale.reshape(grid)[index]


def from_mxfp4(blocks, exponents):
    values = np.empty((*blocks.shape[:-1], 32))
    values[..., 0::2], values[..., 1::2] = FP4[blocks & 15], FP4[blocks >> 4]
    return (values * np.exp2(exponents - 127.0)[..., None]).reshape(*blocks.shape[:-2], -1)


def as_stored(values, name="F32"):
    return name, values.shape, values.astype(np.float32).astype(TARGETS[name]).tobytes()


def compressed(**weights):
    group = {"weights": {"type": "float", "num_bits": 8} | weights}
    return {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "config_groups": {"group_0": group},
    }


def deepseek(*block):
    return {"quant_method": "fp8", "weight_block_size": list(block)}


@pytest.fixture
def decode(tmp_path):
    """Decodes a folder with the configuration `scheme`, or without one a lone file."""

    def run(tensors, scheme=None, dtype="F32", metadata=None, **options):
        source = save(tmp_path / "old" / "model.safetensors", tensors, metadata)
        destination = result = tmp_path / "new.safetensors"
        if scheme:
            config = {"model_type": "toy", "quantization_config": scheme}
            source = save_json(tmp_path / "old" / "config.json", config).parent
            destination, result = tmp_path / "new", tmp_path / "new" / "model.safetensors"
        run.report = gg.checkpoint.convert(
            source, destination, dtype, dequantize=True, overwrite=True, **options
        )
        return stored(result)

    return run


@pytest.mark.parametrize("dtype", TARGETS)
@pytest.mark.parametrize(
    ("name", "scale", "block", "scheme"),
    [
        ("weight_scale_inv", scales(2, 3), (128, 128), deepseek(128, 128)),
        ("scale", random_bytes(2, 3, low=110, high=130), (128, 128), deepseek(128, 128)),
        ("weight_scale_inv", scales(2, 3), (100, 100), deepseek(100, 100)),
        ("qscale_weight", scales(dtype=BF16), (200, 300), None),
        ("scale_weight", scales(), (200, 300), None),
        ("weight_scale", scales(200), (1, 300), None),
        ("weight_scale", scales(200, 1), (1, 300), {"quant_method": "fbgemm_fp8"}),
        ("weight_scale", scales(1), (200, 300), compressed(strategy="tensor")),
        (
            "weight_scale",
            scales(200, 1, dtype=np.float16),
            (1, 300),
            compressed(strategy="channel"),
        ),
        ("weight_scale", scales(200, 10), (1, 32), compressed(strategy="group", group_size=32)),
        (
            "weight_scale",
            scales(4, 3, dtype=BF16),
            (64, 128),
            compressed(strategy="block", block_structure=[64, 128]),
        ),
    ],
)
def test_scaled_fp8(decode, name, scale, block, scheme, dtype):
    weight, bias = fp8(200, 300), normal(200)
    tensors = {"x.weight": weight, f"x.{name}": scale, "x.bias": bias, "x.input_scale": scales(1)}
    assert decode(tensors, scheme, dtype) == {
        "x.weight": as_stored(times(weight, scale, block), dtype),
        "x.bias": as_stored(bias, dtype),
    }
    assert decode.report["tensors_decoded"] == 1
    assert [line for line in decode.report["warnings"] if "'x.input_scale'" in line]


@given(
    shape=st.lists(st.integers(1, 9), min_size=2, max_size=3).map(tuple),
    block=st.tuples(st.integers(1, 10), st.integers(1, 10)),
    piece=st.integers(1, 60),
    dtype=st.sampled_from([E4M3, E5M2]),
)
def test_any_block_and_any_cut_into_pieces(decode, monkeypatch, shape, block, piece, dtype):
    monkeypatch.setattr("gg.checkpoint._convert.pieces.COSTLY_PIECE_VALUES", piece)
    steps = (1, *block)[-len(shape) :]
    weight = fp8(*shape, dtype=dtype)
    scale = scales(*(-(-n // step) for n, step in zip(shape, steps, strict=True)))
    result = decode({"e.up_proj": weight, "e.up_proj_scale_inv": scale}, deepseek(*block))
    assert result == {"e.up_proj": as_stored(times(weight, scale, steps))}


def test_every_fp8_value_under_scales_that_reach_the_subnormals(decode):
    weight = np.tile(np.arange(256, dtype=np.uint8), (4, 1)).view(E4M3).copy()
    weight[np.isnan(weight)] = 0
    scale = np.float32([[1e-42], [1.1e-38], [-1 / 3], [7e35]])
    result = decode({"x.weight": weight, "x.weight_scale": scale})
    assert result == {"x.weight": as_stored(times(weight, scale, (1, 256)))}


@pytest.mark.parametrize("dtype", ["F32", "BF16"])
@pytest.mark.parametrize("piece", [32, 35 * 5, 2**17])
def test_mxfp4_experts_are_transposed_for_transformers(decode, monkeypatch, piece, dtype):
    monkeypatch.setattr("gg.checkpoint._sources.decoders._GROUPS_IN_A_READ", piece // 8)
    monkeypatch.setattr("gg.checkpoint._convert.pieces.COSTLY_PIECE_VALUES", piece)
    blocks, exponents = random_bytes(2, 35, 3, 16), random_bytes(2, 35, 3, high=253)
    tensors = {"e.down_proj_blocks": blocks, "e.down_proj_scales": exponents}
    expected = from_mxfp4(blocks, exponents).transpose(0, 2, 1)
    assert decode(tensors, {"quant_method": "mxfp4"}, dtype) == {
        "e.down_proj": as_stored(expected, dtype)
    }


@pytest.mark.parametrize("piece", [64, 2**17])
def test_mxfp4_under_openais_names(decode, monkeypatch, piece):
    monkeypatch.setattr("gg.checkpoint._convert.pieces.COSTLY_PIECE_VALUES", piece)
    blocks, exponents = random_bytes(2, 5, 3, 16), random_bytes(2, 5, 3, high=253)
    result = decode({"mlp1_weight.blocks": blocks, "mlp1_weight.scales": exponents})
    assert result == {"mlp1_weight": as_stored(from_mxfp4(blocks, exponents))}


def test_a_product_past_float32_follows_overflow(decode):
    tensors = {"x.weight": np.array([[1, -448]], E4M3), "x.weight_scale": np.float32([2.0**120])}
    with pytest.raises(OverflowError, match=r"'x\.weight_scale' take 'x\.weight' past"):
        decode(tensors)
    for mode, last in (("saturate", np.finfo(np.float32).min), ("ieee", -np.inf)):
        expected = as_stored(np.array([[2.0**120, last]]))
        assert decode(tensors, overflow=mode) == {"x.weight": expected}
    assert "NaNs or infinities, in 1 tensor: 'x.weight'" in decode.report["warnings"][0]


def test_plain_fp8_is_decoded_with_a_warning_and_a_kept_tensor_is_float32(decode):
    tensors = {"a": fp8(2, 3), "b": fp8(4, dtype=E5M2), "ids": np.arange(2)}
    assert decode(tensors, dtype="F16", keep="b") == {
        "a": as_stored(tensors["a"], "F16"),
        "b": as_stored(tensors["b"]),
        "ids": ("I64", (2,), tensors["ids"].tobytes()),
    }
    assert "have no scales" in decode.report["warnings"][0]


@pytest.mark.parametrize(
    ("weight", "other"),
    [
        ("a.weight._data", "a.weight._scale"),
        ("a.weight._data", "a.input_amax"),
        ("a._weight_qdata", "a._weight_scale"),
        ("a.qweight", "a.scales"),
        ("a.weight", "a.weight.scale"),
        ("a.weight", "a.weight_quantizer._amax"),
        ("a.weight", "a.quantizer.step"),
        ("a.weight", "a.weight_s"),
        ("a.weight", "a.weights_scaling_factor"),
        ("a.weight", "scales.a.weight"),
        ("experts.w1", "experts.w1_scales"),
        ("data", "scale"),
    ],
)
@pytest.mark.parametrize("scale", [scales(8, 1), scales(1, dtype=E4M3), random_bytes(8, 1)])
def test_fp8_beside_scales_of_an_unknown_name_is_refused(decode, weight, other, scale):
    with pytest.raises(ValueError, match=f"'{other}' scales '{weight}'.* can't decode"):
        decode({weight: fp8(8, 8), other: scale})


def test_fp8_whose_scales_lie_elsewhere_is_refused(decode, tmp_path):
    bare = {"y.weight": fp8(8, 8)}
    with pytest.raises(
        ValueError, match=r"has scales such as 'x\.weight_scale', but .*'y\.weight'"
    ):
        decode(SCALED | bare)
    with pytest.raises(ValueError, match="its metadata has 'quantization_map', but"):
        decode(bare, metadata={"quantization_map": "{}"})
    config = tmp_path / "old" / "config.json"
    save_json(config, {"quantization_config": deepseek(4, 4)})
    with pytest.raises(ValueError, match="in its folder is quantised with 'fp8', but"):
        decode(bare)
    save_json(config, {"quantization_config": compressed() | {"transform_config": {"a": 1}}})
    with pytest.raises(ValueError, match=r"config\.json: .*transforms"):
        decode(SCALED)
    assert decode({"w": normal(2)}) == {"w": as_stored(normal(2))}


def test_a_diffusion_model_in_plain_fp8_has_parameters_that_only_sound_like_scales(decode):
    shapes = {"b.qkv.weight": (8, 8), "b.qkv.bias": (8,), "b.norm.key_norm.scale": (8,)}
    shapes |= {"b.scale_shift_table": (6, 8), "b.audio_scale_shift_table": (2, 8)}
    shapes |= {"text_projection": (8, 8), "logit_scale": (1,), "pos": (8, 8), "pos_2": (2, 8)}
    tensors = {name: fp8(*shape) for name, shape in shapes.items()}
    assert decode(tensors) == {name: as_stored(values) for name, values in tensors.items()}


EXPONENTS = random_bytes(256, 12, low=110, high=130)


@pytest.mark.parametrize("is_in_own_file", [False, True])
@pytest.mark.parametrize(
    ("scheme", "scale", "block"),
    [
        ({"quant_algo": "FP8"}, scales(), (256, 384)),
        ({"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}, scales(256), (1, 384)),
        ({"quant_algo": "fp8_pb_wo"}, scales(2, 1, 3, 1), (128, 128)),
        ({"quant_algo": "FP8_PB_WO", "group_size": 64}, scales(4, 6), (64, 64)),
        ({"quant_algo": "MXFP8", "group_size": 32}, EXPONENTS, (1, 32)),
        (
            {"quant_algo": "MIXED_PRECISION", "quantized_layers": {"x": {"quant_algo": "MXFP8"}}},
            EXPONENTS,
            (1, 32),
        ),
    ],
)
def test_modelopt(tmp_path, scheme, scale, block, is_in_own_file):
    old, weight = tmp_path / "old", fp8(256, 384)
    tensors = {"k_proj.weight": weight, "k_proj.weight_scale": scale}
    tensors |= {f"k_proj.{name}": scales() for name in ("input_scale", "k_scale", "k_bias")}
    save(old / "model.safetensors", tensors)
    inline = {"quantization_config": scheme | {"quant_method": "modelopt"}}
    save_json(old / "config.json", {} if is_in_own_file else inline)
    save_json(
        old / "hf_quant_config.json", {"producer": {"name": "modelopt"}, "quantization": scheme}
    )
    report = gg.checkpoint.convert(old, tmp_path / "new", "F32", dequantize=True)
    expected = {"k_proj.weight": as_stored(times(weight, scale, block))}
    assert stored(tmp_path / "new" / "model.safetensors") == expected
    assert report["files"] == ["config.json", "model.safetensors"]
    assert "guessed" not in str(report["warnings"])


@pytest.mark.parametrize(
    ("name", "scheme"),
    [
        ("weight_scale_inv", {"quant_method": "mxfp8"}),
        ("weight_scale_inv", {"quant_method": "mxfp8", "weight_block_size": [1, 32]}),
        (
            "weight_scale",
            compressed(strategy="group", group_size=32) | {"format": "mxfp8-quantized"},
        ),
    ],
)
def test_mxfp8(decode, name, scheme):
    weight = fp8(256, 370)
    expected = {"x.weight": as_stored(times(weight, EXPONENTS, (1, 32)))}
    assert decode({"x.weight": weight, f"x.{name}": EXPONENTS}, scheme) == expected


def described(format):
    return np.frombuffer(json.dumps({"format": format}).encode(), np.uint8)


def test_comfyuis_markers_go(decode, tmp_path):
    weight, half, scale = fp8(2, 3), normal(2, 3, dtype=np.float16), scales()
    old = {"m.scaled_fp8": fp8(2), "m.x.weight": weight, "m.x.scale_weight": scale}
    old |= {"m.x.scale_input": scale, "m.y.weight": half, "m.y.scale_weight": scale}
    expected = {"m.x.weight": as_stored(times(weight, scale, (2, 3)))}
    assert decode(old) == expected | {"m.y.weight": as_stored(times(half, scale, (2, 3)))}

    new = {"m.x.weight": weight, "m.x.weight_scale": scale}
    assert decode(new | {"m.x.comfy_quant": described("float8_e4m3fn")}) == expected
    layers = json.dumps({"layers": {"m.x": {"format": "float8_e4m3fn"}}})
    assert decode(new, metadata={"_quantization_metadata": layers, "a": "b"}) == expected
    assert safetensors.safe_open(tmp_path / "new.safetensors", "np").metadata() == {"a": "b"}


def test_a_lone_file_takes_its_block_size_from_beside_it_or_says_that_it_guessed(decode, tmp_path):
    weight, scale = fp8(130, 300), scales(2, 3)
    tensors = {"x.weight": weight, "x.weight_scale_inv": scale}
    with pytest.raises(ValueError, match=r"could cover \[65, 100\] or \[128, 128\]"):
        decode(tensors)
    odd = fp8(131, 300)
    assert decode(tensors | {"x.weight": odd})["x.weight"] == as_stored(
        times(odd, scale, (128, 128))
    )
    assert "guessed" in decode.report["warnings"][0]
    save_json(tmp_path / "old" / "config.json", {"quantization_config": deepseek(128, 128)})
    assert decode(tensors) == {"x.weight": as_stored(times(weight, scale, (128, 128)))}
    assert decode.report["warnings"] == []


def test_a_sharded_folder_forgets_that_it_was_quantised(tmp_path):
    old, new, weight, scale = tmp_path / "old", tmp_path / "new", fp8(4, 4), scales(2, 2)
    shards = {"1.safetensors": {"x.weight": weight}, "2.safetensors": {"x.weight_scale_inv": scale}}
    for name, tensors in shards.items():
        save(old / name, tensors)
    save_json(old / INDEX, {"weight_map": {n: shard for shard in shards for n in shards[shard]}})
    text = {"dtype": "float32", "quantization_config": deepseek(2, 2)}
    save_json(old / "config.json", {"dtype": "float32", "text_config": text})
    save_json(old / "params.json", {"dim": 4, "quantization": {"qformat_weight": "fp8_e4m3"}})
    save_json(old / "hf_quant_config.json", {})

    refused = run_gg("convert", old, new, "--dtype", "bf16")
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "--dequantize" in refused.stderr
    assert "(1 decoded first)" in run_gg("convert", old, new, "--dtype=bf16", "--dequantize").stdout
    assert {p.name for p in new.iterdir()} == {"1.safetensors", INDEX, "config.json", "params.json"}
    assert stored(new / "1.safetensors") == {
        "x.weight": as_stored(times(weight, scale, (2, 2)), "BF16")
    }
    index = {"weight_map": {"x.weight": "1.safetensors"}, "metadata": {"total_size": 32}}
    assert read_json(new / INDEX) == index
    retyped = {"dtype": "bfloat16"}
    assert read_json(new / "config.json") == retyped | {"text_config": retyped}
    assert read_json(new / "params.json") == {"dim": 4}


def test_a_scaled_model_goes_straight_to_gguf(tmp_path):
    tensors, name = save_model(tmp_path / "m"), "model.layers.0.self_attn.k_proj.weight"
    weight, scale = fp8(8, 32), scales(3, 2)
    save(tmp_path / "m" / "model.safetensors", tensors | {name: weight, f"{name}_scale_inv": scale})
    edit_json(tmp_path / "m" / "config.json", quantization_config=deepseek(3, 16))
    with pytest.raises(ValueError, match="--dequantize"):
        gg.checkpoint.convert(tmp_path / "m", tmp_path / "m.gguf", "F32")
    gg.checkpoint.convert(tmp_path / "m", tmp_path / "m.gguf", "F32", dequantize=True)
    expected = times(weight, scale, (3, 16)).astype(np.float32)[[0, 2, 1, 3, 4, 6, 5, 7]]
    result = read_gguf(tmp_path / "m.gguf")[1]["blk.0.attn_k.weight"]
    np.testing.assert_array_equal(result.data, expected)


SCALED = {"x.weight": fp8(8, 8), "x.weight_scale": scales(1)}
INTEGERS = np.zeros((8, 8), np.int32)


@pytest.mark.parametrize(
    ("tensors", "scheme", "words"),
    [
        (SCALED, {"quant_method": "gptq"}, "quantised with 'gptq', which gg can't decode"),
        (SCALED, {"quant_method": "awq"}, "'awq'"),
        (SCALED, {"load_in_4bit": True}, "'bitsandbytes'"),
        (SCALED, {"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "'s 'W4A8_AWQ'"),
        (SCALED | {"x.pre_quant_scale": scales(8)}, {"quant_algo": "FP8"}, "'x.pre_quant_scale'"),
        ({"x.weight": fp8(8, 8)}, {"quant_algo": "FP8"}, "scales of 'x.weight' are missing"),
        (SCALED, {"bits": 4}, "MLX"),
        (SCALED, compressed() | {"format": "pack-quantized"}, "'pack-quantized'"),
        (SCALED, compressed(type="int"), "'int8' weights"),
        (SCALED, compressed() | {"transform_config": {"a": 1}}, "transforms"),
        (SCALED, compressed() | {"sparsity_config": {"format": "sparse-24"}}, "'sparse-24'"),
        (SCALED, deepseek(0, 128), "not two counts"),
        (SCALED | {"x.weight_zero_point": fp8(1)}, compressed(), "'x.weight_zero_point'"),
        (SCALED | {"x.weight_global_scale": scales(1)}, None, "'x.weight_global_scale'"),
        (SCALED | {"x.weight_scale": scales(3, 3)}, deepseek(4, 4), "don't fit"),
        (SCALED | {"x.weight_scale": scales(1, dtype=np.int32)}, None, "'I32' scales"),
        (SCALED | {"x.weight": normal(8, 8)}, compressed(), "'x.weight_scale'"),
        (SCALED | {"x.comfy_quant": described("mxfp8")}, None, "ComfyUI's format 'mxfp8'"),
        (SCALED | {"y.weight": fp8(8, 8)}, deepseek(4, 4), "scales of 'y.weight' are missing"),
        ({"x.qweight": INTEGERS, "x.scales": scales(8)}, None, "'x.scales' scales 'x.qweight'"),
        ({"e_blocks": random_bytes(2, 2, 16), "e_scales": random_bytes(2, 3)}, None, "don't fit"),
        ({"e_blocks": random_bytes(2, 2, 16)}, {"quant_method": "mxfp4"}, "are missing"),
    ],
)
def test_what_gg_cannot_decode_is_refused_by_name(decode, tmp_path, tensors, scheme, words):
    with pytest.raises(ValueError, match=words):
        decode(tensors, scheme)
    assert [path.name for path in tmp_path.iterdir()] == ["old"]


def test_blocks_without_a_decoder_can_only_be_kept(tmp_path):
    data = random_blocks("Q8_K", 2, 1)
    tensors = {"a.weight": (data, "Q8_K"), "b.weight": normal(2, 2), "a.scale": scales(1)}
    old, new = save_gguf(tmp_path / "old.gguf", tensors), tmp_path / "new.gguf"
    with pytest.raises(ValueError, match=r"'Q8_K'\. gg has no decoder"):
        gg.checkpoint.convert(old, new, "F16", dequantize=True)
    gg.checkpoint.convert(old, new, "F16", dequantize=True, keep="a.*")
    assert gguf_types(new) == {"a.weight": "Q8_K", "b.weight": "F16", "a.scale": "F32"}
    np.testing.assert_array_equal(read_gguf(new)[1]["a.weight"].data, data)


def test_fp8_in_gguf_takes_its_multiplier(tmp_path):
    weight, scale = fp8(2, 4, 4), scales(2)
    table = [mb.gguf_tensor("e.weight", (4, 4, 2), 43), mb.gguf_tensor("e.scale", (2,), offset=32)]
    old = tmp_path / "old.gguf"
    old.write_bytes(mb.gguf_bytes([], table, weight.tobytes() + scale.tobytes()))
    gg.checkpoint.convert(old, tmp_path / "new.safetensors", "F32", dequantize=True)
    expected = as_stored(times(weight, scale, (1, 4, 4)))
    assert stored(tmp_path / "new.safetensors") == {"e.weight": expected}


@pytest.mark.full
@pytest.mark.parametrize("method", ["fp8", "mxfp4"])
def test_transformers_loads_the_result_as_an_ordinary_model(tmp_path, method):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "vocab_size": 50}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32}
    experts = {"num_local_experts": 2, "num_experts_per_tok": 1} if method == "mxfp4" else {}
    config = transformers.AutoConfig.for_model(
        "gpt_oss" if experts else "qwen3", **sizes, **experts
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    expected, tensors = model.state_dict(), {}
    for name, tensor in expected.items():
        if experts and name.endswith("_proj"):
            count, inputs, outputs = tensor.shape
            blocks = random_bytes(count, outputs, inputs // 32, 16)
            exponents = random_bytes(*blocks.shape[:-1], low=115, high=125)
            tensors |= {f"{name}_blocks": blocks, f"{name}_scales": exponents}
            tensor.copy_(convert_moe_packed_tensors(*map(torch.tensor, (blocks, exponents))))
        elif not experts and name.endswith("_proj.weight"):
            weight, scale = fp8(*tensor.shape), scales(*(-(-n // 40) for n in tensor.shape))
            tensors |= {name: weight, f"{name}_scale_inv": scale}
            tensor.copy_(torch.tensor(times(weight, scale, (40, 40))))
        else:
            tensors[name] = tensor.numpy()
    save(tmp_path / "old" / "model.safetensors", tensors, {"format": "pt"})
    scheme = {"quant_method": "mxfp4"} if experts else deepseek(40, 40)
    save_json(tmp_path / "old" / "config.json", config.to_dict() | {"quantization_config": scheme})

    report = gg.checkpoint.convert(tmp_path / "old", tmp_path / "new", "F32", dequantize=True)
    assert report["tensors_decoded"] == (2 if experts else 7)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "new", dtype="auto")
    torch.testing.assert_close(loaded.state_dict(), expected, rtol=0, atol=0)
    ids = torch.arange(8)[None]
    torch.testing.assert_close(loaded(ids).logits, model.eval()(ids).logits)
