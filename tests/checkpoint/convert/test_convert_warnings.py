"""Whatever a conversion leaves out, keeps or guesses at is a warning."""

import shlex

import ml_dtypes
import model_bytes as mb
import numpy as np
import pytest
from model_makers import INDEX, normal, run_gg, save, save_json, save_sharded, stored

import gg.checkpoint

BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn


@pytest.fixture
def warnings_of(tmp_path):
    """Convert a folder, or a file of these tensors."""

    def convert(source, dtype="bf16", **options):
        if isinstance(source, dict):
            source = save(tmp_path / "src.safetensors", source)
        result = tmp_path / "dst"
        return gg.checkpoint.convert(source, result, dtype, overwrite=True, **options)["warnings"]

    return convert


def advised_globs(warning):
    return shlex.split(warning[warning.index("--keep") :])[1::2]


@pytest.mark.parametrize(
    ("name", "warned"),
    [
        *((f"out{suffix}", True) for suffix in (".npz", ".BIN", ".pt", ".onnx", ".ckpt")),
        *((name, False) for name in ("out", "out.SAFETENSORS", "llama-3.2")),
    ],
)
def test_a_name_that_promises_another_format(tmp_path, name, warned):
    report = gg.checkpoint.convert(save(tmp_path / "m"), tmp_path / name, "fp16")
    assert stored(tmp_path / name)["w"][0] == "F16"
    assert [f"'{name}' is a safetensors file" in each for each in report["warnings"]] == (
        [True] * warned
    )


def test_a_folder_under_a_files_name(tmp_path):
    save_sharded(tmp_path / "m")
    report = gg.checkpoint.convert(tmp_path / "m", tmp_path / "out.safetensors", "fp16")
    assert ["is a folder" in warning for warning in report["warnings"]] == [True]


@pytest.mark.parametrize("weight_type", [FP8, ml_dtypes.float8_e5m2, "i1", "u1", "i4", "i8"])
@pytest.mark.parametrize("scale", ["qscale_weight", "wscales", "weightScale", "weight.qscale"])
def test_a_scale_under_any_name_is_refused(warnings_of, scale, weight_type):
    tensors = {"l.weight": np.ones((2, 2), weight_type), f"l.{scale}": normal(2)}
    with pytest.raises(ValueError, match=f"quantised .'l.{scale}' scales 'l.weight'"):
        warnings_of(tensors)


def test_a_scale_in_another_shard_is_refused(tmp_path, warnings_of):
    save(tmp_path / "m" / "a", {"l.weight": np.ones((2, 2), FP8)})
    save(tmp_path / "m" / "b", {"l.qscale_weight": normal(1)})
    save_json(tmp_path / "m" / INDEX, {"weight_map": {"l.weight": "a", "l.qscale_weight": "b"}})
    with pytest.raises(ValueError, match="quantised"):
        warnings_of(tmp_path / "m")


def test_an_fp8_matrix_is_not_its_own_scale(warnings_of):
    (warning,) = warnings_of({"block.scale_shift_table": np.ones((6, 2), FP8)})
    assert "copied, not converted" in warning


def test_other_floats_beside_integer_weights(warnings_of):
    tensors = {"l.weight": np.ones((2, 2), "i1"), "l.bias": normal(2), "norm.weight": normal(2)}
    tensors |= {"attn.position_index": np.ones((2, 2), "i8"), "attn.bias_table": normal(2)}
    assert warnings_of(tensors) == []
    tensors["l.delta"] = normal(2)
    (warning,) = warnings_of(tensors)
    assert "beside integer or fp8 weights: 'l.delta'." in warning
    assert warnings_of(tensors, keep=advised_globs(warning)) == []


