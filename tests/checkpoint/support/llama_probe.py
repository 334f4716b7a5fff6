"""llama.cpp's library in one process of its own, which answers in milliseconds."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

VARIED_TEXT = (
    "I'VE paid $1234567.89 (3.5%) on 2024-01-02; they'll say it's the   end.\n\n\n  def f(x):\r\n"
    "\treturn x**2  # naïve café ١٢٣ ½\n日本語のテキスト, нещо, "
    "🦙🦙 😶\u200d🌫\ufe0f \\n ...!!!???\u00a0 the  \n"
)


class Run(NamedTuple):
    ids: list[int]
    text: str  # of those ids
    stops: set[int]
    bos: int
    eos: int
    template: str | None
    output: np.ndarray  # logits for each id, or one pooled vector


def installation():
    """The folder with llama.cpp's include/ and lib/: GG_TEST_LLAMA_CPP, or that of its tools."""
    if given := os.environ.get("GG_TEST_LLAMA_CPP"):
        return Path(given)
    tool = shutil.which("llama-quantize") or pytest.skip("llama-quantize is not on PATH")
    return Path(tool).resolve().parents[1]


@pytest.fixture(scope="session")
def llama_cpp(tmp_path_factory):
    """A function from a GGUF and a text to a Run."""
    root, program = installation(), tmp_path_factory.mktemp("probe") / "llama_probe"
    source, libraries = Path(__file__).with_suffix(".cpp"), root / "lib"
    link = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-Wl,--allow-shlib-undefined", "-lllama"]
    subprocess.run(["c++", "-O1", f"-I{root}/include", source, *link, "-o", program], check=True)
    environment = os.environ | dict.fromkeys(
        ("MKL_NUM_THREADS", "OMP_NUM_THREADS", "GGML_NO_BACKTRACE"), "1"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        processes = []

        def run(model, text):
            if not processes or processes[-1].poll() is not None:  # a crash fails only one test
                processes.append(
                    stack.enter_context(subprocess.Popen([program], env=environment, **pipes))
                )
            process = processes[-1]
            print(model, text.encode().hex(), sep="\n", file=process.stdin, flush=True)
            line = process.stdout.readline()
            if not line.endswith('"end": ""}\n'):
                raise AssertionError(f"llama.cpp has crashed, with status {process.wait()}")
            answer = {key: bytes.fromhex(value) for key, value in json.loads(line).items()}
            assert "output" in answer, "llama.cpp can't run the file"
            ids, stops, ends = (
                np.frombuffer(answer[key], np.int32).tolist() for key in ("ids", "stops", "ends")
            )
            template = answer["template"].decode() if "template" in answer else None
            output = np.frombuffer(answer["output"], np.float32)
            return Run(
                ids, answer["text"].decode(errors="replace"), set(stops), *ends, template, output
            )

        yield run
