"""What goes between each pair of markers in the README and docs/performance.md."""

from collections import Counter
from collections.abc import Callable, Sequence

from bench import import_time
from bench.gpt2_contenders import FP32, OURS, TESTS, TORCH
from bench.records import Document, Result, verdicts
from bench.report import gpt2_tables, markdown, tables
from gg._timing import format_figure, format_seconds

NOT_MEASURED = "Not measured."

_COMPARED_GROUPS = (
    *("cast", "allocating", "fp8", "activation", "arithmetic", "get_rows", "quantized"),
    *("real", "linear", "reduction", "view", "gigabyte"),
)
_HEADLINE = {
    "cast/fp32-to-fp16/64K": "fp32 → fp16, 64K values",
    "cast/bf16-to-fp32/16M": "bf16 → fp32, 16M values",
    "allocating/fp32-to-bf16/16M": "fp32 → bf16, 16M values, allocating",
    "fp8/fp32-to-e4m3/64K": "fp32 → fp8, 64K values",
    "arithmetic/mul/128": "`mul`, 128 values",
    "activation/gelu/64K": "`gelu`, 64K values",
    "get_rows/fp16/512-ids": "`get_rows`, 512 rows of fp16, allocating",
    "quantized/Q4_K/512-ids": "`get_rows`, 512 rows of Q4_K",
    "linear/fp16-nk/1x14336x4096": "`linear`, 1 row, fp16 weights (NumPy: fp32)",
    "linear/fp16-nk/512x3072x768": "`linear`, 512 rows, fp16 weights (NumPy: fp32)",
    "reduction/softmax-fp32/512x512": "`softmax`, 512 × 512",
}


def _rows(document: Document) -> list[Result]:
    return list(document.get("rows", []))


def _group(document: Document, group: str, render: Callable[[list[Result]], str]) -> str:
    results = [result for result in _rows(document) if tables.group_of(result) == group]
    return render(results) if results else NOT_MEASURED


def _hardware(document: Document) -> str:
    return "{cpu}, {cores} cores, `{isa}`".format(**document["machine"])


def _machine(document: Document) -> str:
    machine = document["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    rounds = " or ".join(map(str, sorted({result["rounds"] for result in _rows(document)})))
    return (
        f"{_hardware(document)}, {machine['last_cache_mib']:g} MiB of last cache. "
        f"{machine['system']}, Python {machine['python']}, {versions}. "
        f"Rounds per row: {rounds or 0}."
    )


def _headline(document: Document) -> str:
    ran = {result["id"]: result for result in _rows(document) if result["timings"]}
    rows = [tables.headline_row(label, ran[id]) for id, label in _HEADLINE.items() if id in ran]
    for run in document.get("gpt2", [])[:1]:
        for test, label in zip(TESTS, ("512-token prompt", "generation"), strict=True):
            speed = format_figure(run["contenders"][OURS][test]["per_second"])
            over_numpy = format_figure(run["contenders"][FP32][test]["ratio"][0])
            peer = gpt2_tables.closest(run, test, [FP32, *TORCH])
            assert peer
            name = f"GPT-2 {label}, {gpt2_tables.threads_label(run)} (NumPy: fp32)"
            over_peer = f"{format_figure(peer[0].median)}× {peer[1].replace(',', '')}"
            rows.append([name, f"{speed} tokens/s", f"{over_numpy}×", over_peer])
    if not rows:
        return NOT_MEASURED
    title = "one core of {cpu}, `{isa}`".format(**document["machine"])
    return markdown.table([title, "gg", "over NumPy", "over the fastest peer"], rows)


def _losses(document: Document) -> str:
    outcomes = Counter[str](v.outcome for result in _rows(document) for v in verdicts(result))
    rows = tables.shortfalls(_rows(document))
    for run in document.get("gpt2", []):
        for target, measured, outcome in gpt2_tables.verdicts(run):
            outcomes[outcome] += 1
            if outcome == "missed":
                rows.append([f"GPT-2, {gpt2_tables.threads_label(run)}", "", measured, target])
    if not outcomes:
        return NOT_MEASURED
    summary = (
        f"Of {outcomes.total()} targets, {outcomes['met']} are met, {outcomes['tie']} are ties, "
        f"{outcomes['missed']} are missed, and {outcomes['no peer']} could not be measured."
    )
    if not rows:
        return f"{summary} No peer is ahead on any row."
    return f"{summary}\n\n{markdown.table(['row', 'against', 'ratio', 'target'], rows, 2)}"


def _import(document: Document) -> str:
    if "import" not in document:
        return NOT_MEASURED
    seconds = document["import"]["seconds"]
    median, low, high = map(format_seconds, seconds)
    return (
        f"`import gg.cpu` adds {median} ({low} to {high}) to NumPy's import, in a new process. "
        f"The target of under {format_seconds(import_time.MOST_SECONDS)} is "
        f"{markdown.outcome(import_time.outcome(seconds))}."
    )


def _scaling(document: Document) -> str:
    return _group(document, "scaling", lambda r: tables.by_threads(r, document["machine"]["cores"]))


def _gpt2(document: Document) -> str:
    return gpt2_tables.gpt2_tables(document["gpt2"]) if "gpt2" in document else NOT_MEASURED


def _other_machine(document: Document) -> str:
    parts = [_machine(document), _headline(document), _scaling(document), _gpt2(document)]
    measured = [part for part in (*parts, _losses(document)) if part != NOT_MEASURED]
    return "\n\n".join([f"### {_hardware(document)}", *measured])


def sections(main: Document, others: Sequence[Document], plots: dict[str, str]) -> dict[str, str]:
    """`plots` maps a plot's name to its path from docs/."""
    isa = main["machine"]["isa"]
    images = [f"![{name}: throughput against size]({path})" for name, path in plots.items()]
    return {
        **{group: _group(main, group, tables.comparison) for group in _COMPARED_GROUPS},
        "machine": _machine(main),
        "headline": _headline(main),
        "losses": _losses(main),
        "plots": "\n".join(images) or NOT_MEASURED,
        "isa": _group(main, "isa", lambda results: tables.by_isa(results, isa)),
        "isa-gelu": _group(main, "isa-gelu", lambda results: tables.gelu_by_isa(results[0], isa)),
        "threads": _group(main, "threads", tables.thread_gains),
        "scaling": _scaling(main),
        "gpt2": _gpt2(main),
        "import": _import(main),
        "others": "\n\n".join(map(_other_machine, others)) or NOT_MEASURED,
    }
