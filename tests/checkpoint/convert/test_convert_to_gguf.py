"""Quantising to GGUF: the choice of types, importance, the report, and what may go wrong."""

import json
import os
import signal
from collections import Counter

import gguf
import llama_folders as folders
import ml_dtypes
import numpy as np
import pytest
import safetensors
from conversion_properties import legacy_importance
from importance_files import save_importance
from llama_folders import gguf_types, gguf_values, read_gguf
from model_makers import normal, random_blocks, run_gg, save, save_gguf, stored, tree

import gg.checkpoint
import gg.cpu
from gg.checkpoint._convert.conversion import Conversion

FORMATS = ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL", "MXFP4")
FORMATS += ("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS")
UP = "blk.0.ffn_up.weight"


@pytest.fixture
def dst(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "new.gguf"


@pytest.fixture
def convert(tmp_path, dst):
    """Converts a GGUF of these tensors, and returns the report."""

    def run(tensors, dtype, describe=lambda writer: None, **options):
        source = save_gguf(tmp_path / "old.gguf", tensors, describe)
        return gg.checkpoint.convert(source, dst, dtype, overwrite=True, **options)

    return run


def rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=np.float64)))


@pytest.mark.parametrize("format", FORMATS)
def test_a_pure_format(convert, dst, monkeypatch, format):
    monkeypatch.setattr("gg.checkpoint._convert.pieces.COSTLY_PIECE_VALUES", 1024)
    matrices = {
        "token_embd.weight": normal(5, 256, dtype=np.float16),
        "blk.0.attn_v.weight": normal(2, 1280, dtype=np.float64),
        "blk.0.ffn_down_exps.weight": normal(2, 3, 256),
        "output.weight": normal(5, 256, seed=1),
    }
    report = convert(matrices | {"output_norm.weight": normal(256)}, format.lower(), pure=True)
    metadata, tensors = read_gguf(dst)
    assert metadata["general.quantization_version"] == ("UINT32", 2)
    np.testing.assert_array_equal(tensors["output_norm.weight"].data, normal(256))

    listed = {entry.pop("name"): entry for entry in report["quantized_tensors"]}
    for name, values in matrices.items():
        kind = "Q6_K" if name == "output.weight" and format != "Q8_0" else format
        whole = gg.cpu.quantize(values.astype(np.float32), kind)
        np.testing.assert_array_equal(tensors[name].data, whole.data)
        error = rms(gguf_values(tensors[name]) - values) / rms(values)
        assert error < 0.35
        expected = {
            "type": kind,
            "values": values.size,
            "relative_error": pytest.approx(error, 1e-4),
        }
        assert listed[name] == expected
    errors = [entry["relative_error"] for entry in listed.values()]
    assert errors == sorted(errors, reverse=True)
    assert (report["dtype"], report["tensors_quantized"], report["tensors_copied"]) == (
        format,
        4,
        1,
    )
    bits = (
        8 * sum(t.n_bytes for t in tensors.values()) / sum(t.n_elements for t in tensors.values())
    )
    assert report["bits_per_value"] == bits
    assert report["types"] == Counter(gguf_types(dst).values())


@pytest.mark.parametrize("scale", [0, 1e-30, 1e30])
def test_the_relative_error_at_any_scale(convert, dst, scale):
    values = normal(2, 32) * np.float32(scale)
    (entry,) = convert({UP: values}, "MXFP4")["quantized_tensors"]
    error = rms(gguf_values(read_gguf(dst)[1][UP]) - values) / (rms(values) or 1)
    assert entry["relative_error"] == pytest.approx(error, rel=1e-4)


@pytest.mark.parametrize(
    ("format", "substitute"),
    [("Q2_K", "Q4_0"), ("Q3_K", "Q4_0"), ("Q4_K", "Q5_0"), ("Q5_K", "Q5_1"), ("IQ4_XS", "IQ4_NL")],
)
def test_rows_that_do_not_fit(convert, dst, format, substitute):
    tensors = {
        "a.weight": normal(2, 576),
        "b.weight": normal(2, 48),
        "output.weight": normal(2, 576),
    }
    warnings = convert(tensors, format)["warnings"]
    assert list(gguf_types(dst).values()) == [substitute, "F16", "Q8_0"]
    assert warnings == [
        f"1 tensor stored as {kind}, since their rows are not whole {format} blocks of 256"
        for kind in (substitute, "F16")
    ]


