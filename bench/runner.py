"""Runs one row: checks every entry's result, finds its fastest spelling, and times them in turn."""

import statistics
from collections.abc import Collection
from dataclasses import replace

import gg.cpu
from bench import arrays, libraries
from bench.contest import Call, Entry, Problem, Row, Unavailable
from bench.records import Result, Timing, rounded
from gg._cli.formulas import largest_error
from gg._timing import measure, speedup

WRONG = "wrong result"
_TRIAL_ROUNDS = 3


def _error(call: Call, problem: Problem) -> float:
    if problem.out is None:
        return largest_error(problem.pick(call.read(call.run())), problem.expected)
    if problem.initial is None:
        arrays.bits(problem.out).fill(-1)  # A NaN in every type.
    else:
        problem.out[...] = problem.initial
    call.run()
    return largest_error(problem.pick(problem.out), problem.expected)


def _spellings(entry: Entry, isa: str) -> list[Call]:
    def configure_gg() -> None:
        gg.cpu.set_isa(entry.isa or isa)
        gg.cpu.set_num_threads(entry.threads)
        if entry.cold:
            gg.cpu.release_memory()

    problem = entry.problem
    spell = getattr(libraries.load(entry.library), problem.operation, None)
    calls: list[Call] = spell(*problem.operands, problem.out) if spell else []
    if entry.library == "gg":
        calls = [replace(call, prepare=configure_gg) for call in calls]
    return [replace(call, cold=entry.cold) for call in calls]


def _best_call(entry: Entry, isa: str) -> tuple[Call, float] | None:
    """The fastest spelling and its error, or None if the library lacks the operation."""
    calls = {call.code: call for call in _spellings(entry, isa)}
    errors = {code: _error(call, entry.problem) for code, call in calls.items()}
    for code, error in errors.items():
        if error > max(entry.problem.tolerance, calls[code].tolerance):
            raise Unavailable(f"{WRONG}: {code} is off by {error:.2g}")
    if len(calls) > 1:
        trial = measure(calls, _TRIAL_ROUNDS, turn_seconds=0.001)
        calls = dict(sorted(calls.items(), key=lambda item: min(trial[item[0]])))
    return next(((call, errors[code]) for code, call in calls.items()), None)


def _timings(chosen: list[tuple[Entry, Call, float]], rounds: int) -> dict[str, Timing]:
    seconds = measure({entry.name: call for entry, call, _ in chosen}, rounds)
    per_work = {
        entry.name: [turn / entry.problem.work for turn in seconds[entry.name]]
        for entry, _, _ in chosen
    }
    return {
        entry.name: Timing(
            role=entry.role,
            code=call.code,
            seconds=rounded(statistics.median(seconds[entry.name])),
            work=entry.problem.work,
            error=rounded(error),
            ratio=[rounded(each) for each in speedup(per_work["gg"], per_work[entry.name])],
        )
        for entry, call, error in chosen
    }


def run_row(row: Row, rounds: int, left_out: Collection[str] = ()) -> Result:
    """On the instruction set that is selected now. `left_out` names libraries to skip."""
    targets = [(target.least, target.against) for target in row.targets]
    result = Result(
        id=row.id, unit=row.unit, rounds=rounds, targets=targets, timings={}, missing={}
    )
    try:
        entries = row.entries()
    except (Unavailable, ModuleNotFoundError) as reason:
        result["missing"]["gg"] = str(reason)
        return result

    isa, threads = gg.cpu.isa(), gg.cpu.num_threads()
    try:
        chosen = []
        for entry in entries:
            try:
                if entry.library in left_out:
                    raise Unavailable("left out by --peers")
                if best := _best_call(entry, isa):
                    chosen.append((entry, *best))
            except Unavailable as reason:
                result["missing"][entry.name] = str(reason)
            except Exception as error:
                # A peer that won't load, or whose interface has moved, shouldn't cost the run.
                if entry.role != "peer":
                    raise
                result["missing"][entry.name] = f"failed: {error!r}"
        if "gg" not in result["missing"]:
            result["timings"] = _timings(chosen, rounds)
    finally:
        gg.cpu.set_isa(isa)
        gg.cpu.set_num_threads(threads)
        gg.cpu.release_memory()
    return result
