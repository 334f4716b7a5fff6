"""llama.cpp's command-line tools, from PATH."""

import json
import shutil
import subprocess

import gguf
import numpy as np
import pytest


def tool(name, *arguments):
    """Returns what it printed, on stdout and on stderr."""
    if not shutil.which(name):
        pytest.skip(f"{name} is not on PATH")
    command = [name, *map(str, arguments)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")


def token_ids(model, text):
    prompt = model.with_suffix(".txt")
    prompt.write_bytes(text.encode())
    return json.loads(tool("llama-tokenize", "-m", model, "-f", prompt, "--ids", "--no-escape")[0])


def logits(model, text, *options):
    """The text's ids, and the logits after each."""
    output = model.with_suffix(".logits")
    tool("llama-results", "-m", model, "-p", text, "--no-escape", "-o", output, *options)
    result = {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(output).tensors}
    output.unlink()
    return result["tokens"], result["logits"].reshape(len(result["tokens"]), -1)


def llama_quantize(source, dtype, *options):
    result = source.with_name("theirs.gguf")
    tool("llama-quantize", *options, source, result, dtype, 1)
    return result
