"""What gg.checkpoint.convert does to the tensors of one file, and what it reports."""

import json
import os
import sys

import ml_dtypes
import model_bytes as mb
import numpy as np
import pytest
import safetensors
from model_makers import normal, peak_mib_of_gg, save, stored

import gg.checkpoint
from gg.checkpoint._convert.conversion import Conversion
from gg.checkpoint._convert.pieces import PIECE_VALUES

BF16 = ml_dtypes.bfloat16
TYPE_NAMES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}


@pytest.fixture
def src(tmp_path):
    return tmp_path / "src.safetensors"


@pytest.fixture
def dst(tmp_path):
    return tmp_path / "dst.safetensors"


def wide_ranging(size):
    """Values from far below float16's smallest up to a few thousand."""
    return normal(size) * 2.0 ** np.random.default_rng(1).integers(-32, 10, size).astype("f4")


@pytest.mark.parametrize("dtype", TYPE_NAMES)
def test_every_pair_of_types_gives_torchs_bits(src, dst, dtype):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    # float32 values throughout, as torch rounds others twice on the way from float64.
    values = torch.from_numpy(wide_ranging(2 * PIECE_VALUES + 6))
    tensors = {
        f"{source} {name}": tensor.to(getattr(torch, source), copy=True)
        for source in ("float64", *TYPE_NAMES)
        for name, tensor in {
            "pieces": values.reshape(2, -1),
            "one piece": values[:PIECE_VALUES],
            "scalar": values[0],
            "empty": values[:0].reshape(0, 3),
        }.items()
    }
    save_file(tensors, src)
    gg.checkpoint.convert(src, dst, dtype)
    expected = src.with_name("torch.safetensors")
    save_file({name: t.to(getattr(torch, dtype)) for name, t in tensors.items()}, expected)
    assert stored(dst) == stored(expected)


@pytest.mark.parametrize(
    ("dtype", "value", "bits"),
    [("fp16", 1 + 2**-11 + 2**-40, 0x3C01), ("bf16", 1 + 2**-8 + 2**-40, 0x3F81)],
)
def test_float64_is_rounded_once(src, dst, dtype, value, bits):
    gg.checkpoint.convert(save(src, {"w": np.array([value])}), dst, dtype)
    assert stored(dst)["w"][2] == bits.to_bytes(2, "little")


@pytest.mark.parametrize(
    ("dtype", "name"),
    [("FP16", "F16"), ("half", "F16"), (np.float16, "F16"), (np.dtype("f4"), "F32"),
     ("BF16", "BF16"), (BF16, "BF16"), (np.dtype(BF16), "BF16")],
)  # fmt: skip
def test_spellings_of_the_type(src, dst, dtype, name):
    gg.checkpoint.convert(str(save(src)), str(dst), dtype)
    assert stored(dst)["w"][0] == name


def test_torchs_types(src, dst):
    torch = pytest.importorskip("torch")
    for dtype, name in {torch.bfloat16: "BF16", torch.half: "F16", torch.float: "F32"}.items():
        gg.checkpoint.convert(save(src), dst, dtype, overwrite=True)
        assert stored(dst)["w"][0] == name


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, "dtype is 'int8'; expected", {"dtype": "int8"}),
        (ValueError, "dtype is 'float64'; expected", {"dtype": np.float64}),
        (ValueError, "dtype is 'float8_e5m2'; expected", {"dtype": "float8_e5m2"}),
        (ValueError, "needs scales, which convert doesn't make", {"dtype": "F8_E4M3"}),
        (ValueError, "overflow is 'clip'; expected", {"dtype": "f16", "overflow": "clip"}),
        (TypeError, "keep holds 3; expected globs", {"dtype": "f16", "keep": [3]}),
    ],
)
def test_bad_arguments(src, dst, error, message, arguments):
    with pytest.raises(error, match=message):
        gg.checkpoint.convert(save(src), dst, **arguments)
    assert not dst.exists()


