"""The rows of a results file as Markdown tables."""

from collections.abc import Mapping, Sequence

from bench.harness.records import TIE, Result, fastest_peer, rate, ratio, verdicts
from bench.harness.terminal import format_ratio
from bench.report import markdown
from gg._timing import format_figure, format_seconds


def group_of(result: Result) -> str:
    return result["id"].partition("/")[0]


def what_of(result: Result) -> str:
    return result["id"].split("/")[1]


def size_of(result: Result) -> str:
    return result["id"].rpartition("/")[2]


def _label(result: Result) -> list[str]:
    return [what_of(result).replace("-to-", " → ").replace("-", " "), size_of(result)]


def _rate(result: Result, name: str) -> str:
    if name in result["timings"]:
        return format_figure(rate(result, name))
    return markdown.MISSING if {name, "gg"} & set(result["missing"]) else ""


def _entry_names(results: Sequence[Result]) -> list[str]:
    """Ours, then the peers, then the references."""
    roles = {name: "peer" for result in results for name in result["missing"]}
    roles |= {name: t["role"] for result in results for name, t in result["timings"].items()}
    order = dict.fromkeys(n for result in results for n in (*result["timings"], *result["missing"]))
    return ["gg", *sorted((n for n in order if n != "gg"), key=lambda n: roles[n] != "peer")]


def _judgement(result: Result) -> list[str]:
    """Two cells, ratio and target, with a line for each target."""
    lines = []
    for verdict, (_, named) in zip(verdicts(result), result["targets"], strict=True):
        measured = format_ratio(verdict.ratio) if verdict.ratio else ""
        target = f"{verdict.least:g}×{f' {named}' if named else ''}"
        lines.append((measured, f"{target}: {markdown.outcome(verdict.outcome)}"))
    named_rivals = [named for _, named in result["targets"]]
    peer = fastest_peer(result)
    if peer and None not in named_rivals and peer not in named_rivals:
        if not lines:
            return [format_ratio(ratio(result, peer)), ""]
        lines.append((format_ratio(ratio(result, peer)), f"({peer})"))
    return ["<br>".join(column) for column in zip(*lines, strict=True)] or ["", ""]


def _per_unit(results: Sequence[Result]) -> list[list[Result]]:
    units = dict.fromkeys(result["unit"] for result in results)
    return [[result for result in results if result["unit"] == unit] for unit in units]


def _comparison(results: Sequence[Result]) -> str:
    names = _entry_names(results)
    rows = [[*_label(r), *(_rate(r, n) for n in names), *_judgement(r)] for r in results]
    header = [results[0]["unit"], "size", *names, "ratio", "target"]
    width = len(header) - (not any(result["targets"] for result in results))
    return markdown.table(header[:width], [row[:width] for row in rows], text_columns=2)


def figures(results: Sequence[Result], name: str) -> str:
    """Each entry's "error", or one of its call's `figures`."""

    def cell(result: Result, entry: str) -> str:
        timing = result["timings"].get(entry)
        value = timing and {"error": timing["error"], **timing["figures"]}.get(name)
        return "" if value is None else f"{value:.4g}"

    names = [entry for entry in _entry_names(results) if any(cell(r, entry) for r in results)]
    rows = [[*_label(r), *(cell(r, entry) for entry in names)] for r in results]
    return markdown.table([name, "size", *names], [r for r in rows if any(r[2:])], text_columns=2)


def comparison(results: Sequence[Result], errors: bool = False) -> str:
    """Every entry's speed, our ratio and the targets. Then a table for each other figure."""
    named = (name for r in results for t in r["timings"].values() for name in t["figures"])
    others = [*(["error"] if errors else []), *dict.fromkeys(named)]
    parts = [*map(_comparison, _per_unit(results)), *(figures(results, name) for name in others)]
    return "\n\n".join(parts)


def _rival(result: Result) -> str | None:
    named = [against for _, against in result["targets"] if against in result["timings"]]
    return fastest_peer(result) or next(iter(named), None)


def over_rival(result: Result) -> str:
    """Our ratio to the fastest peer, or where there is none, to what the target names."""
    rival = _rival(result)
    return f"{format_figure(ratio(result, rival).median)}× {rival}" if rival else ""


