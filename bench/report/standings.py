"""The guide's two summaries: where each group of rows stands, and where a peer is ahead."""

import statistics
from collections.abc import Iterator, Sequence

from bench.harness.records import TIE, Result, fastest_peer, ratio, verdicts
from bench.report import markdown, pages, tables
from bench.rows import modules
from gg._timing import format_figure

_ByMachine = dict[str, list[Result]]


def _groups(machines: pages.Machines) -> Iterator[tuple[str, _ByMachine]]:
    """A link to each group that has a peer, and its rows that have one."""
    for page, module in modules().items():
        raced = {
            name: [result for result in pages.rows_of(document, module) if fastest_peer(result)]
            for name, document in machines.items()
        }
        for section in module.SECTIONS:
            found = {n: [r for r in raced[n] if tables.group_of(r) == section.group] for n in raced}
            if any(found.values()):
                yield (
                    f"[{page.replace('_', ' ')}](../../bench/results/{page}.md): {section.title}",
                    found,
                )


def _lead(result: Result) -> float:
    return ratio(result, fastest_peer(result) or "gg").median


def _cells(results: Sequence[Result]) -> list[str]:
    if not results:
        return ["", ""]
    leads = sorted(map(_lead, results))
    median, low, high = map(format_figure, (statistics.median(leads), leads[0], leads[-1]))
    outcomes = [verdict.outcome for result in results for verdict in verdicts(result)]
    met = outcomes.count("met") + outcomes.count("tie")
    return [
        f"{median}×" + (f" ({low}–{high})" if len(leads) > 1 else ""),
        f"{met} of {len(outcomes)}" if outcomes else "",
    ]


def standings(machines: pages.Machines) -> str:
    rows = [
        [link, *(cell for results in found.values() for cell in _cells(results))]
        for link, found in _groups(machines)
    ]
    header = ["rows", *(cell for name in machines for cell in (name, "targets met"))]
    return markdown.table(header, rows)


def losses(machines: pages.Machines) -> str:
    rows = []
    for _, found in _groups(machines):
        for name, results in found.items():
            if lost := sorted((result for result in results if _lead(result) < TIE), key=_lead):
                count = f"{len(lost)} of {len(results)}"
                rows.append([f"`{lost[0]['id']}`", name, tables.over_rival(lost[0]), count])
    header = ["the worst row of its group", "machine", "gg's speed", "rows lost"]
    return markdown.table(header, rows, text_columns=2) if rows else "No peer is ahead on any row."
