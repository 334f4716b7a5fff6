"""A GGUF result's metadata edits, parts and dry run."""

import json

import gguf
import llama_folders as folders
import model_bytes as mb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llama_folders import gguf_types, read_gguf
from model_makers import normal, random_blocks, run_gg, save, save_gguf, save_sharded, tree

import gg.checkpoint

TENSORS = {
    "blk.0.attn_q.weight": (random_blocks("IQ3_S", 2, 1), "IQ3_S"),
    "blk.0.attn_k.weight": (random_blocks("Q4_0", 2, 8), "Q4_0"),
    "blk.0.attn_v.weight": np.full((2, 32), np.nan, np.float16),
    "output_norm.weight": normal(32),
}


@pytest.fixture
def source(tmp_path):
    def describe(writer):
        writer.add_name("old")
        writer.add_file_type(26)
        writer.add_rope_freq_base(5000.0)
        writer.add_context_length(128)
        writer.add_token_list(["a", "b"])
        writer.add_uint8("own.small", 1)
        writer.add_float64("own.wide", 0.5)
        writer.add_string("own.text", "a")
        writer.add_array("own.floats", [0.5])

    return save_gguf(tmp_path / "old.gguf", TENSORS, describe)


def tensor_bytes(*paths):
    tensors = (tensor for path in paths for tensor in gguf.GGUFReader(path).tensors)
    return [(t.name, t.tensor_type, t.shape.tolist(), t.data.tobytes()) for t in tensors]


EDITS = {
    "llama.rope.freq_base": (1000000, "FLOAT32"),
    "llama.context_length": (8192.0, "UINT32"),
    "general.name": ("123", "STRING"),
    "general.description": ("true", "STRING"),
    "general.sampling.top_k": (40, "INT32"),
    "tokenizer.chat_template": ('{{ a == "b" }}\n', "STRING"),
    "tokenizer.ggml.add_bos_token": (False, "BOOL"),
    "tokenizer.ggml.tokens": (["c", "1"], "ARRAY/STRING"),
    "own.small": (2, "UINT8"),
    "own.wide": (3, "FLOAT64"),
    "own.text": ("[1]", "STRING"),
    "own.floats": ([1, 2], "ARRAY/FLOAT32"),
    "new.number": (0.25, "FLOAT32"),
    "new.words": ("two words", "STRING"),
}


@pytest.mark.parametrize("by_command", [False, True])
def test_an_edit_gives_each_key_its_type_and_copies_all_else(source, tmp_path, by_command):
    result, edits = tmp_path / "new.gguf", {key: value for key, (value, _) in EDITS.items()}
    if by_command:
        texts = {key: v if isinstance(v, str) else json.dumps(v) for key, v in edits.items()}
        done = run_gg("convert", source, result, *(f"--set={k}={v}" for k, v in texts.items()))
        assert (done.stderr, done.returncode) == ("", 0)
        assert done.stdout.startswith(f"Wrote {result}: 4 tensors copied, ")
    else:
        assert gg.checkpoint.convert(source, result, metadata=edits)["warnings"] == []
    expected = read_gguf(source)[0] | {key: (kind, v) for key, (v, kind) in EDITS.items()}
    assert read_gguf(result)[0] == expected
    assert tensor_bytes(result) == tensor_bytes(source)


def test_the_whole_metadata_may_be_given_back(source, tmp_path):
    parts = gg.checkpoint.convert(source, tmp_path / "p.gguf", split_size=700)["files"]
    metadata = gg.checkpoint.open(tmp_path / parts[0]).metadata
    gg.checkpoint.convert(tmp_path / parts[1], tmp_path / "new.gguf", metadata=metadata)
    assert (tmp_path / "new.gguf").read_bytes() == source.read_bytes()


def test_deleting_and_slips_of_the_hand(source, tmp_path):
    edits = ["own.text=null", "own.txt=null", "llama.rope.freq_bas=1", "qwen2.context_length=1"]
    done = run_gg("convert", source, tmp_path / "new.gguf", *(f"--set={each}" for each in edits))
    assert "own.text" not in read_gguf(tmp_path / "new.gguf")[0]
    meant = [line.rpartition("Did you mean ")[2] for line in done.stderr.splitlines()]
    assert meant == ["'own.text'?", "'llama.rope.freq_base'?", "'llama.context_length'?"]


def test_a_type_that_nobody_knows_yet_is_copied(tmp_path):
    table = [mb.gguf_tensor("a", (32,), 77), mb.gguf_tensor("b", (8,), offset=64)]
    data = bytes(range(64)) + normal(8).tobytes()
    (tmp_path / "old.gguf").write_bytes(mb.gguf_bytes([], table, data))
    gg.checkpoint.convert(tmp_path / "old.gguf", tmp_path / "new.gguf", metadata={})
    assert (tmp_path / "new.gguf").read_bytes() == (tmp_path / "old.gguf").read_bytes()


