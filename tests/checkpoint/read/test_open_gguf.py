"""gg.checkpoint.open on good GGUF files, against the gguf package."""

import struct

import gguf
import model_bytes as mb
import numpy as np
import pytest
from model_makers import normal, random_blocks, refusal, save_gguf

import gg.base
import gg.checkpoint
from gg.checkpoint._formats.gguf_types import storage_type

READABLE_BLOCKS = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
PLAIN = {
    f"{code} {shape}": (normal(*shape) * 20).astype(code)
    for code in ("f8", "f4", "f2", "i1", "i2", "i4", "i8")
    for shape in [(5,), (3, 7), (2, 3, 4, 5)]
}


def add_every_kind_of_value(writer):
    for bits in (8, 16, 32, 64):
        getattr(writer, f"add_uint{bits}")(f"u{bits}", 2**bits - 2)
        getattr(writer, f"add_int{bits}")(f"i{bits}", 1 - 2 ** (bits - 1))
    writer.add_float32("f32", 0.1)
    writer.add_float64("f64", 0.1)
    writer.add_bool("yes", True)
    writer.add_string("text", "naïve 日本語\n")
    writer.add_token_list(["a", "", "Ġthe", "🙂"])
    writer.add_token_scores([0.5, -1.25, 0.0, 3.0])
    writer.add_token_types([1, 2, 3, 1])
    writer.add_array("flags", [True, False])


def assert_reads_as_in_gguf(path):
    checkpoint, reader = gg.checkpoint.open(path), gguf.GGUFReader(path)
    fields = {k: f.contents() for k, f in reader.fields.items() if not k.startswith("GGUF.")}
    assert repr(checkpoint.metadata) == repr(fields)  # which tells True from 1 and 1.0
    assert list(checkpoint) == [tensor.name for tensor in reader.tensors]
    for tensor in reader.tensors:
        np.testing.assert_array_equal(checkpoint[tensor.name], tensor.data, strict=True)
        assert not checkpoint[tensor.name].flags.writeable


@pytest.mark.parametrize("endian", list(gguf.GGUFEndian))
def test_plain_tensors_and_metadata(tmp_path, endian):
    path = save_gguf(tmp_path / "m.gguf", PLAIN, add_every_kind_of_value, endianess=endian)
    assert_reads_as_in_gguf(path)
    np.testing.assert_array_equal(gg.checkpoint.open(path)["f4 (3, 7)"], PLAIN["f4 (3, 7)"])


def test_version_2(tmp_path):
    path = save_gguf(tmp_path / "m.gguf", PLAIN, add_every_kind_of_value)
    path.write_bytes(b"GGUF\x02" + path.read_bytes()[5:])
    assert_reads_as_in_gguf(path)


@pytest.mark.parametrize("alignment", [8, 256])
def test_another_alignment(tmp_path, alignment):
    path = tmp_path / "m.gguf"
    assert_reads_as_in_gguf(save_gguf(path, PLAIN, lambda w: w.add_custom_alignment(alignment)))


def test_a_vocabulary_without_tensors(tmp_path):
    assert_reads_as_in_gguf(save_gguf(tmp_path / "m.gguf", {}, add_every_kind_of_value))


def test_nested_arrays_empty_arrays_and_broken_characters(tmp_path):
    inner = mb.gguf_array(mb.I16, 2, struct.pack("<2h", -1, 2)) + mb.gguf_array(mb.STRING, 0)
    keys = [
        mb.gguf_key("nested", mb.ARRAY, mb.gguf_array(mb.ARRAY, 2, inner)),
        mb.gguf_key("fragment", mb.STRING, mb.gguf_string(b"a\xe6\x97")),
    ]
    (tmp_path / "m").write_bytes(mb.gguf_bytes(keys))
    metadata = gg.checkpoint.open(tmp_path / "m").metadata
    assert metadata["nested"] == [[-1, 2], []]
    assert metadata["fragment"].encode(errors="surrogateescape") == b"a\xe6\x97"


def test_bfloat16(tmp_path):
    data = gguf.quantize(normal(3, 8), gguf.GGMLQuantizationType.BF16)
    tensor = gg.checkpoint.open(save_gguf(tmp_path / "m.gguf", {"w": (data, "BF16")}))["w"]
    assert tensor.dtype.name == "bfloat16"
    expected = gguf.dequantize(data, gguf.GGMLQuantizationType.BF16)
    np.testing.assert_array_equal(tensor.astype(np.float32), expected, strict=True)