def test_what_llama_cpp_needs_unchanged_and_what_is_kept(convert, dst):
    spared = ["blk.0.ffn_gate_inp.weight", "blk.0.ssm_a", "position_embd.weight", "x_norm.weight"]
    tensors = {name: normal(2, 32) for name in (*spared, "kept.weight", UP)}
    tensors |= {"row.weight": normal(1, 32), "ids.weight": np.zeros((2, 32), np.int32)}
    tensors |= {"half.weight": normal(32, dtype=np.float16), "empty.weight": normal(0, 32)}
    report = convert(tensors, "Q8_0", keep=["kept.*", "absent"])
    changed = {UP: "Q8_0", "ids.weight": "I32", "half.weight": "F16", "empty.weight": "Q8_0"}
    assert {t.name: t.type.name for t in gg.checkpoint.open(dst)._files[0].header.tensors} == (
        dict.fromkeys(tensors, "F32") | changed
    )
    assert report["warnings"][0].startswith("4 tensors left unchanged")
    assert report["unmatched_keep"] == ["absent"]


def test_a_split_source_becomes_one_file_with_all_its_metadata(tmp_path, dst):
    def describe(writer):
        writer.add_uint8("small", 1)
        writer.add_array("list", [[0.5], ["a"]])
        writer.add_file_type(0)
        writer.add_custom_alignment(128)

    tensors = {"a.weight": normal(3, 32), "b.weight": normal(3, 32, seed=1)}
    whole = save_gguf(tmp_path / "whole.gguf", tensors, describe)
    gg.checkpoint.convert(whole, dst, "F32")
    assert dst.read_bytes() == whole.read_bytes()
    gg.checkpoint.convert(whole, dst, "Q8_0", overwrite=True)
    assert all(tensor.data_offset % 128 == 0 for tensor in gguf.GGUFReader(dst).tensors)

    gg.checkpoint.convert(save_gguf(whole, tensors), dst, "Q8_0", overwrite=True)
    expected = dst.read_bytes()
    (tmp_path / "parts").mkdir()
    save_gguf(tmp_path / "parts" / "m.gguf", tensors, split_max_tensors=1)
    first, second = sorted((tmp_path / "parts").iterdir())
    for source in (second, second.parent):
        gg.checkpoint.convert(source, dst, "Q8_0", overwrite=True)
        assert dst.read_bytes() == expected
    with pytest.raises(ValueError, match="holds the source"):
        gg.checkpoint.convert(first, second, "Q8_0", overwrite=True)


def test_requantising_takes_dequantize_and_copies_blocks_that_stay(convert, dst):
    blocks = gguf.quantize(normal(2, 32), gguf.GGMLQuantizationType.Q8_0)
    tensors = {"a.weight": (blocks, "Q8_0"), "b.weight": (random_blocks("Q4_0", 2, 1), "Q4_0")}
    with pytest.raises(ValueError, match="--dequantize"):
        convert(tensors, "Q4_0")
    assert convert(tensors, "Q4_0", dequantize=True)["tensors_decoded"] == 1
    result = read_gguf(dst)[1]
    assert 0.01 < rms(gguf_values(result["a.weight"]) - normal(2, 32)) < 0.12
    np.testing.assert_array_equal(result["b.weight"].data, tensors["b.weight"][0])


def test_a_lone_file_keeps_its_names_with_a_warning(tmp_path, dst):
    bias = normal(4, dtype=ml_dtypes.bfloat16)
    tensors = {"w": normal(1, 32), "bias": bias, "ids": np.arange(3)}
    source = save(tmp_path / "m.safetensors", tensors, {"format": "pt", "general.alignment": "x"})
    warnings = gg.checkpoint.convert(source, dst.with_name("NEW.GGUF"), "Q8_0")["warnings"]
    assert gguf_types(dst.with_name("NEW.GGUF")) == {"w": "Q8_0", "bias": "F32", "ids": "I64"}
    assert read_gguf(dst.with_name("NEW.GGUF"))[0]["format"] == ("STRING", "pt")
    assert "no model conversion" in warnings[0]
    assert "'general.alignment'" in warnings[1]


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ({"w" * 64: normal(2)}, "64 bytes"),
        ({"mask": np.ones(2, bool)}, "'mask' is bool"),
        ({"w": normal(2, 2, dtype=ml_dtypes.float8_e4m3fn)}, "--dequantize"),
    ],
)
def test_a_lone_file_that_gguf_cannot_hold(tmp_path, dst, tensors, words):
    with pytest.raises(ValueError, match=words):
        gg.checkpoint.convert(save(tmp_path / "m.safetensors", tensors), dst, "F16")


