"""Text files, arguments, and what a calibration leaves behind when it can't finish."""

import codecs
import os
import re
import signal
import subprocess
from contextlib import nullcontext

import llama_folders
import numpy as np
import pytest
import tiny_models
from calibration_trials import prose, save_model
from model_makers import gg_command, run_gg, save, tree

from gg._cli import main
from gg.checkpoint import convert
from gg.checkpoint._common.text_files import read_texts

TEXT = "naïve 日本\n" + prose(600)


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.encode("utf-32"),
    ],
    ids=["BOM", "CRLF", "CR", "UTF-16", "UTF-16 BE", "UTF-32"],
)
def test_a_text_reads_the_same_however_it_was_saved(tmp_path, data):
    (path := tmp_path / "text.txt").write_bytes(data)
    assert read_texts([path]) == [(path, TEXT)]


def test_a_windows_text_in_two_files_gives_the_same_model(tmp_path, tiny):
    (tmp_path / "whole.txt").write_bytes(TEXT.encode())
    cut = TEXT.index("\n", 200) + 1
    for name, part in (("a.txt", TEXT[:cut]), ("b.txt", TEXT[cut:])):
        (tmp_path / name).write_bytes(codecs.BOM_UTF8 + part.replace("\n", "\r\n").encode())
    for name, texts in (("one.gguf", ["whole.txt"]), ("two.gguf", ["a.txt", "b.txt"])):
        paths = [tmp_path / text for text in texts]
        convert(tiny.folder, tmp_path / name, "Q4_0", calibrate=True, text=paths)
    assert (tmp_path / "one.gguf").read_bytes() == (tmp_path / "two.gguf").read_bytes()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "the text has 0 tokens, and one window needs 255"),
        (b"xzxzxzx", "the text has 7 tokens, and one window needs 255"),
        ("café".encode("latin-1") + b" au lait", "byte 3 is not UTF-8"),
        (b"PAR1\0\0", "it holds a NUL"),
    ],
)
def test_an_unusable_text_is_refused(tmp_path, tiny, no_run, data, message):
    (text := tmp_path / "text.txt").write_bytes(data)
    with pytest.raises(ValueError, match=f"text.txt: .*{message}"):
        convert(tiny.folder, tmp_path / "m.gguf", "Q4_0", calibrate=True, text=text)


def test_a_text_past_the_limit_is_refused(tmp_path):
    with (path := tmp_path / "huge.txt").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(ValueError, match="over the limit of 64 MiB"):
        read_texts([path])


