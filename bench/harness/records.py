"""The results files, one for each kind of CPU, and the verdicts that follow from them.

A line is [key, time, value], and the key is a row's id or another record's name. Git merges two
runs by keeping the lines of both (.gitattributes), so of two lines with one key the newer counts.
"""

import argparse
import json
import os
import platform
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import gg.cpu
from bench.peers import LIBRARIES, RACED_APART
from gg._machine import cpu_model, cpu_name, package_version
from gg._thread_count import default_thread_count, usable_cores
from gg._timing import Spread

Document = dict[str, Any]
"""Holds "machine", a list of "rows", and any other record by its name, such as "import"."""

# Two kernels that both run at the cache's bandwidth differ by this much from noise alone.
TIE = 0.97
_UNIT_PREFIXES = {"k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
# Runs that differ in one of these don't belong in one file.
_IDENTITY = ("cpu", "model", "cores", "isa", "disabled")


class Timing(TypedDict):
    role: str
    code: str
    seconds: float
    work: float
    error: float | None
    ratio: list[float]
    """Our speed over this entry's: the median over the rounds, and the two quartiles."""
    figures: dict[str, float]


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
    return timing["work"] / timing["seconds"] / _UNIT_PREFIXES.get(result["unit"][0], 1)


def ratio(result: Result, name: str) -> Spread:
    return Spread(*result["timings"][name]["ratio"])


def fastest_peer(result: Result) -> str | None:
    """The one that our ratio is lowest against."""
    peers = [name for name, timing in result["timings"].items() if timing["role"] == "peer"]
    return min(peers, key=lambda name: ratio(result, name).median, default=None)


def judge(result: Result, least: float, against: str | None) -> Verdict:
    against = against or fastest_peer(result) or "fastest peer"
    if against not in result["timings"]:
        return Verdict(against, least, None, "no peer")
    measured = ratio(result, against)
    if measured.median >= least:
        return Verdict(against, least, measured, "met")
    tied = least == 1 and measured.median >= TIE
    return Verdict(against, least, measured, "tie" if tied else "missed")


def verdicts(result: Result) -> list[Verdict]:
    return [judge(result, *target) for target in result["targets"]]


def rounded(value: float) -> float:
    return float(f"{value:.4g}")


def cores() -> int:
    """What affinity and the cgroup quota allow, whatever the environment asks for."""
    return default_thread_count({}, usable_cores())


def this_machine() -> dict[str, Any]:
    packages = ["ml_dtypes", *(each.distribution for each in LIBRARIES.values()), *RACED_APART]
    return {
        "cpu": cpu_name(),
        "model": cpu_model(),
        "cores": cores(),
        "isa": gg.cpu.isa(),
        "disabled": sorted(filter(None, os.environ.get("GG_DISABLE_FEATURES", "").split(","))),
        "last_cache_mib": gg.cpu._last_cache_bytes() / 2**20,
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "versions": {name: package_version(name) for name in packages if name},
    }


def _read_lines(path: Path) -> dict[str, tuple[str, Any]]:
    """Each key's newest time and value."""
    try:
        lines = map(json.loads, path.read_text(encoding="utf-8").splitlines())
        newest = {key: (time, value) for key, time, value in sorted(lines, key=lambda x: x[1])}
        newest["machine"][1]["cpu"]
    except (ValueError, LookupError, TypeError):
        raise ValueError(f"{path} is not a results file of this benchmark") from None
    return newest


def load(path: Path) -> Document:
    values = {key: value for key, (_, value) in sorted(_read_lines(path).items())}
    others = {key: value for key, value in values.items() if "/" not in key}
    return others | {"rows": [value for key, value in values.items() if "/" in key]}


def open_for_update(path: Path) -> Document:
    """What the file holds, to add this run to. Call it first, so that a refusal costs no run."""
    if not path.parent.is_dir():
        raise ValueError(f"{path.parent} is not a folder")
    machine = this_machine()
    document: Document = load(path) if path.exists() else {"machine": machine, "rows": []}
    for key in _IDENTITY:
        if (theirs := document["machine"].get(key)) != machine[key]:
            raise ValueError(f"{path} has {key} {theirs}, not {machine[key]}; name another file")
    return document | {"machine": machine}


def save(path: Path, document: Document) -> None:
    """A record that hasn't changed keeps its line, so a diff shows what was measured."""
    old = _read_lines(path) if path.exists() else {}
    now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    values = {key: value for key, value in document.items() if key != "rows"}
    values |= {result["id"]: result for result in document.get("rows", [])}
    lines = []
    for key, value in sorted(values.items()):
        is_unchanged = key in old and json.dumps(old[key][1]) == json.dumps(value)
        lines.append(json.dumps([key, old[key][0] if is_unchanged else now, value]) + "\n")
    partial = path.with_name(path.name + ".partial")
    partial.write_text("".join(lines), encoding="utf-8")
    os.replace(partial, path)


def add_json_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="store the results in FILE, keeping its others"
    )
