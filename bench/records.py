"""The results file: one JSON document per machine, and the verdicts that follow from it."""

import json
import os
import platform
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import gg.cpu
from bench.libraries import LIBRARIES
from gg._cli.machine import cpu_name, package_version
from gg._thread_count import default_thread_count, usable_cpus
from gg._timing import Spread

Document = dict[str, Any]
"""Holds "machine", and whichever of "rows", "import" and "gpt2" were measured."""

# Two kernels that both run at the cache's bandwidth differ by this much from noise alone.
TIE = 0.97
_RATE_SCALE = {"Gelem/s": 1e9, "Melem/s": 1e6, "GB/s": 1e9, "GFLOP/s": 1e9}


class Timing(TypedDict):
    role: str
    code: str
    seconds: float
    work: float
    error: float
    ratio: list[float]
    """Our speed over this entry's: the median over the rounds, and the two quartiles."""


class Result(TypedDict):
    id: str
    unit: str
    rounds: int
    targets: list[tuple[float, str | None]]
    timings: dict[str, Timing]
    missing: dict[str, str]
    """Why an entry has no timing. If "gg" is here, the row didn't run."""


class Verdict(NamedTuple):
    against: str
    least: float
    ratio: Spread | None
    outcome: Literal["met", "tie", "missed", "no peer"]


def rate(result: Result, name: str) -> float:
    """In the row's unit."""
    timing = result["timings"][name]
    return timing["work"] / timing["seconds"] / _RATE_SCALE[result["unit"]]


def ratio(result: Result, name: str) -> Spread:
    return Spread(*result["timings"][name]["ratio"])


def fastest_peer(result: Result) -> str | None:
    """The one that our ratio is lowest against."""
    peers = [name for name, timing in result["timings"].items() if timing["role"] == "peer"]
    return min(peers, key=lambda name: ratio(result, name).median, default=None)


def verdicts(result: Result) -> list[Verdict]:
    def judge(least: float, against: str | None) -> Verdict:
        against = against or fastest_peer(result) or "fastest peer"
        if against not in result["timings"]:
            return Verdict(against, least, None, "no peer")
        measured = ratio(result, against)
        if measured.median >= least:
            return Verdict(against, least, measured, "met")
        tied = least == 1 and measured.median >= TIE
        return Verdict(against, least, measured, "tie" if tied else "missed")

    return [judge(*target) for target in result["targets"]]


def rounded(value: float) -> float:
    return float(f"{value:.4g}")


def cores() -> int:
    """What affinity and the cgroup quota allow, whatever the environment asks for."""
    return default_thread_count({}, usable_cpus())


def this_machine() -> dict[str, Any]:
    packages = ["gg-kernels", "ml_dtypes", *(each.distribution for each in LIBRARIES.values())]
    return {
        "cpu": cpu_name(),
        "cores": cores(),
        "isa": gg.cpu.isa(),
        "last_cache_mib": gg.cpu._last_cache_bytes() / 2**20,
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "versions": {name: package_version(name) for name in packages if name},
    }


def load(path: Path) -> Document:
    try:
        document: Document = json.loads(path.read_text(encoding="utf-8"))
        document["machine"]["cpu"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path} is not a results file of this benchmark") from None
    return document


def open_for_update(path: Path) -> Document:
    """What the file holds, to add this run to. Call it first, so that a refusal costs no run."""
    if not path.parent.is_dir():
        raise ValueError(f"{path.parent} is not a folder")
    machine = this_machine()
    document = load(path) if path.exists() else {"machine": machine}
    for key in ("cpu", "cores", "isa"):
        if (theirs := document["machine"][key]) != machine[key]:
            raise ValueError(f"{path} has {key} {theirs}, not {machine[key]}; name another file")
    return document | {"machine": machine}


def save(path: Path, document: Document) -> None:
    """One row to a line, so that a diff shows which rows changed."""

    def section(value: object) -> str:
        if isinstance(value, list):
            return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]"
        return json.dumps(value)

    sections = ",\n".join(f'"{name}": {section(value)}' for name, value in document.items())
    partial = path.with_name(path.name + ".partial")
    partial.write_text("{\n" + sections + "\n}\n", encoding="utf-8")
    os.replace(partial, path)
