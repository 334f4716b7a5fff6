"""llama.cpp's ids for many texts, from one loading of a vocabulary."""

import subprocess
from pathlib import Path

import pytest
from llama_probe import installation


class Splitter:
    def __init__(self, program):
        root, self.program = installation(), program
        source, libraries = Path(__file__).with_suffix(".cpp"), root / "lib"
        link = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-Wl,--allow-shlib-undefined"]
        command = ["c++", f"-I{root}/include", source, *link, "-lllama", "-o", program]
        subprocess.run(command, check=True)
        self.library = next(libraries.glob("libllama.*")).read_bytes()

    def reads(self, key):
        """Whether this build knows the key."""
        return f"tokenizer.ggml.{key}".encode() in self.library

    def __call__(self, model, texts):
        given = "".join(text.encode().hex() + "\n" for text in texts)
        command = [self.program, model]
        done = subprocess.run(command, input=given, capture_output=True, text=True, check=True)
        return [list(map(int, line.split())) for line in done.stdout.splitlines()]


@pytest.fixture(scope="session")
def split(tmp_path_factory):
    return Splitter(tmp_path_factory.mktemp("splitter") / "llama_tokenizer")