def side_by_side(machines: Mapping[str, Sequence[Result]]) -> str:
    """Rows down and machines across: our speed, and our ratio."""
    by_id = [{result["id"]: result for result in results} for results in machines.values()]
    rows = []
    for id, any_result in {id: result for each in by_id for id, result in each.items()}.items():
        cells = [(_rate(e[id], "gg"), over_rival(e[id])) if id in e else ("", "") for e in by_id]
        rows.append([*_label(any_result), any_result["unit"], *(c for two in cells for c in two)])
    header = ["", "size", "unit", *(cell for name in machines for cell in (name, "ratio"))]
    return markdown.table(header, rows, text_columns=3)


def _speeds(results: Sequence[Result], columns: dict[str, str], corner: str) -> str:
    rows = [[*_label(r), *(_rate(r, name) for name in columns)] for r in results]
    return markdown.table([corner, "size", *columns.values()], rows, text_columns=2)


def by_isa(results: Sequence[Result]) -> str:
    others = [name for name in _entry_names(results) if name not in ("gg", "NumPy")]
    columns = {name: name for name in reversed(others)} | {"gg": "the default", "NumPy": "NumPy"}
    return _speeds(results, columns, results[0]["unit"])


def by_threads(results: Sequence[Result]) -> str:
    columns = {name: name for name in _entry_names(results)[1:]} | {"gg": "all cores"}
    return "\n\n".join(_speeds(same, columns, same[0]["unit"]) for same in _per_unit(results))


def gelu_by_isa(results: Sequence[Result]) -> str:
    (result,) = results
    targets = {v.against: f"{v.least:g}×: {markdown.outcome(v.outcome)}" for v in verdicts(result)}
    rows = [
        [
            "gelu, the default" if name == "gg" else name,
            _rate(result, name),
            f"{timing['error']:.1e}",
            "" if name == "gg" else format_ratio(ratio(result, name)),
            targets.get(name, ""),
        ]
        for name, timing in result["timings"].items()
    ]
    rows += [[name, markdown.MISSING, "", "", ""] for name in result["missing"]]
    header = ["", result["unit"], "largest error", "the default over it", "target"]
    return markdown.table(header, rows)


def thread_gains(results: Sequence[Result]) -> str:
    """Operations down and sizes across: our speed with threads allowed over ours with one."""
    grid: dict[str, dict[str, str]] = {}
    for result in results:
        (verdict,) = verdicts(result)
        cell = format_figure(verdict.ratio.median) if verdict.ratio else markdown.MISSING
        cell = f"**{cell}**" if verdict.outcome == "missed" else cell
        grid.setdefault(_label(result)[0], {})[size_of(result)] = cell
    sizes = list(dict.fromkeys(map(size_of, results)))
    rows = [[name, *(cells.get(size, "") for size in sizes)] for name, cells in grid.items()]
    return markdown.table(["elements", *sizes], rows)


def shortfalls(results: Sequence[Result]) -> list[list[str]]:
    """Each missed target, and each row where a peer is ahead by more than a tie."""
    rows = []
    for result in results:
        name = f"`{result['id']}`"
        missed = [verdict for verdict in verdicts(result) if verdict.outcome == "missed"]
        rows += [
            [name, v.against, format_ratio(v.ratio), f"{v.least:g}×"] for v in missed if v.ratio
        ]
        peer = fastest_peer(result)
        if peer and ratio(result, peer).median < TIE and peer not in {v.against for v in missed}:
            rows.append([name, peer, format_ratio(ratio(result, peer)), ""])
    return rows


def headline_row(label: str, result: Result) -> list[str]:
    def time_of(name: str) -> str:
        return format_seconds(result["timings"][name]["seconds"]).replace("us", "µs")

    def gain_over(name: str) -> str:
        return f"{format_figure(ratio(result, name).median)}×"

    numpy = next((name for name in result["timings"] if name.startswith("NumPy")), None)
    return [label, time_of("gg"), gain_over(numpy) if numpy else "", over_rival(result)]
