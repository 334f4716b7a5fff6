"""Facts about this computer and its packages, for bug reports and benchmark results."""

import platform
from importlib import metadata
from pathlib import Path


def cpu_name() -> str:
    """The CPU's marketing name where the OS tells it, else its architecture."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = []
    for line in lines:
        key, _, value = line.partition(":")
        if key.strip() == "model name":
            return value.strip()
    return platform.processor() or platform.machine()


def package_version(name: str) -> str:
    """Read from the package's metadata, since importing some of them takes seconds."""
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "not installed"
