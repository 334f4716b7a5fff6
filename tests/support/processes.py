"""Runs code in a fresh interpreter, for what happens once in a process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

_SETTINGS = ("GG_ISA", "GG_NUM_THREADS", "OMP_NUM_THREADS", "OMP_THREAD_LIMIT")


def run_python(code, *, cwd=None, **variables):
    """Returns what the code printed. It must end well and print nothing on stderr."""
    environment = {name: value for name, value in os.environ.items() if name not in _SETTINGS}
    # OpenBLAS would start threads of its own when NumPy is imported.
    environment.update(OPENBLAS_NUM_THREADS="1", **variables)
    paths = [str(Path(__file__).parent), environment.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    done = subprocess.run(
        [sys.executable, "-W", "error", "-X", "faulthandler", "-c", textwrap.dedent(code)],
        env=environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout.strip()
