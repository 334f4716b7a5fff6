"""Results as lines for a terminal, and the progress bar."""

from collections import Counter, defaultdict

from rich.console import Console
from rich.markup import escape

from bench.harness import import_time
from bench.harness.records import Result, fastest_peer, rate, ratio, verdicts
from gg._timing import Spread, format_figure, format_seconds

_STYLES = {"met": "green", "tie": "yellow", "missed": "bold red", "no peer": "dim"}

console = Console(highlight=False, soft_wrap=True)


def format_ratio(measured: Spread) -> str:
    median, low, high = map(format_figure, measured)
    return f"{median}× ({low}–{high})"


def _outcome(outcome: str) -> str:
    return f"[{_STYLES[outcome]}]{outcome.upper() if outcome == 'missed' else outcome}[/]"


def _comparisons(result: Result) -> list[str]:
    def beside(name: str) -> str:
        theirs = f"{name} {format_figure(rate(result, name))}"
        return f"{theirs:18} {format_ratio(ratio(result, name))}"

    judged = verdicts(result)
    parts = [
        f"{beside(each.against) if each.ratio else each.against} "
        f"≥{each.least:g} {_outcome(each.outcome)}"
        for each in judged
    ]
    references = [name for name, each in result["timings"].items() if each["role"] == "reference"]
    shown = {each.against for each in judged}
    if (peer := fastest_peer(result)) and peer not in shown:
        parts.append(beside(peer))
    return parts + [
        f"{name} {format_figure(rate(result, name))}" for name in references if name not in shown
    ]


def print_row(result: Result, verbose: bool) -> None:
    if not result["timings"]:
        console.print(f"{result['id']:39} [red]missing:[/] {escape(result['missing']['gg'])}")
        return
    seconds = format_seconds(result["timings"]["gg"]["seconds"])
    ours = f"{seconds:>7} {format_figure(rate(result, 'gg')):>5} {result['unit']:7}"
    console.print(" | ".join([f"{result['id']:39} {ours}", *_comparisons(result)]))
    for name, timing in result["timings"].items() if verbose else ():
        error = "" if timing["error"] is None else f"error {timing['error']:.2g}"
        figures = "".join(f"; {label}: {value:g}" for label, value in timing["figures"].items())
        console.print(
            f"    {name:19} {format_seconds(timing['seconds']):>7} "
            f"{format_figure(rate(result, name)):>6}  {format_ratio(ratio(result, name)):20} "
            f"{error:14} {escape(timing['code'][:60] + figures)}",
            style="dim",
        )


def print_import_time(seconds: list[float]) -> None:
    median, low, high = map(format_seconds, seconds)
    outcome = _outcome(import_time.outcome(seconds))
    limit = format_seconds(import_time.MOST_SECONDS)
    console.print(f"{import_time.ID:39} {median} ({low} to {high}) | under {limit} {outcome}")


def print_summary(results: list[Result]) -> None:
    gaps: dict[tuple[str, str], list[str]] = defaultdict(list)
    for result in results:
        for name, reason in result["missing"].items():
            gaps[name, reason].append(result["id"])
    for (name, reason), ids in gaps.items():
        where = ids[0] if len(ids) == 1 else f"{len(ids)} rows"
        gap = "Couldn't run" if name == "gg" else f"{name} is missing from"
        console.print(f"[yellow]{gap} {where}[/]: {escape(reason)}")
    missed = [r["id"] for r in results if any(v.outcome == "missed" for v in verdicts(r))]
    if missed:
        console.print(f"[bold red]Missed[/] in {', '.join(missed)}")
    outcomes = Counter(each.outcome for result in results for each in verdicts(result))
    if outcomes:
        console.print("Targets: " + ", ".join(f"{n} {name}" for name, n in outcomes.items()))