def test_gguf_to_safetensors_keeps_names_and_metadata_with_a_warning(tmp_path):
    tensors = {"ids": np.int8([1]), UP: normal(2, 3)}
    source = save_gguf(tmp_path / "m.gguf", tensors, lambda w: w.add_array("list", ["é", "b"]))
    result = tmp_path / "m.safetensors"
    assert "no model conversion" in gg.checkpoint.convert(source, result, "fp16")["warnings"][0]
    half = tensors[UP].astype(np.float16).tobytes()
    assert stored(result) == {"ids": ("I8", (1,), b"\1"), UP: ("F16", (2, 3), half)}
    metadata = safetensors.safe_open(result, "np").metadata()
    assert (metadata["general.architecture"], json.loads(metadata["list"])) == ("llama", ["é", "b"])


def test_safetensors_under_a_gguf_name_as_gg_once_wrote_it(tmp_path, dst):
    source = save(tmp_path / "misnamed.gguf", {"w": normal(2, 32)})
    np.testing.assert_array_equal(gg.checkpoint.open(source)["w"], normal(2, 32))
    gg.checkpoint.convert(source, dst, "F32")
    np.testing.assert_array_equal(read_gguf(dst)[1]["w"].data, normal(2, 32))


def test_requests_that_make_no_sense(tmp_path, dst):
    source = save_gguf(tmp_path / "m.gguf", {UP: normal(2, 32)})
    big = save_gguf(tmp_path / "big.gguf", {UP: normal(2, 32)}, endianess=gguf.GGUFEndian.BIG)
    for arguments, options, words in [
        ((source, dst, "IQ3_M"), {}, "for GGUF one of IQ4_NL, .*Q5_K_M"),
        ((source, dst.with_suffix(".safetensors"), "Q4_0"), {}, "only GGUF holds"),
        ((source, dst, "F16"), {"importance": source}, "only a quantised dtype"),
        ((source, f"{dst}/", "Q4_0"), {}, "names a folder"),
        ((big, dst, "Q4_0"), {}, "big-endian"),
    ]:
        with pytest.raises(ValueError, match=words):
            gg.checkpoint.convert(*arguments, **options)
    assert tree(dst.parent) == {}


@pytest.mark.parametrize("piece", [32, 128, 2**20])
@pytest.mark.parametrize("is_legacy", [False, True])
def test_each_expert_gets_its_own_importance(tmp_path, convert, dst, monkeypatch, is_legacy, piece):
    monkeypatch.setattr("gg.checkpoint._convert.pieces.COSTLY_PIECE_VALUES", piece)
    experts, sums = normal(3, 9, 64), np.exp(3 * normal(3, 64, seed=1))
    path, counts = tmp_path / "imatrix.dat", [4, 4, 4] if is_legacy else [4, 0, 2]
    if is_legacy:
        path.write_bytes(legacy_importance({UP: (4, sums.ravel())}, b"\5\0\0\0\2\0\0\0en"))
    else:
        save_importance(path, {UP: (counts, sums)})
    assert convert({UP: experts}, "Q4_0", importance=path)["warnings"] == []

    metadata, tensors = read_gguf(dst)
    notes = {key.split(".")[2]: value for key, (_, value) in metadata.items() if "imatrix" in key}
    assert notes == {"file": "imatrix.dat", "dataset": "en", "entries_count": 1, "chunks_count": 5}
    for values, weights, count, blocks in zip(experts, sums, counts, tensors[UP].data, strict=True):
        weights = weights / np.float32(count) if count else np.ones(64, np.float32)
        expected = gg.cpu.quantize(values, "Q4_0", importance=weights)
        np.testing.assert_array_equal(blocks, expected.data)
    guided = gguf_values(tensors[UP])
    convert({UP: experts}, "Q4_0")
    errors = [(x - experts)[0] ** 2 @ sums[0] for x in (guided, gguf_values(read_gguf(dst)[1][UP]))]
    assert errors[0].sum() < 0.8 * errors[1].sum()


