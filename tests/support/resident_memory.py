"""This process's resident memory, by Linux's count."""

import re
from pathlib import Path

from gg import cpu


def resident(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) * 1024


def peak_growth(call):
    """The call's result, and how far it raised the resident size at its peak."""
    cpu.release_memory()
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    result = call()
    return result, resident("VmHWM") - before
