"""Runs one row: checks every entry's result, finds its fastest spelling, and times them in turn."""

import statistics
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import gg.cpu
from bench import peers
from bench.harness import arrays
from bench.harness.contest import Call, Entry, Problem, Row, Target, Unavailable
from bench.harness.other_build import OtherBuild
from bench.harness.records import Result, Timing, judge, rounded
from gg._timing import Spread, calibrated_turn, interleave, speedup

WRONG = "wrong result"
OTHER_BUILD = "other build"
LEAST_OF_OTHER_BUILD = 0.95

_TURN_SECONDS = 0.001
# A spelling that takes this many times as long as another needs no second look.
_CLEARLY_SLOWER = 1.5
_TRIAL_ROUNDS = 3
# A contender whose turns are this long, and which is this far behind us, stops after the trial
# rounds. It would take most of the run, to settle a ratio that is not in doubt.
_LONG_TURN_SECONDS, _FAR_BEHIND = 0.01, 2.5
# While a target lies between a ratio's quartiles, on either side of the median, that race goes on.
_MOST_EXTRA_SETS, _MOST_EXTRA_SECONDS = 6, 0.3


class _Contender(NamedTuple):
    entry: Entry
    call: Call
    error: float
    turn: Callable[[], float]


def _error(call: Call, problem: Problem) -> float:
    if problem.out is None:
        return problem.error(problem.pick(call.read(call.run())), problem.expected)
    if problem.initial is None:
        arrays.bits(problem.out).fill(-1)  # A NaN in every type.
    else:
        problem.out[...] = problem.initial
    call.run()
    return problem.error(problem.pick(problem.out), problem.expected)


def _spellings(entry: Entry, isa: str, other: OtherBuild | None) -> list[Call]:
    cpu = other.cpu if other else gg.cpu

    def configure_gg(then: Callable[[], object]) -> None:
        cpu.set_isa(entry.isa or isa)
        cpu.set_num_threads(entry.threads)
        if entry.cold:
            cpu.release_memory()
        then()

    problem = entry.problem
    spell = entry.spell or getattr(peers.load(entry.library), problem.operation, None)
    calls: list[Call] = spell(*problem.operands, problem.out) if spell else []
    if entry.library == "gg":
        calls = [replace(call, prepare=partial(configure_gg, call.prepare)) for call in calls]
    if other:
        calls = [replace(call, names=other.counterparts(call.names)) for call in calls]
    return [replace(call, cold=entry.cold) for call in calls]


def _contender(entry: Entry, isa: str, other: OtherBuild | None = None) -> _Contender | None:
    """The entry in its fastest spelling, or None if its library lacks the operation."""
    spellings = []
    for call in _spellings(entry, isa, other):
        error = _error(call, entry.problem)
        if not error <= max(entry.problem.tolerance, call.tolerance):
            raise Unavailable(f"{WRONG}: {call.code} is off by {error:.2g}")
        spellings.append(_Contender(entry, call, error, calibrated_turn(call, _TURN_SECONDS)))
    best = [float("inf")] * len(spellings)
    for _ in range(_TRIAL_ROUNDS if len(spellings) > 1 else 0):
        limit = _CLEARLY_SLOWER * min(best)
        best = [
            min(s, each.turn()) if s <= limit else s
            for s, each in zip(best, spellings, strict=True)
        ]
    return spellings[best.index(min(best))] if spellings else None


def _timings(
    contenders: list[_Contender], rounds: int, targets: Sequence[Target]
) -> dict[str, Timing]:
    entries = {each.entry.name: each.entry for each in contenders}
    turns = {each.entry.name: each.turn for each in contenders}
    seconds: dict[str, list[float]] = {name: [] for name in turns}

    def ratio(name: str) -> Spread:
        ours, theirs = ([s / entries[n].problem.work for s in seconds[n]] for n in ("gg", name))
        return speedup(ours[: len(theirs)], theirs)

    def play(count: int, goes_on: Callable[[str], bool]) -> None:
        for name in [name for name in turns if name != "gg" and not goes_on(name)]:
            del turns[name]
        order = list(turns)[:: -1 if len(seconds["gg"]) % 2 else 1]
        for name, more in interleave({name: turns[name] for name in order}, count).items():
            seconds[name] += more

    def is_in_reach(name: str) -> bool:
        return min(seconds[name]) < _LONG_TURN_SECONDS or ratio(name).low < _FAR_BEHIND

    def is_in_doubt(name: str) -> bool:
        _, low, high = ratio(name)
        names = (name, None) if entries[name].role == "peer" else (name,)
        return any(low <= each.least <= high for each in targets if each.against in names)

    play(min(rounds, _TRIAL_ROUNDS), lambda _: True)
    play(rounds - _TRIAL_ROUNDS, is_in_reach)
    deadline = time.perf_counter() + _MOST_EXTRA_SECONDS
    for _ in range(_MOST_EXTRA_SETS):
        if time.perf_counter() < deadline and any(map(is_in_doubt, set(turns) - {"gg"})):
            play(rounds, is_in_doubt)
    return {
        entry.name: Timing(
            role=entry.role,
            code=call.code,
            seconds=rounded(statistics.median(seconds[entry.name])),
            work=entry.problem.work,
            error=rounded(error),
            ratio=[*map(rounded, ratio(entry.name))],
            figures={name: rounded(value) for name, value in call.figures.items()},
        )
        for entry, call, error, _ in contenders
    }


def _stated(target: Target, result: Result) -> tuple[float, str | None]:
    choices = [(each.least, each.against) for each in (target, target.otherwise) if each]
    return next((each for each in choices if judge(result, *each).outcome == "met"), choices[0])


def _reason(error: Exception, entry: Entry) -> str:
    if isinstance(error, Unavailable):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        return peers.not_installed(error)
    # A peer that won't load, or whose interface has moved, shouldn't cost the run.
    if entry.library == "gg" and entry.name != OTHER_BUILD:
        raise error
    return f"failed: {error!r}"


def _race(
    result: Result,
    entries: list[Entry],
    targets: Sequence[Target],
    left_out: Collection[str],
    other: OtherBuild | None,
) -> None:
    isa, threads = gg.cpu.isa(), gg.cpu.num_threads()
    try:
        contenders = []
        for entry in entries:
            try:
                if entry.library in left_out:
                    raise Unavailable("left out by --peers")
                if contender := _contender(entry, isa, other if entry is not entries[0] else None):
                    contenders.append(contender)
            except Exception as error:
                result["missing"][entry.name] = _reason(error, entry)
        if "gg" not in result["missing"]:
            result["timings"] = _timings(contenders, result["rounds"], targets)
    finally:
        gg.cpu.set_isa(isa)
        gg.cpu.set_num_threads(threads)
        gg.cpu.release_memory()
        if other:
            other.cpu.release_memory()


def run_row(
    row: Row, rounds: int, left_out: Collection[str] = (), other: OtherBuild | None = None
) -> Result:
    """On the instruction set that is selected now. `left_out` names libraries to skip.

    With `other`, that build is our only rival, on the same buffers.
    """
    result = Result(id=row.id, unit=row.unit, rounds=rounds, targets=[], timings={}, missing={})
    targets = [Target(LEAST_OF_OTHER_BUILD, OTHER_BUILD)] if other else row.targets
    try:
        entries = row.entries()
    except (Unavailable, ModuleNotFoundError) as reason:
        result["missing"]["gg"] = str(reason)
    else:
        if other:
            entries = [entries[0], replace(entries[0], name=OTHER_BUILD, role="reference")]
        _race(result, entries, targets, left_out, other)
    result["targets"] = [_stated(target, result) for target in targets]
    return result