def test_importance_that_covers_only_a_part(tmp_path, convert):
    entry = [1], np.ones(32)
    path = save_importance(tmp_path / "i.gguf", {UP: entry, "blk.0.other.weight": entry})
    tensors = {name: normal(2, 32) for name in (UP, "blk.0.attn_q.weight", "token_embd.weight")}
    missing, surplus = convert(tensors, "Q8_0", importance=path)["warnings"]
    assert missing.endswith(": 'blk.0.attn_q.weight'")
    assert surplus.endswith(": 'blk.0.other.weight'")


def notes_of(path):
    metadata = read_gguf(path)[0]
    return {key.split(".")[2]: value for key, (_, value) in metadata.items() if "imatrix" in key}


def with_old_notes(writer):
    writer.add_string("quantize.imatrix.file", "/home/me/old.dat")
    writer.add_string("quantize.imatrix.dataset", "C:\\Users\\me\\old.txt")
    writer.add_uint32("quantize.imatrix.chunks_count", 9)


@pytest.mark.parametrize(
    "dataset", ["/home/me/secret/en.txt", "C:\\Users\\me\\en.txt", "../en.txt"]
)
def test_the_notes_of_a_matrix_hold_no_path(tmp_path, convert, dst, dataset):
    path = save_importance(tmp_path / "i.gguf", {UP: ([1], np.ones(32))}, dataset)
    convert({UP: normal(2, 32)}, "Q4_0", importance=path)
    assert notes_of(dst) == {
        "file": "i.gguf",
        "dataset": "en.txt",
        "entries_count": 1,
        "chunks_count": 5,
    }


def test_the_notes_tell_only_of_a_matrix_that_made_the_blocks(tmp_path, convert, dst):
    path = tmp_path / "i.dat"
    path.write_bytes(legacy_importance({UP: (1, ONES)}))
    blocks, options = {UP: (random_blocks("Q5_0", 2, 1), "Q5_0")}, {"dequantize": True}
    report = convert(blocks, "Q5_0", importance=path, **options)
    assert notes_of(dst) == {}
    assert "is unused" in report["warnings"][0]

    convert(blocks, "Q5_0", with_old_notes, importance=path, **options)
    assert notes_of(dst) == {"file": "old.dat", "dataset": "old.txt", "chunks_count": 9}
    for dtype in ("Q8_0", "F32"):
        convert(
            {UP: (gguf.quantize(normal(2, 32), Q4_0), "Q4_0")}, dtype, with_old_notes, **options
        )
        assert notes_of(dst) == {}
    gg.checkpoint.convert(tmp_path / "old.gguf", tmp_path / "m.safetensors", "F32", **options)
    assert "imatrix" not in str(safetensors.safe_open(tmp_path / "m.safetensors", "np").metadata())

    both = {UP: normal(2, 32), "copied.weight": blocks[UP]}
    report = convert(both, "Q5_0", with_old_notes, importance=path, **options)
    assert notes_of(dst) == {"file": "i.dat", "entries_count": 1}
    assert "1 tensor copied as blocks" in report["warnings"][0]


Q4_0 = gguf.GGMLQuantizationType.Q4_0
ONES = [1.0] * 32


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"some calibration text, given by mistake", "no importance matrix"),
        (legacy_importance({UP: (1, ONES)})[:-1], "cut off"),
        (legacy_importance({UP: (-1, ONES)}), "holds -1"),
        ({UP: ([1], [*ONES[1:], np.nan])}, "holds nan"),
        ({UP: ([1], [*ONES[1:], -2])}, "holds -2"),
        ({UP: ([np.inf], ONES)}, "holds inf"),
        (
            {UP: ([1], ONES * 2)},
            "another model: it has 64 weights for 'blk.0.ffn_up.weight', not 32",
        ),
        ({UP: ([1], ONES), "blk.1.ffn_up.weight": ([1], ONES)}, "last layer is 0"),
        ({"other.weight": ([1], ONES)}, "none of its tensors"),
        ({}, "no .in_sum2 tensor"),
    ],
)
def test_a_bad_or_mismatched_importance_file(tmp_path, convert, dst, content, words):
    path = tmp_path / "imatrix"
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        save_importance(path, content)
    with pytest.raises(ValueError, match=f"^{path}: .*{words}"):
        convert({UP: normal(2, 32)}, "Q4_0", importance=path)
    assert tree(dst.parent) == {}