def test_a_folder_without_a_dtype_keeps_its_matrices_type(tmp_path):
    folders.save_model(tmp_path / "m", dtype=np.float16)
    gg.checkpoint.convert(tmp_path / "m", tmp_path / "copy.gguf", metadata={"general.name": "m"})
    gg.checkpoint.convert(tmp_path / "m", tmp_path / "f16.gguf", "F16")
    assert (tmp_path / "copy.gguf").read_bytes() == (tmp_path / "f16.gguf").read_bytes()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metadata": {"llama.context_length": -1}}, "-1, but llama.cpp needs a uint32"),
        ({"metadata": {"llama.context_length": 1.5}}, "1.5, but llama.cpp needs a uint32"),
        ({"metadata": {"llama.rope.freq_base": "float:1"}}, "llama.cpp needs a float32"),
        ({"metadata": {"llama.context_length": [1, 2]}}, "must be one value"),
        ({"metadata": {"tokenizer.ggml.tokens": "a"}}, "must be a list"),
        ({"metadata": {"own.small": 256}}, "'own.small' doesn't fit its type"),
        ({"metadata": {"own.small": "a"}}, "'own.small' is 1, so it can't be 'a'"),
        ({"metadata": {"general.file_type": 15}}, "can't be 15"),
        ({"metadata": {"general.alignment": 24}}, "power of two"),
        ({"metadata": {"general.name": "DolPhi3"}}, "take the model for a Phi-3"),
        ({"metadata": {"split.count": 2}}, "follows from --split-size"),
        ({}, r"dtype \(--dtype\) is missing\. Only --set"),
        ({"metadata": {}, "types": {"*": "F16"}}, "and types needs it"),
        ({"split_size": 9, "pure": True}, "and pure needs it"),
        ({"dtype": "Q8_0", "importance": ""}, "importance is an empty path"),
        *(({"split_size": size}, "expected bytes") for size in (0, -1, "2 parts", "", True, "0G")),
    ],
)
def test_requests_that_would_spoil_the_file(source, tmp_path, options, words):
    with pytest.raises(ValueError, match=words):
        gg.checkpoint.convert(source, tmp_path / "new.gguf", **options)
    assert list(tree(tmp_path)) == ["old.gguf"]


@pytest.mark.parametrize("value", ['{"a": 1}', "[[1]]", '[1, "a"]', "1" * 30])
def test_the_command_refuses_a_value_that_gguf_cannot_hold(source, tmp_path, value):
    done = run_gg("convert", source, tmp_path / "new.gguf", f"--set=a.b={value}")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "'a.b'" in done.stderr


@pytest.mark.parametrize("option", [{"metadata": {"a": "b"}}, {"split_size": 100}])
def test_safetensors_takes_neither(tmp_path, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} is only for a GGUF result"):
        gg.checkpoint.convert(save(tmp_path / "a.safetensors"), tmp_path / "b", "F16", **option)


@given(
    rows=st.lists(st.integers(1, 9), min_size=1, max_size=8),
    size=st.integers(1, 3000),
    alignment=st.sampled_from([32, 256]),
)
def test_parts_are_within_their_size_and_hold_the_whole(tmp_path_factory, rows, size, alignment):
    folder = tmp_path_factory.mktemp("parts")
    tensors = {f"t{'x' * n}{i}": normal(n, 17, seed=i) for i, n in enumerate(rows)}
    source = save_gguf(folder / "old.gguf", tensors, lambda w: w.add_custom_alignment(alignment))
    report = gg.checkpoint.convert(source, folder / "new.GGUF", split_size=size)
    parts = [folder / name for name in report["files"] or ["new.GGUF"]]
    assert sorted(folder.iterdir()) == [*parts, source]
    assert tensor_bytes(*parts) == tensor_bytes(source)
    sizes = [part.stat().st_size for part in parts]
    assert report["file_bytes"] == sum(sizes)
    assert bool(report["warnings"]) == (max(sizes) > size)
    assert (len(parts) == 1) == (source.stat().st_size <= size)
    for number, part in enumerate(parts[: len(report["files"])]):
        metadata, held = read_gguf(part)
        assert part.name == f"new-{number + 1:05}-of-{len(parts):05}.gguf"
        assert sizes[number] <= size or len(held) <= 1
        assert {key: value for key, value in metadata.items() if key.startswith("split.")} == {
            "split.no": ("UINT16", number),
            "split.count": ("UINT16", len(parts)),
            "split.tensors.count": ("INT32", len(rows)),
        }
        assert ("general.architecture" in metadata) == (number == 0)


