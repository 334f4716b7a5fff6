"""`save`, read back by the formats' own libraries."""

import copy
import json
import pickle
import struct
import tracemalloc
from collections.abc import Mapping

import gguf
import ml_dtypes
import model_bytes as mb
import numpy as np
import pytest
import safetensors
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from llama_folders import read_gguf
from model_makers import normal, random_blocks, save_gguf, stored, tree

import gg
from gg._quantized import BLOCK_FORMATS
from gg.checkpoint import open as open_checkpoint
from gg.checkpoint import save

BOTH = pytest.mark.parametrize("name", ["m.safetensors", "M.GGUF"])
SAFETENSORS_TYPES = {
    **{"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16},
    **{"F8_E4M3": ml_dtypes.float8_e4m3fn, "F8_E5M2": ml_dtypes.float8_e5m2},
    **{f"{k.upper()}{8 * n}": np.dtype(f"{k}{n}") for k in "iu" for n in (1, 2, 4, 8)},
    **{"BOOL": np.bool_, "C64": np.complex64},
}


def read_back(path):
    """name -> (shape, bytes)"""
    if path.suffix == ".safetensors":
        return {name: fields[1:] for name, fields in stored(path).items()}
    tensors = gguf.GGUFReader(path).tensors
    return {t.name: (tuple(map(int, t.shape[::-1])), t.data.tobytes()) for t in tensors}


@BOTH
def test_a_transposed_array_keeps_its_values(tmp_path, name):
    save(tmp_path / name, {"t": np.arange(6).reshape(2, 3).T})
    assert read_back(tmp_path / name) == {"t": ((3, 2), np.int64([0, 3, 1, 4, 2, 5]).tobytes())}


@BOTH
@given(data=st.data())
def test_any_layout_in_pieces_of_any_size(tmp_path, monkeypatch, name, data):
    monkeypatch.setattr(
        "gg.checkpoint._write.save._PIECE_BYTES", data.draw(st.sampled_from([8, 50, 999]))
    )
    shape = data.draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0))
    dtype = np.dtype(data.draw(st.sampled_from(["<f4", ">f4", "<i2", ">i8", "i1"])))
    array = np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    array = array.transpose(data.draw(st.permutations(range(array.ndim))))
    array = array[(*(data.draw(st.slices(n)) for n in array.shape), ...)]
    if array.ndim < 4 and data.draw(st.booleans()):
        array = np.broadcast_to(array, (2, *array.shape))
    save(tmp_path / name, {"a": array, "after": np.float16([1, 2, 3])}, overwrite=True)
    assert read_back(tmp_path / name) == {
        "a": (array.shape, np.array(array.tolist(), dtype.newbyteorder("<")).tobytes()),
        "after": ((3,), np.float16([1, 2, 3]).tobytes()),
    }


def test_every_type_of_safetensors_is_aligned_and_read_by_its_library(tmp_path):
    tensors = {name: np.arange(3).astype(dtype) for name, dtype in SAFETENSORS_TYPES.items()}
    tensors["scalar"] = np.float32(2)
    path = tmp_path / "m.safetensors"
    save(path, tensors, {"format": "pt", "é\n": '"'})
    expected = {name: (name, (3,), tensors[name].tobytes()) for name in SAFETENSORS_TYPES}
    assert stored(path) == expected | {"scalar": ("F32", (), struct.pack("<f", 2))}
    assert safetensors.safe_open(path, "np").metadata() == {"format": "pt", "é\n": '"'}
    assert list(open_checkpoint(path)) == list(tensors)
    assert all(array.flags.aligned for array in open_checkpoint(path).values())


