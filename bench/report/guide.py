"""What goes between each pair of markers in the README and docs/reference/performance.md."""

from bench.harness import import_time
from bench.harness.records import Document
from bench.report import calibration_tables, markdown, search_table, standings, tables, torch_tables
from bench.report.pages import NOT_MEASURED, Machines, hardware
from gg._timing import format_seconds

_HEADLINE = {
    "cast/fp32-to-fp16/64K": "fp32 → fp16, 64K values",
    "cast/bf16-to-fp32/16M": "bf16 → fp32, 16M values",
    "activation/gelu/64K": "`gelu`, 64K values",
    "quantize/Q4_K/GPT2-768x768": "`quantize` to Q4_K, 768 × 768",
    "packed-int8/Q4_0/512x4096x4096": "`linear`, 512 rows, packed Q4_0 of 4096 × 4096",
    "attention/causal-fp32/12x2048x64": "causal `attention`, 12 heads, 2,048 tokens",
    "search/fp16/64": "`search`, 64 queries on 1,000,000 × 384 in fp16",
    "torch-Q8_0/MiniLM-32x128/1 thread": "`gg.torch` on MiniLM, 32 texts of 128 tokens",
    "torch-Q8_0/bert-base-4x128/1 thread": "`gg.torch` on BERT, 4 texts of 128 tokens",
    "4b-widths/pp512-Q4_K_M/2 threads": "two cores: 4 layers of a 4B Llama, Q4_K_M, 512 tokens in",
    "4b-widths/tg128-Q4_K_M/2 threads": "the same, 128 tokens out",
}


def _headline(document: Document) -> str:
    groups = ("rows", *(id.partition("/")[0] for id in _HEADLINE))
    ran = {r["id"]: r for group in groups for r in document.get(group, []) if r["timings"]}
    rows = [tables.headline_row(label, ran[id]) for id, label in _HEADLINE.items() if id in ran]
    if not rows:
        return NOT_MEASURED
    title = "one core of {cpu}, `{isa}`".format(**document["machine"])
    return markdown.table([title, "gg", "over NumPy", "over the fastest peer"], rows)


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


def sections(machines: Machines, main: Document, plots: dict[str, str]) -> dict[str, str]:
    """`plots` maps a plot's name to its path from performance.md."""
    images = [f"![{name}: throughput against size]({path})" for name, path in plots.items()]
    return {
        "headline": _headline(main),
        "machines": "\n".join(f"- **{name}**: {hardware(each)}" for name, each in machines.items()),
        "standings": standings.standings(machines),
        "losses": standings.losses(machines),
        "plots": "\n".join(images) or NOT_MEASURED,
        "import": _import(main),
        "search": search_table.choices(main),
        "calibration": calibration_tables.quality_table(calibration_tables.measured(machines)),
        **torch_tables.sections(machines),
    }
