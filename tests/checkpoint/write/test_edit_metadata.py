"""The manual's way to edit a GGUF's metadata: `open`, change the dict, and `save`."""

import inspect
import re
import subprocess
from operator import attrgetter

import gguf
import model_bytes as mb
import numpy as np
import pytest
from llama_folders import read_gguf, save_model
from model_makers import normal, random_blocks, save_gguf, tree

import gg.checkpoint
import gg.cpu
from gg.checkpoint._formats.gguf_keys import needed_type


def edit(path, changes):
    with gg.checkpoint.open(path) as model:
        gg.checkpoint.save(path, model, model.metadata | changes, overwrite=True)


@pytest.fixture
def path(tmp_path):
    return save_gguf(tmp_path / "m.gguf", {"w": normal(2)})


@pytest.mark.parametrize(
    ("key", "value", "stored"),
    [
        ("llama.rope.freq_base", 1000000, ("FLOAT32", 1e6)),
        ("llama.rope.freq_base", np.float64(1e6), ("FLOAT32", 1e6)),
        ("llama.rope.scaling.factor", np.array(4), ("FLOAT32", 4.0)),
        ("llama.context_length", 8192.0, ("UINT32", 8192)),
        ("llama.context_length", np.int64(8192), ("UINT32", 8192)),
        ("llama.attention.causal", 0, ("BOOL", False)),
        ("llama.attention.head_count", np.arange(2), ("ARRAY/UINT32", [0, 1])),
        ("llama.attention.sliding_window_pattern", [True, False], ("ARRAY/BOOL", [True, False])),
        ("tokenizer.ggml.eot_token_id", np.argmax([0, 1]), ("UINT32", 1)),
        ("tokenizer.ggml.scores", [0, -1], ("ARRAY/FLOAT32", [0.0, -1.0])),
        ("tokenizer.ggml.token_type", np.ones(2), ("ARRAY/INT32", [1, 1])),
        ("general.sampling.top_k", 40, ("INT32", 40)),
        ("general.alignment", np.int64(64), ("UINT32", 64)),
        ("general.version", 2, ("UINT32", 2)),  # which llama.cpp only shows
        ("qwen2.rope.freq_base", 1000000, ("UINT32", 1000000)),  # which this model never reads
    ],
)
def test_a_number_takes_the_type_that_llama_cpp_needs(path, key, value, stored):
    edit(path, {key: value})
    assert read_gguf(path)[0][key] == stored


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("llama.context_length", value) for value in (0.5, -1, 2**32, np.nan, True, "8192")),
        *(("llama.rope.freq_base", value) for value in (1e39, 10**400, None)),
        ("tokenizer.ggml.add_bos_token", 2),
        ("tokenizer.ggml.add_bos_token", "false"),
        ("tokenizer.ggml.token_type", [1, 1.5]),
        ("general.name", 7),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_value_that_would_stop_llama_cpp_is_refused(path, key, value):
    before = tree(path.parent)
    with pytest.raises(ValueError, match=f"'{key}' has .*, but llama.cpp needs"):
        edit(path, {key: value})
    assert tree(path.parent) == before


def test_a_type_that_the_file_chose_stays(tmp_path):
    def odd(writer):
        writer.add_uint64("llama.context_length", 2048)
        writer.add_array("llama.attention.head_count", [4, 8])

    path = save_gguf(tmp_path / "m.gguf", {"w": normal(2)}, odd)
    before = path.read_bytes()
    edit(path, {})
    assert path.read_bytes() == before


def test_the_types_are_those_that_the_gguf_package_writes():
    calls = re.findall(
        r"self\.add_(u?int\d+|float\d+|bool|string)\(\s*Keys\.([\w.]+?)(?:\.format|,)",
        inspect.getsource(gguf.GGUFWriter),
    )
    theirs = {
        attrgetter(name)(gguf.Keys).replace("{arch}", "llama"): kind.upper() for kind, name in calls
    }
    ours = {key: kind.name for key in theirs if (kind := needed_type(key, "llama")) is not None}
    assert len(ours) > 120
    assert ours == {key: theirs[key] for key in ours}


@pytest.mark.parametrize("format", ["Q8_K"])
def test_tensors_that_gg_cannot_decode_are_copied(tmp_path, format):
    blocks = random_blocks(format, 3, 2)
    path = save_gguf(tmp_path / "m.gguf", {"q": (blocks, format), "w": normal(2)})
    edit(path, {"general.name": "renamed"})
    tensor = gguf.GGUFReader(path).tensors[0]
    assert (tensor.tensor_type.name, tensor.data.tobytes()) == (format, blocks.tobytes())
    with pytest.raises(TypeError, match=f"'q' is {format}, which safetensors can't hold"):
        gg.checkpoint.save(tmp_path / "m.safetensors", gg.checkpoint.open(path))


def test_and_so_are_those_of_a_type_that_it_has_never_heard_of(tmp_path):
    tensors = [
        mb.gguf_tensor("new", (64,), 77),
        mb.gguf_tensor("w", offset=64),
        mb.gguf_tensor("last", (64,), 78, offset=96),
    ]
    data, path = bytes(range(160)), tmp_path / "m.gguf"
    path.write_bytes(mb.gguf_bytes([], tensors, data))
    edit(path, {"k": "v"})
    key = mb.gguf_key("k", mb.STRING, mb.gguf_string("v"))
    assert path.read_bytes() == mb.gguf_bytes([key], tensors, data)


def test_safetensors_types_without_an_array_are_copied_too(tmp_path):
    path = tmp_path / "m.safetensors"
    path.write_bytes(mb.safetensors_bytes({"w": mb.entry("F4", (8,), (0, 4))}, b"abcd"))
    edit(path, {"format": "pt"})
    assert re.search(rb'"F4".*\[8\].*abcd$', path.read_bytes())


def test_the_advice_for_a_packed_works(tmp_path):
    packed = gg.cpu.pack(normal(4, 32))
    with pytest.raises(TypeError, match=r"'w' is a Packed.* unpack\(\)"):
        gg.checkpoint.save(tmp_path / "m.gguf", {"w": packed})
    gg.checkpoint.save(tmp_path / "m.gguf", {"w": packed.unpack()})
    assert gguf.GGUFReader(tmp_path / "m.gguf").tensors[0].data.tobytes() == normal(4, 32).tobytes()


@pytest.mark.full
def test_llama_cpp_runs_the_edited_model(tmp_path):
    save_model(tmp_path / "model")
    path = tmp_path / "m.gguf"
    gg.checkpoint.convert(tmp_path / "model", path, "float32")
    changes = {"llama.rope.freq_base": 1000000, "llama.context_length": 96.0}
    edit(
        path,
        changes | {"tokenizer.ggml.add_bos_token": 0, "tokenizer.ggml.eos_token_id": np.int64(3)},
    )
    command = ["llama-results", "-v", "-m", path, "-p", "hello", "-o", tmp_path / "logits"]
    log = subprocess.run(command, capture_output=True, check=True).stderr
    assert re.search(rb"freq_base_train *= 1000000\.0", log)
    assert re.search(rb"n_ctx_train *= 96", log)
