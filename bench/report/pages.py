"""The full tables: a page beside the results for each module of bench/rows, and their index."""

import inspect
from collections import Counter
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from bench.harness.contest import Section
from bench.harness.records import Document, Result, verdicts
from bench.report import markdown, tables
from bench.rows import modules

Machines = Mapping[str, Document]
"""Each results file, by its name without the suffix."""

NOT_MEASURED = "Not measured."
_GENERATED = "<!-- Written by `python -m bench report` from the results files. Don't edit it. -->"
_HOW_TO_READ = (
    "A ratio is gg's speed over the other's: the median over the rounds, with the quartiles in "
    "brackets. It is against the fastest peer, unless the target names another. K is 1,024 and M "
    "is 1,048,576. An empty cell means that the library lacks the operation or isn't raced there. "
    "[Performance](../../docs/reference/performance.md) has the method."
)


def rows_of(document: Document, module: ModuleType) -> list[Result]:
    """In the catalogue's order."""
    by_id = {result["id"]: result for result in document["rows"]}
    return [by_id[row.id] for row in module.rows() if row.id in by_id]


def _section(section: Section, machines: Machines, module: ModuleType) -> Iterator[str]:
    yield f"## {section.title}"
    yield section.text
    found: dict[str, Any] = {}
    for name, document in machines.items():
        rows = [r for r in rows_of(document, module) if tables.group_of(r) == section.group]
        if measured := document.get(section.group, rows):
            found[name] = measured
    if len(found) > 1 and not any(section.group in document for document in machines.values()):
        yield tables.side_by_side(found)
    for name, measured in found.items():
        yield f"### On {name}"
        yield (section.render or tables.comparison)(measured)
    if not found:
        yield NOT_MEASURED


def _races_of(document: Document, module: ModuleType) -> list[Result]:
    """Those of whole models, which are stored by their group."""
    records = (document.get(section.group, []) for section in module.SECTIONS)
    return [each for record in records for each in record if "timings" in each]


def _shortfalls(machines: Machines, module: ModuleType) -> Iterator[str]:
    measured = {
        name: rows_of(document, module) + _races_of(document, module)
        for name, document in machines.items()
    }
    results = [result for rows in measured.values() for result in rows]
    if not results:
        return
    counts = Counter[str](verdict.outcome for result in results for verdict in verdicts(result))
    yield "## Where gg falls short"
    yield (
        f"Of {counts.total()} targets, {counts['met']} are met, {counts['tie']} are ties (0.97 or "
        f"more, for a target of 1×), {counts['missed']} are missed, and {counts['no peer']} could "
        "not be measured."
    )
    rows = [[name, *row] for name, each in measured.items() for row in tables.shortfalls(each)]
    if rows:
        yield "Each missed target, and each row where a peer is more than 3% ahead:"
        yield markdown.table(["machine", "row", "against", "ratio", "target"], rows, 3)


def _summary(module: ModuleType) -> str:
    return inspect.cleandoc(module.__doc__ or "").partition("\n")[0]


def _page(name: str, module: ModuleType, machines: Machines) -> Iterator[str]:
    yield f"# {name.replace('_', ' ').capitalize()}"
    yield f"{_summary(module)} The [index](README.md) says how to read the tables."
    yield from _shortfalls(machines, module)
    for section in module.SECTIONS:
        yield from _section(section, machines, module)


def hardware(document: Document) -> str:
    machine = document["machine"]
    without = f" without {', '.join(machine['disabled'])}" if machine["disabled"] else ""
    return "{cpu} ({model}), {cores} cores, `{isa}`".format(**machine) + without


def _index(machines: Machines) -> Iterator[str]:
    def software(machine: dict[str, Any]) -> str:
        versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
        return f"{machine['system']}, Python {machine['python']}, {versions}"

    yield "# Results"
    yield _HOW_TO_READ
    yield markdown.table(
        ["machine", "hardware", "last cache", "software"],
        [
            [
                f"[{name}]({name}.jsonl)",
                hardware(document),
                f"{document['machine']['last_cache_mib']:g} MiB",
                software(document["machine"]),
            ]
            for name, document in machines.items()
        ],
        text_columns=4,
    )
    yield "Each other page here holds the tables of one module of [`bench/rows`](../rows)."


def pages(machines: Machines) -> dict[str, str]:
    """The text of each page, by its file's name."""
    parts = {f"{name}.md": _page(name, module, machines) for name, module in modules().items()}
    parts["README.md"] = _index(machines)
    return {
        name: "\n\n".join([_GENERATED, *filter(None, each)]) + "\n" for name, each in parts.items()
    }
