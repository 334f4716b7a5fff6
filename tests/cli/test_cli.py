"""The `gg` command as a user meets it. test_model_commands.py has convert and inspect."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import gg
import gg.cpu
from gg import _cli


def gg_command(*arguments, stdout=subprocess.PIPE, **variables):
    return subprocess.run(
        [sys.executable, "-m", "gg", *arguments],
        env=os.environ | variables,
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_version():
    done = gg_command("--version")
    assert (done.returncode, done.stdout) == (0, f"gg {gg.__version__}\n")


def test_no_command_lists_the_commands(capsys):
    assert _cli.main([]) == 2
    help_text = capsys.readouterr().err
    assert all(name in help_text for name in ("bench", "info", "convert", "inspect", "diff"))


def test_help_needs_no_slow_import():
    loaded = gg_command("--help", PYTHONPROFILEIMPORTTIME="1").stderr
    modules = {line.rpartition("|")[2].strip() for line in loaded.splitlines()}
    assert "argparse" in modules
    assert not modules & {"ml_dtypes", "rich"}


@pytest.mark.parametrize("rounds", ["0", "-1", "many"])
def test_bad_rounds(rounds, capsys):
    with pytest.raises(SystemExit, match="2"):
        _cli.main(["bench", f"--rounds={rounds}"])
    assert "whole number" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (ValueError("bad\n\x1b[2Jname"), 1, "gg info: bad\\n\\x1b[2Jname\n"),
        (OverflowError("too large"), 1, "gg info: too large\n"),
        (OSError("disk full"), 1, "gg info: disk full\n"),
        (KeyboardInterrupt(), 130, "gg info: interrupted\n"),
    ],
)
def test_an_error_is_one_plain_line(error, status, message, monkeypatch, capsys):
    def fail(args):
        raise error

    monkeypatch.setattr(_cli.info, "run", fail)
    assert _cli.main(["info"]) == status
    assert capsys.readouterr().err == message


def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    done = gg_command("info", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


def test_info_reports_the_settings_in_force():
    facts = json.loads(gg_command("info", "--json", GG_ISA="scalar", GG_NUM_THREADS="3").stdout)
    assert facts["instruction set"] == facts["GG_ISA"] == "scalar"
    assert facts["threads"] == "3"
    assert facts["numpy"] == np.__version__


def test_info_still_helps_when_the_backend_does_not_load():
    done = gg_command("info", GG_ISA="mmx")
    assert done.returncode == 1
    assert np.__version__ in done.stdout
    assert len(done.stderr.splitlines()) == 1
    assert "scalar" in done.stderr


def test_bench_checks_and_times_every_kernel():
    done = gg_command("bench", "--rounds", "1", PYTHONIOENCODING="ascii", COLUMNS="80")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Instruction set: " in done.stdout
    rows = [line.split() for line in done.stdout.replace("|", " ").splitlines() if " ok " in line]
    kernels = {row[0].rstrip(",") for row in rows}
    assert kernels >= {"fp32", "bf16", "Q8_0", "get_rows", "vec_set", "add", "mul", "linear"}
    assert kernels >= {"gelu", "gelu_erf", "silu", "softmax", "layer_norm", "rms_norm"}
    assert kernels >= {"quantize", "attention", "rope", "swiglu", "geglu", "sum", "top_k", "search"}


def test_bench_fails_on_a_wrong_kernel(monkeypatch, capsys):
    threads = gg.cpu.num_threads()
    monkeypatch.setattr(gg.cpu, "gelu", gg.cpu.gelu_erf)  # They differ by under 5e-4.
    assert _cli.main(["bench", "--rounds", "1"]) == 1
    output = capsys.readouterr()
    assert output.out.count("WRONG") == 1
    assert "wrong result from gelu." in output.err
    assert gg.cpu.num_threads() == threads


@pytest.mark.parametrize(
    "arguments",
    [["inspect", "a", "{}"], ["{}"], ["info", "--{}"], ["convert", "a", "b", "--o={}"]],
)
def test_an_argument_in_a_usage_error_stays_text(capsys, arguments):
    with pytest.raises(SystemExit, match="2"):
        _cli.main([each.format("\x1b]0;x\x07\x9b\n") for each in arguments])
    assert r"\x1b]0;x\x07\x9b\n" in capsys.readouterr().err