@pytest.mark.parametrize(
    ("size", "count"), [("8.2K", 0), ("8200", 0), ("8KiB", 0), ("8k", 2), ("8 kB", 2), ("1G", 0)]
)
def test_sizes_are_decimal_unless_they_say_otherwise(tmp_path, size, count):
    source = save_gguf(tmp_path / "old.gguf", {"a": normal(1000), "b": normal(1000)})
    assert (
        len(gg.checkpoint.convert(source, tmp_path / "n.gguf", split_size=size)["files"]) == count
    )


@pytest.fixture
def model(tmp_path):
    folders.save_model(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"llama.block_count": 3}, "block_count to be 2"),
        ({"general.architecture": "qwen2"}, "block_count to be 2"),
        ({"llama.embedding_length": None}, "embedding_length to be 32"),
        ({"tokenizer.ggml.tokens": ["a"]}, "needs 262 tokens"),
        ({"tokenizer.ggml.eos_token_id": 262}, "can't be 262, among 262 tokens"),
    ],
)
def test_an_edit_that_the_tensors_contradict_is_refused(model, edit, words):
    with pytest.raises(ValueError, match=words):
        gg.checkpoint.convert(model, model / "m.gguf", "F16", metadata=edit)


def test_a_result_may_lie_in_its_models_folder_whole_or_in_parts(model):
    before = tree(model)
    for options in ([], ["--overwrite"]):
        assert (
            run_gg("convert", model, model / "model.gguf", "--dtype=Q8_0", *options).returncode == 0
        )
    done = run_gg("convert", model, model / "p.gguf", "--dtype=Q8_0", "--split-size=18K")
    assert done.stdout.startswith(f"Wrote {model}/p-00001-of-00003.gguf and 2 more parts: ")
    assert tensor_bytes(*sorted(model.glob("p-*"))) == tensor_bytes(model / "model.gguf")
    assert before.items() <= tree(model).items()

    with pytest.raises(FileExistsError):
        gg.checkpoint.convert(model, model / "p.gguf", "Q8_0", split_size="24K")
    gg.checkpoint.convert(model, model / "p.gguf", "Q8_0", split_size="24K", overwrite=True)
    assert sorted(p.name for p in model.glob("p-*")) == [f"p-0000{n}-of-00002.gguf" for n in (1, 2)]


def test_an_error_in_a_late_part_leaves_no_part(tmp_path):
    tensors = {"a.weight": normal(9, 32), "b.weight": np.full((9, 32), np.nan, np.float32)}
    source = save_gguf(tmp_path / "old.gguf", tensors)
    with pytest.raises(ValueError, match="holds nan"):
        gg.checkpoint.convert(source, tmp_path / "new.gguf", "Q8_0", split_size=600)
    assert list(tree(tmp_path)) == ["old.gguf"]


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [("m.gguf", "Q4_K_M", {}), ("m.gguf", "Q8_0", {"split_size": 30000}), ("m", "bf16", {})],
)
def test_a_dry_run_tells_what_the_real_one_writes(model, tmp_path, name, dtype, options):
    (out := tmp_path / "out").mkdir()
    dry = gg.checkpoint.convert(model, out / name, dtype, dry_run=True, **options)
    assert tree(out) == {}
    real = gg.checkpoint.convert(model, out / name, dtype, **options)
    assert dry["file_bytes"] == sum(len(data or b"") for data in tree(out).values())
    measured = {"values", "changed", "worst_tensors", "quantized_tensors", "dry_run"}
    assert {key for key in real if dry[key] != real[key]} <= measured

    written = tree(out)
    again = gg.checkpoint.convert(model, out / name, dtype, dry_run=True, **options)
    assert "already exists" in again["warnings"][-1]
    gg.checkpoint.convert(model, out / name, "F32", dry_run=True, overwrite=True, **options)
    assert tree(out) == written


def test_the_dry_runs_table(model, tmp_path):
    arguments = "convert", model, tmp_path / "m.gguf", "--dtype=Q4_0"
    lines = run_gg(*arguments, "--dry-run").stdout.splitlines()
    assert run_gg(*arguments).returncode == 0
    assert dict(map(str.split, lines[1 : lines.index("")])) == gguf_types(tmp_path / "m.gguf")
    assert lines[-3].startswith("Would write ")
    assert lines[-1].startswith(f"{(tmp_path / 'm.gguf').stat().st_size:,} bytes in 1 file.")


def test_a_dry_run_keeps_the_parts_of_a_pipeline_apart(tmp_path):
    for part in ("a", "b"):
        save_sharded(tmp_path / "m" / part)
    (tmp_path / "m" / "model_index.json").write_text('{"a": [], "b": []}')
    report = gg.checkpoint.convert(tmp_path / "m", tmp_path / "new", "F16", dry_run=True)
    assert len(report["tensor_types"]) == 8
    assert report["tensor_types"]["b/ids"] == "I64"
