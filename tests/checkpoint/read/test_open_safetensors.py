"""gg.checkpoint.open on good safetensors files, against the safetensors library."""

import gc
import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import model_bytes as mb
import numpy as np
import pytest
import safetensors.numpy
from model_makers import INDEX, as_cache_snapshot, normal, save, save_json, save_sharded

import gg.checkpoint

NUMPY_TYPES = "f8 f4 f2 c8 ? i1 i2 i4 i8 u1 u2 u4 u8"


def assert_holds(checkpoint, expected):
    assert sorted(checkpoint) == sorted(expected)
    for name, tensor in expected.items():
        np.testing.assert_array_equal(checkpoint[name], tensor, strict=True)


def test_every_numpy_type_and_shape_reads_as_in_safetensors(tmp_path):
    tensors = {
        f"{code} {shape}": np.asarray(np.abs(normal(*shape)) * 20).astype(code)
        for code in NUMPY_TYPES.split()
        for shape in [(), (0,), (3, 0, 2), (7,), (2, 3, 5)]
    }
    path = save(tmp_path / "m.safetensors", tensors)
    assert_holds(gg.checkpoint.open(path), safetensors.numpy.load_file(path))


def test_narrow_floats_read_as_in_torch(tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    narrow = ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"]
    every_byte = torch.arange(256, dtype=torch.uint8).reshape(8, 32)
    names = ["bfloat16", *(f"float8_{name}" for name in narrow)]
    tensors = {name: every_byte.clone().view(getattr(torch, name)) for name in names}
    save_file(tensors, tmp_path / "m.safetensors")
    checkpoint = gg.checkpoint.open(tmp_path / "m.safetensors")
    for name, tensor in tensors.items():
        assert checkpoint[name].dtype.name == name
        np.testing.assert_array_equal(checkpoint[name].astype("f4"), tensor.float().numpy())


def test_it_is_a_read_only_mapping_with_metadata(tmp_path):
    metadata = {"format": "pt", "x": "y"}
    path = save(tmp_path / "m.safetensors", {"a": normal(2), "b": normal(3)}, metadata)
    checkpoint = gg.checkpoint.open(str(path))
    assert isinstance(checkpoint, Mapping)
    assert checkpoint.metadata == metadata
    assert (len(checkpoint), "a" in checkpoint, "__metadata__" in checkpoint) == (2, True, False)
    assert checkpoint.get("c") is None
    assert checkpoint != gg.checkpoint.open(path)
    assert repr(checkpoint) == f"<checkpoint '{path}' of 2 tensors>"
    with pytest.raises(KeyError, match="c"):
        checkpoint["c"]
    with pytest.raises(TypeError):
        checkpoint["a"] = normal(2)


def test_a_file_without_tensors_or_metadata(tmp_path):
    checkpoint = gg.checkpoint.open(save(tmp_path / "m.safetensors", {}))
    assert (dict(checkpoint), checkpoint.metadata) == ({}, {})


def test_tensors_are_the_files_own_bytes_and_read_only(tmp_path):
    path = save(tmp_path / "m.safetensors", {"w": np.zeros(4, np.uint8)})
    tensor = gg.checkpoint.open(path)["w"]
    assert type(tensor) is np.ndarray
    with pytest.raises(ValueError, match="read-only"):
        tensor[0] = 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        tensor.flags.writeable = True
    with path.open("r+b") as file:
        file.seek(-1, 2)
        file.write(b"\x07")
    assert tensor.tolist() == [0, 0, 0, 7]


def test_tensors_outlive_the_checkpoint_and_the_file(tmp_path):
    path = save(tmp_path / "m.safetensors")
    with gg.checkpoint.open(path) as checkpoint:
        tensor = checkpoint["w"]
    assert list(checkpoint) == ["w"]
    with pytest.raises(ValueError, match="closed"):
        checkpoint["w"]
    del checkpoint
    path.unlink()
    gc.collect()
    np.testing.assert_array_equal(tensor, normal(4, 8))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_file_is_unmapped_with_its_last_tensor(tmp_path):
    path, maps = save(tmp_path / "m.safetensors"), Path("/proc/self/maps")
    with gg.checkpoint.open(path) as checkpoint:
        tensor = checkpoint["w"]
    assert str(path) in maps.read_text()
    del tensor
    assert str(path) not in maps.read_text()


def test_floats_at_an_odd_offset(tmp_path):
    header = json.dumps({"w": mb.entry()}).encode().ljust(101)
    path = tmp_path / "odd"
    path.write_bytes(mb.safetensors_bytes(header, np.array([1.5, -2], "<f4").tobytes()))
    tensor = gg.checkpoint.open(path)["w"]
    assert (tensor.tolist(), tensor.flags.aligned) == ([1.5, -2], False)


@pytest.mark.parametrize("magic", [b"\x80\x02", b"\x1f\x8b\x08", b"\x08\x07\x12", b'{"', b"{"])
def test_a_header_length_that_spells_another_formats_magic(tmp_path, magic):
    header = json.dumps({"w": mb.entry()}).encode().ljust(int.from_bytes(magic, "little"))
    (tmp_path / "m").write_bytes(mb.safetensors_bytes(header, bytes(8)))
    assert list(gg.checkpoint.open(tmp_path / "m")) == ["w"]


@pytest.mark.parametrize("dtype", ["F4", "F3_FUTURE"])
def test_an_unreadable_type_is_listed_and_fails_only_when_asked_for(tmp_path, dtype):
    header = {"w": mb.entry(), "odd": mb.entry(dtype, [2, 2], [8, 10])}
    (tmp_path / "m").write_bytes(mb.safetensors_bytes(header, bytes(10)))
    checkpoint = gg.checkpoint.open(tmp_path / "m")
    assert list(checkpoint) == ["w", "odd"]
    assert "odd" in checkpoint
    assert checkpoint["w"].tolist() == [0, 0]
    with pytest.raises(ValueError, match=f"tensor 'odd' has the type '{dtype}'"):
        checkpoint["odd"]


def test_brackets_and_quotes_within_strings_count_for_no_limit(tmp_path):
    metadata = {"a": "[" * 100, "b": '\\"{' * 100 + "\\", "c": "{" * 100}
    assert gg.checkpoint.open(save(tmp_path / "m", metadata=metadata)).metadata == metadata


@pytest.mark.parametrize("way", ["folder", "index", "snapshot"])
def test_a_sharded_model(tmp_path, way):
    path = tmp_path / "model"
    tensors = save_sharded(path)
    if way == "snapshot":
        path = as_cache_snapshot(path, tmp_path / "cache")
    checkpoint = gg.checkpoint.open(path / INDEX if way == "index" else path)
    assert_holds(checkpoint, tensors)
    assert checkpoint.metadata == {"format": "pt"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_index_saved_on_windows(tmp_path, encoding):
    tensors = save_sharded(tmp_path)
    index = tmp_path / INDEX
    index.write_text(index.read_text(), encoding=encoding, newline="\r\n")
    assert_holds(gg.checkpoint.open(tmp_path), tensors)


def test_a_header_with_a_byte_order_mark_and_crlf(tmp_path):
    header = json.dumps({"é": mb.entry()}, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "m").write_bytes(mb.safetensors_bytes(header.encode("utf-8-sig"), bytes(8)))
    assert list(gg.checkpoint.open(tmp_path / "m")) == ["é"]


def test_shards_in_a_subfolder_under_two_spellings(tmp_path):
    tensors = {"a": normal(2), "b": normal(3), "not in the index": normal(4)}
    save(tmp_path / "sub" / "v1..2.safetensors", tensors)
    weight_map = {"a": "sub/v1..2.safetensors", "b": "./sub//v1..2.safetensors"}
    save_json(tmp_path / INDEX, {"weight_map": weight_map})
    assert_holds(gg.checkpoint.open(tmp_path), tensors)


@pytest.mark.parametrize(
    ("chosen", "others"),
    [
        ("model.safetensors", ["consolidated.safetensors", "model.fp16.safetensors", "m.gguf"]),
        ("diffusion_pytorch_model.safetensors", ["diffusion_pytorch_model.fp16.safetensors"]),
        ("any.safetensors", ["._any.safetensors", "pytorch_model.bin"]),
        ("model-00001-of-00001.safetensors", []),
    ],
)
def test_which_file_of_a_folder_is_the_model(tmp_path, chosen, others):
    for name in (chosen, *others):
        save(tmp_path / name, {name: normal(1)})
    assert list(gg.checkpoint.open(tmp_path)) == [chosen]


def test_opening_loads_neither_the_backend_nor_ml_dtypes(tmp_path):
    code = "import sys, gg.checkpoint; gg.checkpoint.open(sys.argv[1])['w']; print(*sys.modules)"
    command = [sys.executable, "-c", code, save(tmp_path / "m.safetensors")]
    modules = set(subprocess.check_output(command, text=True).split())
    assert modules & {"gg.checkpoint", "gg.cpu", "ml_dtypes", "rich"} == {"gg.checkpoint"}