def test_torch_tensors_go_in_and_load_in_torch(tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    base = torch.arange(24.0).reshape(4, 6)
    dtypes = [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.bool]
    tensors = {str(dtype): base.to(dtype).T[1::2] for dtype in dtypes} | {"a": base, "tied": base}
    save(tmp_path / "m.safetensors", tensors)
    loaded = load_file(tmp_path / "m.safetensors")
    for name, tensor in tensors.items():
        assert loaded[name].dtype == tensor.dtype
        assert torch.equal(loaded[name].float(), tensor.float())
    with pytest.raises(TypeError, match=r"^save: tensor 'w' requires gradients"):
        save(tmp_path / "m.gguf", {"w": base.requires_grad_()})


@pytest.mark.parametrize(
    "format", [f for f in BLOCK_FORMATS if f in dir(gguf.GGMLQuantizationType)]
)
def test_blocks_of_every_format(tmp_path, format):
    data = random_blocks(format, 2, 6, 3)
    save(tmp_path / "m.gguf", {"q": gg.Quantized(data, format)[::-1, ::2]})
    (tensor,) = gguf.GGUFReader(tmp_path / "m.gguf").tensors
    assert tensor.tensor_type.name == format
    np.testing.assert_array_equal(tensor.data, data[::-1, ::2])


def every_kind_of_metadata(writer):
    for bits in (8, 16, 32, 64):
        getattr(writer, f"add_uint{bits}")(f"u{bits}", 7)
        getattr(writer, f"add_int{bits}")(f"i{bits}", 7)
    writer.add_float32("f32", 0.1)
    writer.add_float64("f64", 0.5)
    writer.add_bool("flag", True)
    writer.add_string("text", "é")
    writer.add_array("strings", ["a", ""])
    writer.add_array("nested", [[1, 2], [0.5]])
    for kind in ("UINT8", "INT16", "UINT32", "UINT64", "FLOAT32", "FLOAT64", "BOOL"):
        writer.add_key_value(
            f"list.{kind}", [1, 0], gguf.GGUFValueType.ARRAY, gguf.GGUFValueType[kind]
        )
    writer.add_custom_alignment(64)


@pytest.mark.parametrize(
    "copied", [dict, copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
)
def test_open_then_save_gives_the_same_file(tmp_path, copied):
    tensors = {
        "q": (random_blocks("Q4_K", 3, 2), "Q4_K"),
        "bf16": (normal(2, 3).astype(ml_dtypes.bfloat16).view(np.uint8), "BF16"),
        **{name: np.arange(5).astype(name) for name in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")},
    }
    old = save_gguf(tmp_path / "old.gguf", tensors, every_kind_of_metadata)
    with open_checkpoint(old) as model:
        save(tmp_path / "new.gguf", model, copied(model.metadata))
        assert isinstance(model.metadata["u8"], int)
        assert isinstance(model.metadata["f64"], float)
        assert json.loads(json.dumps(model.metadata)) == model.metadata
    assert (tmp_path / "new.gguf").read_bytes() == old.read_bytes()


def test_odd_metadata_keeps_its_bytes(tmp_path):
    nans = struct.pack("<3I", 0x7F800001, 0xFFC12345, 0x80000000)
    keys = [
        mb.gguf_key("signalling", mb.F32, nans[:4]),
        mb.gguf_key("nans", mb.ARRAY, mb.gguf_array(mb.F32, 3, nans)),
        mb.gguf_key("wide", mb.F64, struct.pack("<Q", 0x7FF0000000000001)),
        mb.gguf_key(b"\xff", mb.STRING, mb.gguf_string(b"\xe2\x96")),
        *(mb.gguf_key(f"empty{kind}", mb.ARRAY, mb.gguf_array(kind, 0)) for kind in range(13)),
    ]
    (tmp_path / "old.gguf").write_bytes(mb.gguf_bytes(keys))
    save(tmp_path / "new.gguf", {}, open_checkpoint(tmp_path / "old.gguf").metadata)
    assert (tmp_path / "new.gguf").read_bytes() == mb.gguf_bytes(keys)


def test_the_types_of_new_metadata(tmp_path):
    cases = [
        *[(True, "BOOL"), ("é", "STRING"), (0.5, "FLOAT32"), (0, "UINT32"), (2**32 - 1, "UINT32")],
        *[(-1, "INT32"), (2**32, "UINT64"), (-(2**31) - 1, "INT64"), (2**64 - 1, "UINT64")],
        *[([1, 2], "ARRAY/INT32"), ((2**31,), "ARRAY/UINT32"), ([-1, 2**31], "ARRAY/INT64")],
        *[([1, 0.5], "ARRAY/FLOAT32"), ([True], "ARRAY/BOOL"), (["a"], "ARRAY/STRING")],
        *[(np.uint8(3), "UINT8"), (np.float64(0.1), "FLOAT64"), (np.bool_(True), "BOOL")],
        *[(np.array(3, np.int16), "INT16"), (np.array("a"), "STRING"), (np.float32(2), "FLOAT32")],
        *[(np.arange(4, dtype=">u2")[::2], "ARRAY/UINT16"), (np.array(["é"]), "ARRAY/STRING")],
        *[([np.int8(1)], "ARRAY/INT8"), (np.array(["a"], object), "ARRAY/STRING")],
    ]
    save(tmp_path / "m.gguf", {}, {str(n): value for n, (value, _) in enumerate(cases)})
    expected = [(kind, np.array(value, object).tolist()) for value, kind in cases]
    assert list(read_gguf(tmp_path / "m.gguf")[0].values()) == expected


def test_a_split_model_is_saved_as_one_file(tmp_path):
    save_gguf(tmp_path / "m.gguf", {"a": normal(2), "b": normal(3)}, split_max_tensors=1)
    with open_checkpoint(tmp_path / "m-00001-of-00002.gguf") as model:
        save(tmp_path / "whole.gguf", model, model.metadata)
    assert list(open_checkpoint(tmp_path / "whole.gguf")) == ["a", "b"]
    assert list(read_gguf(tmp_path / "whole.gguf")[0]) == ["general.architecture"]


@BOTH
def test_a_file_replaces_the_one_that_its_tensors_lie_in(tmp_path, name):
    save(tmp_path / name, {"w": normal(3, 4)})
    with pytest.raises(FileExistsError, match="overwrite=True"):
        save(tmp_path / name, {})
    save(tmp_path / name, {"w": open_checkpoint(tmp_path / name)["w"].T}, overwrite=True)
    assert read_back(tmp_path / name) == {"w": ((4, 3), normal(3, 4).T.tobytes())}


class Loading(Mapping):
    """Makes each tensor when it is asked for."""

    def __init__(self, load):
        self._load = load

    def __getitem__(self, name):
        return self._load()

    def __iter__(self):
        return iter("abcd")

    def __len__(self):
        return 4


@BOTH
def test_memory_holds_one_tensor_and_no_copy_of_it(tmp_path, name):
    tracemalloc.start()
    save(tmp_path / name, Loading(lambda: np.zeros((1024, 2048), np.float32).T))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 8 < peak / 2**20 < 12


@BOTH
def test_a_failure_half_way_leaves_the_old_file(tmp_path, name):
    (tmp_path / name).write_bytes(b"old")
    lengths = iter([1, 1, 1, 1, 1, 2])
    with pytest.raises(ValueError, match="'b' changed"):
        save(tmp_path / name, Loading(lambda: normal(next(lengths))), overwrite=True)
    assert tree(tmp_path) == {name: b"old"}


W = {"w": normal(2)}


@pytest.mark.parametrize(
    ("name", "tensors", "metadata", "error", "words"),
    [
        ("m.npz", W, None, ValueError, "suffix .safetensors or .gguf"),
        ("m.gguf/", W, None, ValueError, "names a folder"),
        ("m.gguf", [normal(2)], None, TypeError, "tensors is a list"),
        ("m.gguf", {1: normal(2)}, None, TypeError, "the key 1"),
        ("m.gguf", {"w": [1.0]}, None, TypeError, "'w' is a list"),
        ("m.gguf", {"w": np.ma.array([1.0])}, None, TypeError, "masked"),
        ("m.gguf", {"w": np.uint8([1])}, None, ValueError, "'w' is uint8, which GGUF has no"),
        ("m.gguf", {"é" * 32: normal(2)}, None, ValueError, "64 bytes"),
        ("m.gguf", {"a\0b": normal(2)}, None, ValueError, "NUL"),
        ("m.gguf", {"w": normal(1, 1, 1, 1, 1)}, None, ValueError, "5 dimensions"),
        ("m.gguf", W, {"k": None}, TypeError, "'k' is a NoneType"),
        ("m.gguf", W, {"k": {}}, TypeError, "'k' is a dict"),
        ("m.gguf", W, {"k": [1, "a"]}, TypeError, "mixes int, str"),
        ("m.gguf", W, {"k": [[1]]}, TypeError, "nested"),
        ("m.gguf", W, {"k": np.zeros((1, 1))}, TypeError, "shape"),
        ("m.gguf", W, {"k": np.float16(1)}, TypeError, "float16"),
        ("m.gguf", W, {"k": 2**64}, ValueError, "'k' doesn't fit"),
        ("m.gguf", W, {"k": [-1, 2**63]}, ValueError, "'k' doesn't fit"),
        ("m.gguf", W, {"k": 1e39}, ValueError, "'k' doesn't fit"),
        ("m.gguf", W, {"k": "\ud800"}, ValueError, "surrogate"),
        ("m.gguf", W, {"": 1}, ValueError, "empty"),
        ("m.gguf", W, {"general.alignment": 48}, ValueError, "power of two"),
        ("m.gguf", W, {"general.alignment": 64.5}, ValueError, "uint32"),
        ("m.safetensors", W, {"k": 1}, TypeError, "only strings"),
        ("m.safetensors", {"\udcff": normal(2)}, None, ValueError, "surrogate"),
        ("m.safetensors", {"__metadata__": normal(2)}, None, ValueError, "Rename"),
        ("m.safetensors", {"w": np.array(["a"])}, None, TypeError, "no type for"),
        ("m.safetensors", {"w": gg.Quantized(bytes(34), "Q8_0")}, None, TypeError, ".gguf file"),
    ],
)
def test_what_a_file_cannot_hold_is_refused(tmp_path, name, tensors, metadata, error, words):
    with pytest.raises(error, match=words):
        save(f"{tmp_path}/{name}", tensors, metadata)
    assert tree(tmp_path) == {}
