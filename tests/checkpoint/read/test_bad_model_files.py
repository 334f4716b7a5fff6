"""A bad file gets one line that names it and the cause."""

import gzip
import io
import os
import pickle
import struct
import tracemalloc
import zipfile

import model_bytes as mb
import numpy as np
import pytest
import safetensors
from model_bytes import entry, gguf_array, gguf_bytes, gguf_key, gguf_tensor, safetensors_bytes
from model_makers import INDEX, normal, refusal, save, save_gguf, save_json, save_sharded

import gg.checkpoint
from gg.checkpoint._common import limits

LFS_POINTER = (
    b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"ab" * 32 + b"\nsize 9\n"
)


def written_by(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def write_zip(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("notes.txt", "text")


def one_tensor(data=bytes(8), **fields):
    return safetensors_bytes({"w": entry(**fields)}, data)


def two_tensors(second_offsets, size):
    return safetensors_bytes({"a": entry(), "b": entry(offsets=second_offsets)}, bytes(size))


def one_key(value_type, payload, key="k"):
    return gguf_bytes([gguf_key(key, value_type, payload)])


def gguf_of(*tensors):
    return gguf_bytes([], tensors, bytes(64))


OTHER_FORMATS = [
    ("empty", b""),
    ("Git LFS pointer", LFS_POINTER),
    ("Git LFS pointer", b"\xef\xbb\xbf" + LFS_POINTER.replace(b"\n", b"\r\n")),
    ("git-annex pointer", b"/annex/objects/SHA256E-s9--abcd.safetensors\n"),
    ("PyTorch checkpoint", pickle.dumps({"w": [1.0]}, protocol=2)),
    (".npy file", written_by(lambda file: np.save(file, normal(3)))),
    (".npz archive", written_by(lambda file: np.savez(file, w=normal(3)))),
    ("zip archive", written_by(write_zip)),
    ("compressed", gzip.compress(one_tensor())),
    ("HDF5", b"\x89HDF\r\n\x1a\n" + bytes(40)),
    ("ONNX", b"\x08\x07\x12\x07pytorch\x1a\x032.1"),
    ("before GGUF", b"tjgg\x03\0\0\0" + bytes(40)),
    ("web page", b"\n<!DOCTYPE html><title>404</title>"),
    ("unfinished download", bytes(4096)),
    ("it is JSON", b'{\n  "error": "Entry not found"\n}'),
    ("neither a safetensors nor a GGUF", b"Entry not found"),
]

BAD_SAFETENSORS = [
    ("ends at byte 77, outside its 76 bytes", one_tensor(bytes(7))),
    ("outside its", one_tensor(offsets=[2**40, 2**40 + 8])),
    ("outside its", one_tensor(shape=[0], offsets=[9, 9])),
    ("'a' and 'b' overlap", two_tensors([4, 12], 12)),
    ("'a' and 'b' overlap", two_tensors([0, 8], 8)),
    ("belong to no tensor", two_tensors([12, 20], 20)),
    ("belong to no tensor", one_tensor(bytes(9))),
    ("[3] is 3 F32 values, but its offsets span 8 bytes", one_tensor(shape=[3])),
    ("disagrees with its bytes", one_tensor(dtype="F4", shape=[17])),
    ("impossible shape", one_tensor(shape=[2**63 + 1, 2])),
    ("not a list of sizes", one_tensor(shape=[-1, -2])),
    ("not a list of sizes", one_tensor(shape=[2.0])),
    ("not a list of sizes", one_tensor(shape=[True, 2])),
    ("not a list of sizes", one_tensor(shape=2)),
    ("not a start and an end", one_tensor(offsets=[8, 0])),
    ("not a start and an end", one_tensor(offsets=[-8, 0])),
    ("not a start and an end", one_tensor(offsets=[0, 8, 8])),
    ("no dtype", one_tensor(dtype=["F32"])),
    ("entry of tensor 'w' is not a JSON object", safetensors_bytes({"w": 1})),
    ("header is not a JSON object", safetensors_bytes([1])),
    ("__metadata__ is not a JSON object", safetensors_bytes({"__metadata__": "x"})),
    ("value of 'epoch' is not a string", safetensors_bytes({"__metadata__": {"epoch": 3}})),
    ("not valid JSON", safetensors_bytes(b'{"w": ')),
    ("not valid JSON", safetensors_bytes(b'{"\xff": 1}')),
    ("the key 'w' appears twice", safetensors_bytes(b'{"w": {}, "w": {}}')),
]

BAD_GGUF = [
    ("GGUF version 1;", gguf_bytes(version=1)),
    ("GGUF version 4;", gguf_bytes(version=4)),
    ("cut off", one_key(mb.STRING, struct.pack("<Q", 1000))),
    ("unknown value type 13", one_key(13, b"")),
    ("unknown value type 13", one_key(mb.ARRAY, gguf_array(13, 0))),
    ("the key 'k' appears twice", gguf_bytes([gguf_key("k", mb.U8, b"\0")] * 2)),
    ("not a power of two", one_key(mb.U8, b"\0", "general.alignment")),
    ("not a power of two", one_key(mb.U8, b"\x18", "general.alignment")),
    ("not a power of two", one_key(mb.F32, struct.pack("<f", 32), "general.alignment")),
    ("split.count is not a count", one_key(mb.I8, b"\xff", "split.count")),
    ("'w' appears twice", gguf_of(gguf_tensor(), gguf_tensor(offset=32))),
    ("'a' and 'b' overlap", gguf_of(gguf_tensor("a", (9,)), gguf_tensor("b", offset=32))),
    ("outside its", gguf_of(gguf_tensor(offset=64))),
    ("outside its", gguf_of(gguf_tensor(offset=2**64 - 32))),
    ("outside its", gguf_of(gguf_tensor(ggml_type=999, offset=128))),
    ("not a multiple of the alignment", gguf_of(gguf_tensor(offset=4))),
    ("not whole Q4_0 blocks", gguf_of(gguf_tensor("q", (16, 2), mb.GGML_Q4_0))),
    ("not whole Q4_0 blocks", gguf_of(gguf_tensor("q", (), mb.GGML_Q4_0))),
    ("impossible shape", gguf_of(gguf_tensor("w", (2**32, 2**32)))),
    ("impossible shape", gguf_of(gguf_tensor("w", (0, 2**63)))),
]

PAST_A_LIMIT = [
    ("bytes in the header: 100,000,001, and", struct.pack("<Q", 100_000_001) + b"{}"),
    ("bytes in the header", struct.pack("<Q", 2**63) + b"{}"),
    (
        "levels of nesting in the header: 33, and",
        safetensors_bytes(b'{"w":' + b"[" * 32 + b"]" * 32 + b"}"),
    ),
    ("levels of nesting in the header", safetensors_bytes(b'{"w":' * 20_000)),
    ("dimensions in tensor 'w': 33, and", one_tensor(shape=[1] * 32 + [2])),
    ("tensors: 500,001, and", gguf_bytes(counts=(500_001, 0))),
    ("metadata keys: 65,537, and", gguf_bytes(counts=(0, 65_537))),
    ("bytes in the header", one_key(mb.STRING, struct.pack("<Q", 2**62))),
    ("values in the header: 5,000,001, and", one_key(mb.ARRAY, gguf_array(mb.U8, 5_000_001))),
    ("values in the header", one_key(mb.ARRAY, gguf_array(mb.STRING, 2**60))),
    ("levels of nesting in the header: 33, and", one_key(mb.ARRAY, gguf_array(mb.ARRAY, 1) * 2000)),
    ("dimensions", gguf_of(mb.gguf_string("w") + struct.pack("<I", 2**32 - 1))),
    ("shards: 10,001, and", one_key(mb.U16, struct.pack("<H", 10_001), "split.count")),
]


def cases(table):
    return pytest.mark.parametrize(("cause", "content"), table, ids=[row[0] for row in table])


def cause_for(folder, content):
    (folder / "model.safetensors").write_bytes(content)
    return refusal(folder / "model.safetensors")


@cases(OTHER_FORMATS + BAD_GGUF)
def test_other_formats_and_bad_gguf(tmp_path, cause, content):
    assert cause in cause_for(tmp_path, content)


@cases(BAD_SAFETENSORS)
def test_what_the_safetensors_library_refuses_too(tmp_path, cause, content):
    assert cause in cause_for(tmp_path, content)
    with pytest.raises(safetensors.SafetensorError):
        safetensors.deserialize(content)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pytorch_bin(tmp_path, zipped):
    torch = pytest.importorskip("torch")
    path = tmp_path / "pytorch_model.bin"
    torch.save({"w": torch.ones(3)}, path, _use_new_zipfile_serialization=zipped)
    assert refusal(path).startswith("it is a PyTorch checkpoint")
    assert "only the PyTorch checkpoint 'pytorch_model.bin'" in refusal(tmp_path)


@pytest.mark.parametrize("make", [save, save_gguf])
def test_a_download_cut_off_at_any_byte(tmp_path, make):
    path = make(tmp_path / "whole", {"a": normal(8), "b": normal(2, 4)})
    for size in range(path.stat().st_size - 1, 0, -1):
        os.truncate(path, size)
        assert "cut off" in refusal(path), size


def peak_bytes_to_refuse(folder, cause, content):
    (folder / "m").write_bytes(content)
    tracemalloc.start()
    try:
        assert f"too many {cause}" in refusal(folder / "m")
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@cases(PAST_A_LIMIT)
def test_a_limit_is_checked_before_allocating(tmp_path, cause, content):
    assert peak_bytes_to_refuse(tmp_path, cause, content) < 2**20


def test_json_values_are_counted_before_they_are_built(tmp_path):
    # Built, these lists would take 21 times the room of their text.
    content = safetensors_bytes(b'{"w":[' + b"[]," * 2_500_000 + b"[]]}")
    assert peak_bytes_to_refuse(tmp_path, "values in the header", content) < 6 * len(content)


def test_an_oversized_index_is_not_read(tmp_path):
    os.truncate(save_json(tmp_path / INDEX, {"weight_map": {}}), 100_000_001)
    assert "too many bytes in the shard index" in refusal(tmp_path / INDEX)


@pytest.mark.parametrize(
    ("limit", "cause"),
    [("MAX_TENSORS", "tensors"), ("MAX_SHARDS", "shards"), ("MAX_METADATA_KEYS", "metadata keys")],
)
def test_the_counts_of_safetensors(tmp_path, monkeypatch, limit, cause):
    for name in "ab":
        save(tmp_path / name, {name: normal(1), f"{name}2": normal(1)}, {"x": "", "y": ""})
    save_json(tmp_path / INDEX, {"weight_map": {"a": "a", "b": "b"}})
    count = 4 if limit == "MAX_TENSORS" else 2
    monkeypatch.setattr(limits, limit, count)
    assert len(gg.checkpoint.open(tmp_path)) == 4
    monkeypatch.setattr(limits, limit, count - 1)
    with pytest.raises(ValueError, match=f"too many {cause}: {count}, and"):
        gg.checkpoint.open(tmp_path)


def test_names_in_messages_are_short_and_plain(tmp_path):
    name = "\x1b[2J\n\u202e" + "x" * 10_000
    cause = cause_for(tmp_path, safetensors_bytes({name: entry(shape=[3])}, bytes(8)))
    assert r"'\x1b[2J\n\u202exxx" in cause
    assert len(cause) < 400


@pytest.mark.parametrize(
    "shard",
    ["../outside", "sub/../../outside", "..\\outside", "{}/outside", "C:\\outside", "\\\\h\\s\\x"],
)
def test_a_shard_name_that_leaves_the_folder(tmp_path, shard):
    save(tmp_path / "outside")
    index = save_json(tmp_path / "model" / INDEX, {"weight_map": {"w": shard.format(tmp_path)}})
    assert "is absolute or holds '..'" in refusal(index)


@pytest.mark.parametrize(
    ("cause", "index"),
    [
        ("not a JSON object", []),
        ("no weight_map", {"model_type": "gpt2"}),
        ("no weight_map", {"weight_map": {}}),
        ("metadata of the shard index", {"metadata": 3, "weight_map": {"w": "a"}}),
        ("shard of tensor 'w' is not a file name", {"weight_map": {"w": None}}),
        ("the shard 'gone' is missing", {"weight_map": {"w": "a", "v": "gone"}}),
        ("is missing", {"weight_map": {"w": "a\0"}}),
        ("is missing", {"weight_map": {"w": "x" * 5000}}),
        ("tensor 'v' is not in its shard, 'a'", {"weight_map": {"v": "a"}}),
        ("tensor 'w' is in both 'a' and 'b'", {"weight_map": {"u": "a", "v": "b"}}),
        ("'g' is gguf, not safetensors", {"weight_map": {"w": "g"}}),
    ],
)
def test_a_bad_index(tmp_path, cause, index):
    save(tmp_path / "a", {"u": normal(1), "w": normal(1)})
    save(tmp_path / "b", {"v": normal(1), "w": normal(1)})
    save_gguf(tmp_path / "g", {"w": normal(1)})
    assert cause in refusal(tmp_path, blamed=save_json(tmp_path / INDEX, index))


@pytest.mark.parametrize("name", [INDEX, "model-00002-of-00002.safetensors"])
def test_the_one_bad_file_of_a_folder_is_named(tmp_path, name):
    save_sharded(tmp_path)
    (tmp_path / name).write_bytes(LFS_POINTER)
    assert "Git LFS pointer" in refusal(tmp_path, blamed=tmp_path / name)


@pytest.mark.parametrize(
    ("cause", "names"),
    [
        ("no safetensors or GGUF file", ["config.json"]),
        ("several checkpoints: 'a.gguf', 'b.gguf'", ["a.gguf", "b.gguf"]),
        ("several checkpoints", ["a.safetensors", "b.safetensors"]),
        (f"{INDEX} is missing", ["model-00001-of-00002.safetensors"]),
        ("Hugging Face cache entry", ["blobs", "refs", "snapshots"]),
    ],
)
def test_a_folder_without_one_checkpoint(tmp_path, cause, names):
    for name in names:
        (tmp_path / name).touch()
    assert cause in refusal(tmp_path)


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(tmp_path / "pipe")


def test_a_path_that_does_not_exist(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        gg.checkpoint.open(tmp_path / "nowhere")