def test_other_types_and_the_metadata_are_kept(src, dst):
    metadata = {"format": "pt", "x": "y", "é\n": '"日本"'}
    others = {code: np.arange(6).reshape(2, 3).astype(code) for code in ("?", "u1", "i8", "c8")}
    others["fp8"] = normal(2, 4).astype(ml_dtypes.float8_e4m3fn)
    report = gg.checkpoint.convert(save(src, {"w": normal(3), **others}, metadata), dst, "fp16")
    assert stored(dst) == stored(src) | {"w": ("F16", (3,), normal(3, dtype="f2").tobytes())}
    assert safetensors.safe_open(dst, "numpy").metadata() == metadata
    assert (report["tensors_cast"], report["tensors_copied"]) == (1, 5)


def test_an_unknown_type_is_copied(src, dst):
    header = {"odd": mb.entry("X9", [5], [0, 3]), "w": mb.entry(offsets=[3, 11])}
    src.write_bytes(mb.safetensors_bytes(header, b"abc" + np.ones(2, "<f4").tobytes()))
    gg.checkpoint.convert(src, dst, "fp16")
    assert dst.read_bytes().endswith(b"\x00\x3c\x00\x3cabc")
    assert list(gg.checkpoint.open(dst)) == ["odd", "w"]


def test_unaligned_data_comes_out_aligned(src, dst):
    header = {
        "byte": mb.entry("U8", [1], [0, 1]),
        "cast": mb.entry("F32", [1], [1, 5]),
        "kept": mb.entry("F32", [1], [5, 9]),
        "long": mb.entry("I64", [1], [9, 17]),
    }
    src.write_bytes(mb.safetensors_bytes(json.dumps(header).encode().ljust(301), bytes(range(17))))
    gg.checkpoint.convert(src, dst, "fp16", keep="kept")
    assert (8 + int.from_bytes(dst.read_bytes()[:8], "little")) % 64 == 0
    assert all(tensor.flags.aligned for tensor in gg.checkpoint.open(dst).values())
    assert stored(dst) == stored(src) | {"cast": ("F16", (1,), bytes(2))}


def test_keep(src, dst):
    names = ["h.0.ln.weight", "h.0.mlp.weight", "h.1.ln.bias", "lm_head", "LM_HEAD"]
    save(src, dict.fromkeys(names, normal(4)))
    report = gg.checkpoint.convert(src, dst, "bf16", keep=iter(["*.ln.*", "lm_head", "mlp"]))
    kept = {name for name, tensor in stored(dst).items() if tensor == stored(src)[name]}
    assert kept == {"h.0.ln.weight", "h.1.ln.bias", "lm_head"}
    assert report["unmatched_keep"] == ["mlp"]


def test_the_report_counts_what_numpy_counts(src, dst):
    tensors = {
        "exact": np.array([1, -0.0, np.inf, np.nan], "f4"),
        "rounded": normal(100),
        "flushed": wide_ranging(PIECE_VALUES + 100),
        "saturated": np.array([1e5, -7e4, 65519, 0.1], "f4"),
    }
    report = gg.checkpoint.convert(save(src, tensors), dst, "fp16", overflow="saturate")
    expected = []
    for name in ("saturated", "flushed", "rounded"):
        old = tensors[name].astype("f8")
        new, fits = old.clip(-65504, 65504).astype("f2").astype("f8"), abs(old) < 65520
        expected.append(
            {
                "name": name,
                "file": src.name,
                "values": old.size,
                "changed": np.sum(old != new),
                "flushed": np.sum((old != 0) & (new == 0)),
                "saturated": np.sum(~fits),
                "overflowed": 0,
                "largest_error": pytest.approx(abs(old - new)[fits].max()),
            }
        )
    assert report["worst_tensors"] == expected
    for count in ("changed", "flushed", "saturated"):
        assert report[count] == sum(loss[count] for loss in expected) > 0
    values = sum(tensor.size for tensor in tensors.values())
    sizes = report["values"], report["source_bytes"], report["result_bytes"]
    assert sizes == (values, 4 * values, 2 * values)