@pytest.mark.parametrize("router", ["layers.{}.gate.bias", "it's [{}] *.bias"])
def test_float32_tensors_of_a_16_bit_model_and_the_keep_that_spares_them(
    tmp_path, warnings_of, router
):
    biases = {router.format(n): np.linspace(5, 5.014, 8, dtype="f4") for n in range(30)}
    halves = {"embed": normal(64, 64, dtype="f2"), "layers.0.shared.gate.b": normal(2, dtype="f2")}
    (warning,) = warnings_of(biases | halves)
    assert "30 float32 tensors rounded in a mostly 16-bit model" in warning
    assert router.format(0) in warning
    assert len(advised_globs(warning)) == 1
    assert warnings_of(biases | halves, keep=advised_globs(warning)) == []
    kept = {name for name, (dtype, _, _) in stored(tmp_path / "dst").items() if dtype != "BF16"}
    assert kept == set(biases)


def test_the_advised_keep_spares_nothing_else(warnings_of):
    tensors = {"h.0.w": normal(2), "h.1.w": normal(2), "h.2.w": normal(64, dtype="f2")}
    assert advised_globs(*warnings_of(tensors)) == ["h.0.w", "h.1.w"]


def test_float32_tensors_that_are_no_exception(warnings_of):
    assert warnings_of({"a": normal(64), "b": normal(2, dtype=BF16)}) == []
    assert warnings_of({"a": normal(2), "b": normal(64, dtype=BF16)}, "float32") == []


def test_tensors_that_cannot_be_converted(tmp_path, warnings_of):
    (warning,) = warnings_of({"l.weight": np.ones((2, 2), FP8), "l.bias": normal(2)})
    assert "copied, not converted: 'l.weight'" in warning
    (tmp_path / "odd").write_bytes(mb.safetensors_bytes({"w": mb.entry("X9")}, bytes(8)))
    assert warnings_of(tmp_path / "odd") == ["1 tensor of an unknown type copied: 'w'"]


def test_a_file_beside_an_index(tmp_path, warnings_of):
    save_sharded(tmp_path / "m")
    save(tmp_path / "m" / "model.safetensors")
    for source, taken in [("", "model.safetensors"), (INDEX, INDEX)]:
        warning, left_out = warnings_of(tmp_path / "m" / source)
        assert f"beside the index '{INDEX}', and only '{taken}' is converted" in warning
        assert left_out.startswith("Left out: 'model")


def test_diffusers_gets_the_index_that_it_prefers(tmp_path, warnings_of):
    index = "diffusion_pytorch_model.safetensors.index.json"
    save(tmp_path / "m" / "diffusion_pytorch_model.safetensors")
    save(tmp_path / "m" / "shard.safetensors", {"new": normal(2)})
    save_json(tmp_path / "m" / index, {"weight_map": {"new": "shard.safetensors"}})
    assert "both are converted" in warnings_of(tmp_path / "m")[0]
    assert gg.checkpoint.open(tmp_path / "dst" / index)["new"].dtype == BF16


def test_a_tensor_that_the_index_omits(tmp_path, warnings_of):
    save(tmp_path / "m" / "model.safetensors")
    save(tmp_path / "m" / "part" / "a", {"listed": normal(2), "omitted": normal(2)})
    save_json(tmp_path / "m" / "part" / INDEX, {"weight_map": {"listed": "a"}})
    assert warnings_of(tmp_path / "m") == [
        f"in 'part': 1 tensor in the shards but not in '{INDEX}', and kept: 'omitted'"
    ]


@pytest.mark.parametrize(
    ("content", "kind"),
    [(b"version https://git-lfs.github.com/spec/v1\r\n", "LFS"), (b"/annex/objects/x", "annex")],
)
def test_a_side_file_that_is_a_pointer_is_a_line_on_the_terminal(tmp_path, content, kind):
    save_sharded(tmp_path / "m")
    (tmp_path / "m" / "tokenizer.model").write_bytes(content)
    result = run_gg("convert", tmp_path / "m", tmp_path / "out", "--dtype", "fp16")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 0
    assert line.startswith("gg convert: warning: 'tokenizer.model' is a ")
    assert f"{kind} pointer" in line


def test_files_left_out_and_idle_globs(tmp_path, warnings_of):
    save_sharded(tmp_path / "m")
    (tmp_path / "m" / "optimizer.pt").touch()
    assert warnings_of(tmp_path / "m", keep="typo") == [
        "--keep 'typo' matches no tensor",
        "Left out: 'optimizer.pt'",
    ]
