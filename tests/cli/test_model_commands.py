"""What gg convert and gg inspect print."""

import json
import os
import pty
import re
import subprocess
from contextlib import suppress

import gguf
import ml_dtypes
import model_bytes as mb
import numpy as np
import pytest
from model_makers import gg_command, normal, random_blocks, run_gg, save, save_gguf, save_sharded

import gg.checkpoint
from gg._cli import main
from gg.checkpoint._survey.stats import PIECE_VALUES


@pytest.fixture
def gg_here(capsys, monkeypatch, tmp_path):
    """Run gg in this process, in tmp_path. Returns its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main([str(each) for each in arguments]), *capsys.readouterr())


def rows_of(output):
    rows = (re.split(" {2,}", line) for line in output.splitlines())
    return {name: cells for name, *cells in rows if cells}


def test_convert_says_what_was_lost(gg_here, tmp_path):
    tensors = {"big": np.array([1e5, 1], "f4"), "tiny": np.array([1e-10, 2049], "f4")}
    save(tmp_path / "m" / "model.safetensors", tensors | {"ids": np.arange(2), "ln": normal(2)})
    (tmp_path / "m" / "pytorch_model.bin").touch()
    options = ["--dtype", "fp16", "--overflow", "saturate", "--keep", "ln", "--keep", "typo"]
    status, out, err = gg_here("convert", "m", "out", *options)
    assert (status, err) == (0, "gg convert: warning: --keep 'typo' matches no tensor\n")
    assert out.splitlines() == [
        "Wrote out: 2 tensors cast to float16, 2 copied, 40 B -> 32 B",
        "Left out: 'pytorch_model.bin'",
        "3 of 4 values changed (75%): 1 flushed to zero, 1 saturated",
        "",
        "worst tensors  changed  flushed  saturated  largest error",
        "big                  1        0          1              0",
        "tiny                 2        1          0              1",
    ]


def test_convert_says_when_nothing_was_lost(gg_here, tmp_path):
    path = save(tmp_path / "m", {"w": normal(4, dtype="f2")})
    assert gg_here("convert", path, "out", "--dtype", "f32")[1].endswith("No value changed.\n")


def test_convert_prints_the_python_report_as_json(gg_here, tmp_path):
    save_sharded(tmp_path / "m")
    report = gg.checkpoint.convert("m", "out", "bf16")
    status, out, err = gg_here("convert", "m", "out", "--dtype", "bf16", "--overwrite", "--json")
    assert (status, json.loads(out), err) == (0, report, "")
    assert report["changed"] == 53


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("convert big out --dtype fp16", "big: tensor 'w' holds 65536 at [0]"),
        ("convert big out --dtype int4", "dtype is 'int4'"),
        ("convert big cut --dtype f32", "--overwrite"),
        ("convert cut out --dtype f32", "cut: the file is cut off"),
        ("convert nowhere out --dtype f32", "nowhere"),
        ("inspect cut", "cut: the file is cut off"),
        ("inspect nowhere", "nowhere"),
    ],
)
def test_a_failure_is_one_line(gg_here, tmp_path, command, cause):
    big = save(tmp_path / "big", {"w": np.array([65536], ml_dtypes.bfloat16)})
    (tmp_path / "cut").write_bytes(big.read_bytes()[:-1])
    status, out, err = gg_here(*command.split())
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert cause in err
    assert sorted(os.listdir()) == ["big", "cut"]


def test_names_are_printed_as_text(gg_here, tmp_path):
    name, shown = (
        "[bold red]\x1b]0;x\x07\r\n\x9b:smile:é",
        r"[bold red]\x1b]0;x\x07\r\n\x9b:smile:é",
    )
    header = {name: mb.entry(), "odd": mb.entry(name, [1], [8, 9])}
    (tmp_path / "m").mkdir()
    content = mb.safetensors_bytes(header, normal(2).tobytes() + b"\0")
    (tmp_path / "m" / "model.safetensors").write_bytes(content)
    (tmp_path / "m" / f"{name}.bin").touch()
    for command, times in [("inspect m --stats", 3), ("convert m out --dtype bf16", 2)]:
        status, out, _ = gg_here(*command.split())
        assert (status, out.count(shown)) == (0, times)
        assert out.replace("\n", "").isprintable()


@pytest.mark.parametrize(("name", "count"), [("convert", "tensors_cast"), ("diff", "tensors")])
def test_a_progress_bar_on_a_terminal(tmp_path, name, count):
    ours, terminal = pty.openpty()
    rest = [tmp_path / "out", "--dtype=f16"] if name == "convert" else [tmp_path / "m"]
    command = gg_command(name, save(tmp_path / "m"), *rest, "--json")
    environment = os.environ | {"TERM": "xterm", "TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as run:
        os.close(terminal)
        drawn = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while more := os.read(ours, 4096):
                drawn += more
        os.close(ours)
        assert json.load(run.stdout)[count] == 1
    assert b"100%" in drawn


def test_convert_and_inspect_import_nothing_slow(tmp_path):
    path = save(tmp_path / "m", {"w": normal(4).astype(ml_dtypes.bfloat16), "v": normal(4)})
    prelude = "import sys; sys.modules.update(ml_dtypes=None, rich=None)"  # importing them fails
    for arguments in (["convert", path, tmp_path / "out", "--dtype", "bf16"], ["inspect", path]):
        result = run_gg(*arguments, prelude=prelude)
        assert (result.returncode, result.stderr) == (0, "")


def test_inspect_lists_a_sharded_model(gg_here, tmp_path):
    save_sharded(tmp_path)
    status, out, _ = gg_here("inspect", tmp_path)
    assert status == 0
    assert out.splitlines() == [
        "tensor  type  shape   size",
        "ids     I64   [3]     24 B",
        "embed   F32   [6, 4]  96 B",
        "head    F32   [4, 6]  96 B",
        "norm    F32   [5]     20 B",
        "",
        "4 tensors in 2 files: 56 values, 236 B",
        "3 F32, 1 I64",
    ]


def test_inspect_an_empty_file(gg_here, tmp_path):
    status, out, _ = gg_here("inspect", save(tmp_path / "m", {}), "--stats")
    assert (status, out.splitlines()[-1]) == (0, "0 tensors in 1 file: 0 values, 0 B")


def test_inspect_stats(gg_here, tmp_path):
    long = np.zeros(2 * PIECE_VALUES + 1, "f4")
    long[[0, 1, PIECE_VALUES, -2, -1]] = np.nan, -3, np.nan, np.inf, 7
    cases = {
        "long": (long, "-3 7 2 1 yes"),
        "just fits": (np.array([-65519.99, 1], "f4"), "-65520 1 0 0 yes"),
        "just too large": (np.array([-65520, 1], "f8"), "-65520 1 0 0 no"),
        "bf16": (np.array([65536, 0.5], ml_dtypes.bfloat16), "0.5 65536 0 0 no"),
        "fp16": (np.array([0x7C01, 0xFC00], "u2").view("f2"), "- - 1 1 yes"),
        "fp8": (np.array([448, np.nan, -1], ml_dtypes.float8_e4m3fn), "-1 448 1 0 yes"),
        "integers": (np.array([-(2**63), 2**53 + 1]), f"{-(2**63)} {2**53 + 1} 0 0 no"),
        "mask": (np.array([True, False]), "0 1 0 0 yes"),
        "scalar": (np.array(2.5, "f4"), "2.5 2.5 0 0 yes"),
        "empty": (np.zeros((0, 2), "f4"), "- - 0 0 yes"),
        "complex": (np.ones(2, "c8"), "- - - - -"),
    }
    path = save(tmp_path / "m", {name: tensor for name, (tensor, _) in cases.items()})
    rows = rows_of(gg_here("inspect", path, "--stats")[1])
    assert rows.pop("tensor")[3:] == ["min", "max", "NaN", "inf", "fits fp16"]
    assert {name: " ".join(row[3:]) for name, row in rows.items()} == {
        name: expected for name, (_, expected) in cases.items()
    }


def test_inspect_stats_of_a_gguf(gg_here, tmp_path):
    blocks = random_blocks("Q4_K", 300, 2)
    tensors = {"q": (blocks, "Q4_K"), "iq": (random_blocks("Q8_K", 2, 1), "Q8_K")}
    rows = rows_of(gg_here("inspect", save_gguf(tmp_path / "m.gguf", tensors), "--stats")[1])
    values = gguf.dequantize(blocks, gguf.GGMLQuantizationType.Q4_K)
    bounds = [f"{values.min():.6g}", f"{values.max():.6g}"]
    assert rows["q"] == ["Q4_K", "[300, 512]", "84.4 KiB", *bounds, "0", "0", "yes"]
    assert rows["iq"] == ["Q8_K", "[2, 256]", "584 B", *"-----"]


def test_names_that_the_terminal_cannot_encode(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    path = save(tmp_path / "m", {"权": normal(4)})
    for arguments in (["convert", path, tmp_path / "模型", "--dtype", "bf16"], ["inspect", path]):
        result = run_gg(*arguments)
        assert (result.returncode, result.stderr) == (0, "")
        assert r"\u6743" in result.stdout
    assert list(gg.checkpoint.open(tmp_path / "模型")) == ["权"]


@pytest.mark.parametrize(
    ("known", "total"),
    [
        ([], "8 values, unknown size"),
        ([mb.gguf_tensor(offset=32)], "16 values, 32 B and 1 tensor of unknown size"),
    ],
)
def test_inspect_does_not_size_an_unknown_type(gg_here, tmp_path, known, total):
    tensors = [mb.gguf_tensor("odd", ggml_type=999), *known]
    (tmp_path / "m").write_bytes(mb.gguf_bytes([], tensors, bytes(64)))
    out = gg_here("inspect", "m")[1]
    assert rows_of(out)["odd"] == ["TYPE_999", "[8]", "unknown"]
    assert out.splitlines()[-2].endswith(total)
    listing = json.loads(gg_here("inspect", "m", "--json")[1])
    assert (listing["bytes"], listing["tensors"][0]["bytes"]) == (None, None)


def add_metadata(writer):
    writer.add_float32("eps", 1e-5)
    writer.add_float64("third", 1 / 3)
    writer.add_float32("limit", float("inf"))
    writer.add_bool("yes", True)
    writer.add_uint64("large", 2**64 - 1)
    writer.add_string("template\x1b", "{{ x }}\n" * 100)
    writer.add_token_list([f"t{number}" for number in range(2000)])
    writer.add_array("sizes", [1, 2])


def test_inspect_metadata(gg_here, tmp_path):
    path = save_gguf(tmp_path / "m.gguf", {"w": normal(4)}, add_metadata)
    status, out, _ = gg_here("inspect", path, "--metadata")
    assert status == 0
    assert {key: value for key, (value,) in rows_of(out).items()} == {
        "key": "value",
        "general.architecture": "llama",
        "eps": "1e-05",
        "third": "0.3333333333333333",
        "limit": "inf",
        "yes": "true",
        "large": "18446744073709551615",
        r"template\x1b": r"{{ x }}\n" * 15 + "... (800 characters)",
        "tokenizer.ggml.tokens": '["t0", "t1", "t2", "t3", "t4", "t5", ...] (2,000 values)',
        "sizes": "[1, 2]",
    }
    assert {"eps", "w"} <= set(rows_of(gg_here("inspect", path, "--metadata", "--stats")[1]))
    assert gg_here("inspect", save(tmp_path / "m"), "--metadata")[1].startswith("No metadata.\n")


def test_inspect_json_has_the_whole_metadata_and_is_strict(gg_here, tmp_path):
    path = save_gguf(
        tmp_path / "m.gguf", {"q": (random_blocks("Q8_0", 3, 2), "Q8_0")}, add_metadata
    )
    listing = json.loads(gg_here("inspect", path, "--json")[1], parse_constant=pytest.fail)
    fields = gguf.GGUFReader(path).fields
    expected = {key: field.contents() for key, field in fields.items() if key[:5] != "GGUF."}
    assert listing["metadata"] == expected | {"limit": "inf"}
    facts = {"name": "q", "type": "Q8_0", "shape": [3, 64], "bytes": 204, "file": "m.gguf"}
    assert listing["tensors"] == [facts | {"stats": None}]


def test_inspect_json_of_shards_with_stats(gg_here, tmp_path):
    tensors = save_sharded(tmp_path)
    listing = json.loads(gg_here("inspect", tmp_path, "--json", "--stats")[1])
    files = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    rows = {tensor["name"]: tensor for tensor in listing.pop("tensors")}
    totals = {"values": 56, "bytes": 236, "metadata": {"format": "pt"}, "warnings": []}
    assert listing == {"format": "safetensors", "files": files, **totals}
    assert (rows["embed"]["file"], rows["head"]["file"]) == tuple(files)
    for name, tensor in tensors.items():
        bounds = {"min": tensor.min().item(), "max": tensor.max().item()}
        assert rows[name]["stats"] == {**bounds, "nans": 0, "infinities": 0, "fits_fp16": True}