@pytest.mark.parametrize("format", READABLE_BLOCKS)
@pytest.mark.parametrize("blocks", [(2,), (2, 3, 2)])
def test_quantised_tensors(tmp_path, format, blocks):
    data = random_blocks(format, *blocks)
    path = save_gguf(tmp_path / "m.gguf", {"before": normal(3), "q": (data, format)})
    with gg.checkpoint.open(path) as checkpoint:
        tensor = checkpoint["q"]
    expected = gguf.dequantize(data, gguf.GGMLQuantizationType[format])
    assert isinstance(tensor, gg.Quantized)
    assert (tensor.format, tensor.shape) == (format, expected.shape)
    assert not tensor.data.flags.writeable
    np.testing.assert_array_equal(gg.base.dequantize(tensor), expected, strict=True)


def test_type_numbers_and_sizes_are_those_of_gguf():
    known = [ggml_type for ggml_type in gguf.GGMLQuantizationType if ggml_type <= 41]
    assert len(known) >= 31
    for ggml_type in known:
        # Q8_1's two scales are fp16 in ggml, but the gguf package still counts them as fp32.
        sizes = (32, 36) if ggml_type.name == "Q8_1" else gguf.GGML_QUANT_SIZES[ggml_type]
        ours = storage_type(ggml_type.value)
        assert (ours.name, ours.block_values, ours.block_bytes) == (ggml_type.name, *sizes)


@pytest.mark.parametrize(("number", "name"), [(9, "Q8_1"), (999, "TYPE_999")])
def test_an_unreadable_type_is_listed_and_fails_only_when_asked_for(tmp_path, number, name):
    tensors = [mb.gguf_tensor("odd", (32,), number), mb.gguf_tensor("w", offset=64)]
    (tmp_path / "m").write_bytes(mb.gguf_bytes([], tensors, bytes(96)))
    checkpoint = gg.checkpoint.open(tmp_path / "m")
    assert (list(checkpoint), checkpoint["w"].shape) == (["odd", "w"], (8,))
    with pytest.raises(ValueError, match=f"tensor 'odd' has the type '{name}'"):
        checkpoint["odd"]


def test_the_newest_fp8_type(tmp_path):
    codes = bytes([0x38, 0xC0, 0x7E, 0x01])
    (tmp_path / "m").write_bytes(mb.gguf_bytes([], [mb.gguf_tensor("w", (2, 2), 43)], codes))
    tensor = gg.checkpoint.open(tmp_path / "m")["w"]
    assert tensor.dtype.name == "float8_e4m3fn"
    assert tensor.astype(np.float32).tolist() == [[1, -2], [448, 2**-9]]


@pytest.mark.parametrize(("number", "nbytes"), [(42, 36), (43, 128)])
def test_the_sizes_of_types_that_the_gguf_package_lacks(tmp_path, number, nbytes):
    path = tmp_path / "m"
    path.write_bytes(mb.gguf_bytes([], [mb.gguf_tensor("w", (64, 2), number)], bytes(nbytes)))
    assert list(gg.checkpoint.open(path)) == ["w"]
    path.write_bytes(path.read_bytes()[:-1])
    assert "cut off" in refusal(path)


def test_big_endian_blocks_are_refused_rather_than_misread(tmp_path):
    tensors = {"q": (random_blocks("Q8_0", 1), "Q8_0"), "b": (np.ones(4, np.uint8), "BF16")}
    path = save_gguf(tmp_path / "m.gguf", tensors, endianess=gguf.GGUFEndian.BIG)
    for name in tensors:
        with pytest.raises(ValueError, match="big-endian"):
            gg.checkpoint.open(path)[name]


@pytest.fixture
def parts(tmp_path):
    save_gguf(tmp_path / "m.gguf", PLAIN, add_every_kind_of_value, split_max_tensors=8)
    return [tmp_path / f"m-0000{number}-of-00003.gguf" for number in (1, 2, 3)]


def test_a_split_file_opens_from_any_part_or_its_folder(parts):
    for path in (*parts, parts[0].parent):
        checkpoint = gg.checkpoint.open(path)
        assert list(checkpoint) == list(PLAIN)
        assert (checkpoint.metadata["u8"], checkpoint.metadata["split.no"]) == (254, 0)
        for name, tensor in PLAIN.items():
            np.testing.assert_array_equal(checkpoint[name], tensor, strict=True)


def test_a_missing_part(parts):
    parts[1].unlink()
    assert "'m-00002-of-00003.gguf' is missing" in refusal(parts[0])


def test_a_renamed_part(parts):
    assert "one of 3 parts" in refusal(parts[0].rename(parts[0].with_name("m.gguf")))


def test_swapped_parts(parts):
    second, third = parts[1].read_bytes(), parts[2].read_bytes()
    parts[1].write_bytes(third)
    parts[2].write_bytes(second)
    assert "not part 2 of 3" in refusal(parts[0], blamed=parts[1])


def test_a_part_of_another_model(parts, tmp_path):
    others = {name: normal(1) for name in "abc"}
    save_gguf(tmp_path / "other.gguf", others, split_max_tensors=1)
    (tmp_path / "other-00003-of-00003.gguf").replace(parts[2])
    assert "the parts hold 17 tensors" in refusal(parts[0])
