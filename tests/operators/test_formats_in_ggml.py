"""The block formats against ggml's own decoders, and the codebooks against their script."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llama_probe import installation

import gg
from blocks import CODEBOOK_FORMATS, SCALE_OFFSETS, block_size, dequantized, random_blocks
from compare import assert_same_bits, assert_same_values
from gg import base, cpu


def test_the_codebooks_are_what_their_script_writes():
    script = Path(__file__).parents[2] / "tools" / "write_codebooks.py"
    subprocess.run([sys.executable, script, "--check"], check=True)


@pytest.mark.parametrize("name", [*CODEBOOK_FORMATS, "TQ1_0", "NVFP4"])
def test_every_entry_byte_and_scale_survives_packing(isa, name):
    """32,768 or more draws meet every one of 2,048 entries."""
    data = random_blocks(name, (1024,), 1, scale=None if name == "NVFP4" else 0.01)
    weight, expected = gg.Quantized(data, name), dequantized(data, name)
    assert_same_bits(cpu.cast(weight, "float32"), expected)
    # Its largest value makes this x round to itself.
    x = 127 * np.eye(weight.shape[1], dtype=np.float32)
    for compute in ("float32", "int8"):
        packed = cpu.pack(weight, compute=compute)
        np.testing.assert_array_equal(cpu.linear(x, packed), 127 * expected.T)
        assert packed.nbytes == weight.nbytes
        assert packed.unpack().data.tobytes() == data.tobytes()


@pytest.mark.full
def test_random_bytes_have_ggmls_values(isa):
    folder = os.environ.get("LLAMA_CPP_LIB_PATH") or installation() / "lib"
    ggml = ctypes.CDLL(str(min(Path(folder).glob("*ggml-base.*"))))
    symbols = {name: f"dequantize_row_{name.lower().replace('_k', '_K')}" for name in SCALE_OFFSETS}
    known = [name for name, symbol in symbols.items() if hasattr(ggml, symbol)]
    assert set(symbols) - set(known) <= {"Q2_0"}  # the newest
    for name in known:
        data = random_blocks(name, (2000,), 1, scale=None)
        expected = np.empty((len(data), block_size(name)[0]), np.float32)
        ggml[symbols[name]](data.ctypes, expected.ctypes, ctypes.c_int64(expected.size))
        assert_same_values(base.dequantize(gg.Quantized(data, name)), expected)
        assert_same_values(cpu.cast(gg.Quantized(data, name), "float32"), expected)
        assert_same_values(dequantized(data, name), expected)