@pytest.mark.parametrize(
    ("source", "value", "dtype", "shown"),
    [
        (BF16, 65536, "float16", "65536"),
        ("f4", -65520, "float16", "-65520"),
        ("f4", 3.4e38, "bfloat16", r"3.4e\+38"),
        ("f8", 1e39, "float32", r"1e\+39"),
    ],
)
def test_overflow_stops_names_the_tensor_and_writes_nothing(src, dst, source, value, dtype, shown):
    big = np.ones((3, PIECE_VALUES), source)
    big[0, 0] = np.inf  # no overflow
    big[1, 777] = big[1, 999] = big[2, 0] = value
    save(src, {"a": normal(4), "lm_head.weight": big})
    message = rf"src.safetensors: tensor 'lm_head.weight' holds {shown} at \[1, 777\].* {dtype} "
    with pytest.raises(OverflowError, match=message):
        gg.checkpoint.convert(src, dst, dtype)
    assert os.listdir(src.parent) == [src.name]
    gg.checkpoint.convert(src, dst, dtype, keep=["lm_head.*"])
    assert stored(dst)["lm_head.weight"] == stored(src)["lm_head.weight"]


@pytest.mark.parametrize(
    ("overflow", "result", "counts"), [("saturate", 65504, (2, 0)), ("ieee", np.inf, (0, 2))]
)
def test_overflow_when_allowed(src, dst, overflow, result, counts):
    save(src, {"w": np.array([65536, -65536, -np.inf, 1], BF16)})
    report = gg.checkpoint.convert(src, dst, "fp16", overflow=overflow)
    assert np.frombuffer(stored(dst)["w"][2], "<f2").tolist() == [result, -result, -np.inf, 1]
    assert (report["saturated"], report["overflowed"]) == counts


@pytest.mark.parametrize(
    ("weight", "weight_type", "scale", "scale_type"),
    [
        ("l.qweight", "i4", "l.scales", "f2"),  # GPTQ, AWQ
        ("l.weight", "u1", "l.weight.absmax", "f4"),  # bitsandbytes, 4 bits
        ("l.weight", "i1", "l.SCB", "f4"),  # bitsandbytes, 8 bits
        ("l.weight", ml_dtypes.float8_e4m3fn, "l.weight_scale_inv", "f4"),
        ("l.weight", "u4", "l.scales", "f2"),  # MLX
        ("l.up_blocks", "u1", "l.up_scales", "u1"),  # MXFP4
        ("weight", "i1", "weight_scale", "f4"),
    ],
)
def test_a_quantised_file_is_refused(src, dst, weight, weight_type, scale, scale_type):
    save(src, {weight: np.ones((2, 2), weight_type), scale: np.ones(2, scale_type)})
    with pytest.raises(ValueError, match=f"quantised .'{scale}' scales '{weight}'"):
        gg.checkpoint.convert(src, dst, "bf16")
    assert not dst.exists()


def test_scales_that_quantise_nothing_are_cast(src, dst):
    floats = dict.fromkeys(["logit_scale", "norm.scale", "l.layer_scale", "l.weight"], normal(2))
    integers = {"ids": np.ones((1, 4), "i4"), "attn.mask": np.ones((2, 2), "u1")}
    assert gg.checkpoint.convert(save(src, floats | integers), dst, "bf16")["tensors_cast"] == 4


@pytest.mark.parametrize("change", ["shrinks", "is replaced"])
def test_a_source_that_changes_meanwhile(src, dst, change):
    conversion = Conversion(save(src), dst, "bf16", (), "raise", False)
    if change == "shrinks":
        os.truncate(src, src.stat().st_size - 4)
    else:
        save(src.with_name("other"), {"w": normal(4, 8, seed=1)}).replace(src)
    with pytest.raises(ValueError, match="changed during the conversion"):
        conversion.run()
    assert os.listdir(src.parent) == [src.name]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "mib", [160, *(pytest.param(mib, marks=pytest.mark.full) for mib in (1024, 3072))]
)
def test_memory_does_not_grow_with_the_tensor(src, dst, mib):
    small = peak_mib_of_gg("convert", save(src), dst, "--dtype", "bf16")
    values = mib * 2**20 // 8
    with src.open("wb") as file:  # sparse, but for its last value
        file.write(mb.safetensors_bytes({"w": mb.entry("F64", [values], [0, 8 * values])}))
        file.seek(8 * (values - 1), os.SEEK_CUR)
        file.write(np.float64(2.5).tobytes())
    large = peak_mib_of_gg("convert", src, dst, "--dtype", "fp16", "--overwrite")
    assert large < min(128, small + 4)
    assert gg.checkpoint.open(dst)["w"][values - 2 :].tolist() == [0, 2.5]
    src.unlink()
    dst.unlink()
