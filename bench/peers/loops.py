"""The scalar GELU loops of loops.c, compiled for this CPU on first use."""

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from bench.harness.arrays import Array
from bench.harness.contest import Call, Unavailable
from bench.peers.foreign import pointer

_FLAGS = ["-O2", "-march=native", "-fno-tree-vectorize", "-shared", "-fPIC"]


@functools.cache
def compiled(source: str) -> ctypes.CDLL:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "loops.so"))
        command = [*compiler, *_FLAGS, str(Path(__file__).with_name(source)), "-o", path, "-lm"]
        try:
            subprocess.run(command, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise Unavailable(f"{compiler[0]} could not build {source}; set CC") from error
        return ctypes.CDLL(path)


def activation(name: str, x: Array, out: Array) -> list[Call]:
    symbol = {"gelu": "tanhf_loop", "gelu_table": "table_loop"}[name]
    if not hasattr(compiled("loops.c"), symbol):
        raise Unavailable("this CPU has no F16C")
    names = {"x": pointer(x), "out": pointer(out), "n": ctypes.c_int64(x.size)}
    return [Call(f"{symbol}(x, out, n)", names | {symbol: getattr(compiled("loops.c"), symbol)})]