def test_a_long_text_is_sampled_from_end_to_end(tiny):
    from gg._calibrate.text import read_windows

    tokenizer = tiny_models.libraries()[1].AutoTokenizer.from_pretrained(tiny.folder)
    texts = [("long.txt", "x" * 70_000 + "\nx" + "z" * 70_000)]
    windows = read_windows(texts, tokenizer, tiny.model.config, 4 * 256)
    start = tiny_models.START
    assert [tokenizer.decode(row[[0, -1]]) for row in windows] == [start + c for c in "xxzz"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.gguf", {"dtype": "Q4_0", "text": "a.txt"}, "text is only for calibration"),
        ("m.gguf", {"calibrate": True}, "calibrate needs a quantised dtype"),
        ("m.gguf", {"dtype": "fp16", "calibrate": True}, "only a quantised dtype"),
        ("m", {"dtype": "fp16", "calibrate": True}, "calibrate is only for a GGUF"),
        ("m", {"bits": 5}, "bits is only for a GGUF"),
        ("m.gguf", {"bits": 5, "dtype": "Q4_0"}, "Leave out either it or dtype"),
        ("m.gguf", {"bits": 5, "pure": True}, "Leave out either it or pure"),
        ("m.gguf", {"bits": 5, "importance": "i.gguf"}, "Leave out importance"),
        *(("m.gguf", {"bits": bits}, "bits is") for bits in (0, -1, 99, np.nan, "4", True)),
        ("m.gguf", {"bits": 5, "text": []}, "text is empty"),
        ("m.gguf", {"bits": 5, "text": [b"a.txt"]}, "text holds a bytes"),
        ("m.gguf", {"bits": 5, "text": "Once upon\na time"}, "text is no path"),
    ],
)
def test_arguments_that_dont_go_together(tmp_path, name, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        convert(tmp_path / "model", tmp_path / name, **options)


def test_what_cant_be_calibrated_is_refused_first(tmp_path, tiny, no_run):
    options, result = {"dtype": "Q4_0", "calibrate": True}, tmp_path / "m.gguf"
    with pytest.raises(ValueError, match="no whole model"):
        convert(save(tmp_path / "loose.safetensors"), result, **options)
    save_model(tmp_path / "bert", "bert")
    with pytest.raises(ValueError, match=r"writes no text .* --text"):
        convert(tmp_path / "bert", result, **options)
    with pytest.raises(FileNotFoundError):
        convert(tiny.folder, result, text=tmp_path / "absent.txt", **options)
    with pytest.raises((FileNotFoundError, ValueError), match="absent"):
        convert(tiny.folder, tmp_path / "absent" / "m.gguf", **options)
    assert convert(tiny.folder, result, dry_run=True, **options)["calibration"]["tokens"] == 24_576
    result.write_bytes(b"earlier")
    with pytest.raises(FileExistsError):
        convert(tiny.folder, result, **options)


def test_a_nan_is_named_before_the_model_is_run(tmp_path, no_run):
    model = save_model(tmp_path / "model")
    model.model.layers[1].mlp.up_proj.weight[3, 4] = np.nan
    model.save_pretrained(tmp_path / "model")
    with pytest.raises(ValueError, match=r"layers.1.mlp.up_proj.weight' holds nan at \[3, 4\]"):
        convert(tmp_path / "model", tmp_path / "m.gguf", "Q4_0", calibrate=True)


def test_the_command_says_first_what_memory_it_takes(tmp_path, tiny, capsys):
    arguments = [tiny.folder, tmp_path / "m.gguf", "--dtype", "Q4_0", "--text", tiny.text]
    assert main(["convert", *map(str, arguments), "--calibrate"]) == 0
    out, err = capsys.readouterr()
    found = re.match(r"gg convert: calibrating on ([\d,]+) tokens, .* MiB of memory\n", err)
    assert f"Calibrated on {found[1]} tokens of the given text." in out


def test_the_progress_adds_up_to_the_whole(tmp_path, tiny, short_own_text, monkeypatch):
    shares = []
    monkeypatch.setattr(
        "gg.checkpoint._convert.conversion.share_bar", lambda: nullcontext(shares.append)
    )
    convert(tiny.folder, tmp_path / "m.gguf", bits=6)
    assert sum(shares) == pytest.approx(1)
    assert 0 < min(shares) <= max(shares) < 0.1


def test_too_little_memory_is_an_error_that_leaves_nothing(tmp_path, tiny, monkeypatch, capsys):
    torch = tiny_models.libraries()[0]
    monkeypatch.setattr("gg._calibrate.walk.regression", lambda *args: torch.empty(2**60))
    arguments = [tiny.folder, tmp_path / "m.gguf", "--bits", "6", "--text", tiny.text]
    assert main(["convert", *map(str, arguments)]) == 1
    assert capsys.readouterr().err.endswith("out of memory\n")
    assert tree(tmp_path) == {}


@pytest.mark.full
@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_signal_in_the_walk_leaves_the_earlier_result(tmp_path, tiny, number, status):
    (result := tmp_path / "m.gguf").write_bytes(b"earlier")
    prelude = (
        "import signal, time, gg._calibrate.walk as walk\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "walk.regression = lambda *args: (print(flush=True), time.sleep(600))"
    )
    options = ("--dtype", "Q4_0", "--calibrate", "--text", tiny.text, "--overwrite")
    command = gg_command("convert", tiny.folder, result, *options, prelude=prelude)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"\n"
        os.kill(process.pid, number)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == status
    assert tree(tmp_path) == {"m.gguf": b"earlier"}


@pytest.mark.parametrize(
    "arguments",
    [
        ("convert", "absent", "m.gguf", "--dtype", "Q4_0", "--calibrate"),
        ("convert", "absent", "m.gguf", "--bits", "5"),
        ("eval", "absent.gguf", "--against", "absent"),
    ],
)
def test_without_torch_the_install_command_comes_before_any_work(arguments):
    result = run_gg(*arguments, prelude="import sys; sys.modules['torch'] = None")
    assert result.returncode == 1
    assert result.stderr.endswith('pip install ".[torch]"\n')


def test_a_plain_conversion_needs_no_torch(tmp_path):
    llama_folders.save_model(tmp_path / "model")
    prelude = "import sys; sys.modules['torch'] = sys.modules['transformers'] = None"
    arguments = ("convert", tmp_path / "model", tmp_path / "m.gguf", "--dtype", "Q4_0")
    assert run_gg(*arguments, prelude=prelude).returncode == 0