@pytest.mark.parametrize(
    ("name", "shape", "value", "error", "words"),
    [
        (UP, (40, 256), np.nan, ValueError, r"holds nan at \[39, 255\]"),
        (UP, (40, 256), -np.inf, ValueError, r"holds -inf at \[39, 255\]"),
        (
            UP,
            (40, 256),
            1e30,
            OverflowError,
            r"holds 1e\+30 at \[39, 255\], which no scale of Q4_K",
        ),
        (UP, (2, 3), np.nan, ValueError, r"holds nan at \[1, 2\]"),
        ("output_norm.weight", (256,), np.nan, ValueError, r"holds nan at \[255\]"),
    ],
)
def test_a_weight_that_would_spoil_the_model(
    convert, dst, monkeypatch, name, shape, value, error, words
):
    monkeypatch.setattr("gg.checkpoint._convert.pieces.COSTLY_PIECE_VALUES", 1024)
    values = normal(*shape)
    values.flat[-1] = value
    with pytest.raises(error, match=f"old.gguf: tensor '{name}' {words}.*--keep"):
        convert({name: values}, "Q4_K")
    assert tree(dst.parent) == {}
    convert({name: values}, "Q4_K", keep=name)
    np.testing.assert_array_equal(read_gguf(dst)[1][name].data, values)


def test_a_nan_in_a_float_gguf_is_a_warning(convert):
    (warning,) = convert({UP: np.full((2, 2), np.nan, np.float32)}, "F16")["warnings"]
    assert warning == f"the result has NaNs or infinities, in 1 tensor: '{UP}'"


@pytest.fixture
def model(tmp_path):
    folders.save_model(tmp_path / "model")
    return tmp_path / "model"


def test_the_command_and_its_summary(model, dst):
    prelude = "import sys; sys.modules['torch'] = sys.modules['tokenizers'] = None"
    result = run_gg("convert", model, dst, "--dtype", "q8_0", prelude=prelude)
    assert (result.returncode, result.stderr) == (0, "")
    lines = result.stdout.splitlines()
    assert lines[0].startswith(f"Wrote {dst}: 16 tensors quantised to Q8_0, 0 cast, 5 copied")
    assert lines[1] == "8.61 bits per value: 16 Q8_0, 5 F32"
    assert lines[3].split() == ["worst", "tensors", "type", "relative", "error"]
    assert len(lines) == 9


def test_progress_adds_up(model, dst):
    conversion, steps = Conversion(model, dst, "Q4_0", (), "raise", False), []
    conversion.run(steps.append)
    sizes = [len(data) for _, _, data in stored(model / "model.safetensors").values()]
    assert sum(steps) == conversion.source_bytes == sum(sizes)


def test_a_full_disk_is_one_line_and_spares_the_old_file(model, dst):
    dst.write_bytes(b"old")
    prelude = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    result = run_gg("convert", model, dst, "--dtype", "Q8_0", "--overwrite", prelude=prelude)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert "Nothing was written" in line
    assert tree(dst.parent) == {dst.name: b"old"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_kill_half_way_leaves_no_destination(model, dst, number):
    prelude = f"""
import signal, gg.cpu
def killing(*arguments, quantize=gg.cpu.quantize, calls=iter(range(99)), **options):
    if next(calls) == 5:
        signal.raise_signal({int(number)})
    return quantize(*arguments, **options)
gg.cpu.quantize = killing
"""
    assert run_gg("convert", model, dst, "--dtype", "Q8_0", prelude=prelude).returncode != 0
    assert not dst.exists()
    assert len(os.listdir(dst.parent)) == (number == signal.SIGKILL)
    gg.checkpoint.convert(model, dst, "Q8_0")
    assert os.listdir(dst.parent) == [dst.name]
