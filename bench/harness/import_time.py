"""What `import gg.cpu` adds to NumPy's import, in fresh processes."""

import subprocess
import sys

from bench.harness.records import rounded
from gg._timing import spread

ID = "import/gg.cpu"
MOST_SECONDS = 0.020

_PROGRAM = """
import time, numpy
start = time.perf_counter()
import gg.cpu
print(time.perf_counter() - start)
"""


def measure(rounds: int) -> list[float]:
    """The median in seconds, and the two quartiles."""
    command = [sys.executable, "-c", _PROGRAM]
    seconds = [float(subprocess.check_output(command)) for _ in range(rounds)]
    return [rounded(each) for each in spread(seconds)]


def outcome(seconds: list[float]) -> str:
    return "met" if seconds[0] < MOST_SECONDS else "missed"
