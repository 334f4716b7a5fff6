"""Throughput against size, as SVG."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from bench.harness.records import Result, rate
from bench.report.tables import size_of, what_of

# Okabe and Ito's colours, which stay apart for colour-blind readers.
STYLES = {
    "gg": ("#0072B2", "o-"),
    "NumPy": ("#009E73", "s-"),
    "torch": ("#D55E00", "^-"),
    "ggml": ("#CC79A7", "v-"),
    "NumKong": ("#E69F00", "D-"),
    "ONNX Runtime": ("#56B4E9", "P-"),
    "memcpy": ("#777777", "--"),
}
# Text stays text, and the same results give the same file.
SVG_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "gg", "font.size": 9}


def _draw(results: Sequence[Result], subtitle: str) -> Figure:
    figure = Figure(figsize=(7.2, 3.3), layout="constrained")
    axes = figure.subplots()
    for name, (colour, shape) in STYLES.items():
        points = [(i, rate(r, name)) for i, r in enumerate(results) if name in r["timings"]]
        if points:
            x, y = zip(*points, strict=True)
            width, layer = (2.4, 3) if name == "gg" else (1.1, 2)
            axes.plot(x, y, shape, color=colour, label=name, lw=width, ms=3.5, zorder=layer)
    axes.set_xticks(range(len(results)), map(size_of, results))
    axes.set_ylim(bottom=0)
    if what_of(results[0]) == "gelu":
        # Far from the limit of memory: memcpy's peak would flatten everything else.
        axes.set_ylim(top=2.2 * max(rate(result, "gg") for result in results))
    axes.set(xlabel="elements", ylabel=results[0]["unit"])
    axes.set_title(f"{what_of(results[0]).replace('-', ' ')}: {subtitle}", loc="left")
    axes.grid(axis="y", color="#E5E5E5")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def save_plot(results: Sequence[Result], subtitle: str, path: Path) -> None:
    """The results are one operation's, at sizes that grow by a constant factor."""
    path.parent.mkdir(exist_ok=True)
    with matplotlib.rc_context(SVG_SETTINGS):
        _draw(results, subtitle).savefig(path, metadata={"Date": None, "Creator": None})
