"""The gg commands in the manual of the release at GG_RELEASE, on small models of the same names."""

import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from store import save_model

import gg.checkpoint
from gg._cli import main

RELEASE = Path(os.environ["GG_RELEASE"])
COMMAND = re.compile(r"^(?:\$ )?gg ((convert|inspect|diff) [^|:\n]+)(?:\|.*)?\n(.*)", re.MULTILINE)


def commands():
    """Each with the first line that the manual shows after it. Others read what convert wrote."""
    pages = [RELEASE / "README.md", *sorted(RELEASE.glob("docs/**/*.md"))]
    found = [match for page in pages for match in COMMAND.findall(page.read_text("utf-8"))]
    return sorted(found, key=lambda match: match[1] != "convert")


@pytest.fixture
def models(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    save_model(tmp_path / "smol")
    for name in ("SmolLM2-135M-Instruct", "gpt2", "Qwen3-8B-FP8"):
        shutil.copytree("smol", name)
    for name in ("model.gguf", "f16.gguf"):
        gg.checkpoint.convert("smol", name, "fp16")
    importance = {}
    for name, tensor in gg.checkpoint.open("f16.gguf").items():
        if name.startswith("blk.") and tensor.ndim == 2:
            importance[f"{name}.in_sum2"] = np.ones((1, tensor.shape[1]), np.float32)
            importance[f"{name}.counts"] = np.ones((1, 1), np.float32)
    keys = {"imatrix.datasets": ["text"], "imatrix.chunk_count": 1, "imatrix.chunk_size": 1}
    gg.checkpoint.save("imatrix.gguf", importance, {"general.type": "imatrix", **keys})
    Path("model.safetensors").write_bytes(Path("smol/model.safetensors").read_bytes()[:-1])


def test_the_commands_run(models, capsys):
    assert len(commands()) >= 9
    for line, name, shown in commands():
        status, err = main(shlex.split(line)), capsys.readouterr().err
        if "the file is cut off" in shown:
            assert (status, "the file is cut off" in err) == (1, True)
        else:
            assert status == (name == "diff"), (line, err)  # its two models differ
