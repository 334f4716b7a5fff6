"""The table in docs/guides/search.md: time, bytes and recall for each way of storing embeddings."""

from bench.harness.records import Document
from bench.report import markdown
from bench.report.pages import NOT_MEASURED
from gg._timing import format_seconds

# Each kind's label, and its row on a million.
_KINDS = {
    "fp16": ("fp16", "search/fp16/1"),
    "Q8_0": ("Q8_0", "search-storage/Q8_0/1"),
    "packed-int8": ('Q8_0, packed for `"int8"`', "search-packed/int8/1"),
    "e4m3": ("fp8 (e4m3), times 256", "search-storage/e4m3/1"),
    "Q4_0": ("Q4_0", "search-storage/Q4_0/1"),
}


def choices(document: Document) -> str:
    ours = {row["id"]: row["timings"]["gg"] for row in document["rows"] if row["timings"]}
    lines = []
    for kind, (label, million) in _KINDS.items():
        ids = (f"search-minilm/{kind}/1", f"search-minilm/{kind}/256", million)
        if all(id in ours for id in ids):
            batch = ours[ids[1]]
            size, recall = f"{batch['figures']['MB']:.2f} MB", f"{1 - batch['error']:.3f}"
            lines.append(
                [label, size, recall, *(format_seconds(ours[id]["seconds"]) for id in ids)]
            )
    title = "one core of {cpu}, `{isa}`".format(**document["machine"])
    header = [title, "bytes", "recall", "1 query", "256 queries", "1 query, a million rows"]
    return markdown.table(header, lines) if lines else NOT_MEASURED
