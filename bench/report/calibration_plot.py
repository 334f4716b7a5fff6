"""Divergence against size, for each maker of a file, as SVG."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from bench.report.calibration_tables import BITS, CALIBRATED, GG, IMATRIX, PLAIN, FileQuality
from bench.report.plots import STYLES, SVG_SETTINGS

_OURS, _THEIRS = STYLES["gg"][0], STYLES["ggml"][0]
_LOOKS: dict[str, dict[str, Any]] = {
    PLAIN: {"color": _THEIRS, "marker": "v", "linestyle": ":", "markerfacecolor": "white"},
    IMATRIX: {"color": _THEIRS, "marker": "v"},
    GG: {"color": _OURS, "marker": "o", "linestyle": ":", "markerfacecolor": "white"},
    CALIBRATED: {"color": _OURS, "marker": "o"},
    BITS: {"color": _OURS, "marker": "*", "markersize": 11, "linestyle": "--"},
}


def save_quality_plot(files: Sequence[FileQuality], path: Path) -> None:
    """Of the mixes that every maker has a file of."""
    mixes = {file["mix"] for file in files if file["maker"] == PLAIN}
    with matplotlib.rc_context(SVG_SETTINGS):
        figure = Figure(figsize=(7.2, 4.4), layout="constrained")
        axes = figure.subplots()
        for maker, looks in _LOOKS.items():
            own = [file for file in files if file["maker"] == maker and file["mix"] in mixes]
            sizes = [file["nbytes"] / 1e6 for file in own]
            axes.plot(sizes, [file["divergence"] for file in own], label=maker, lw=1, **looks)
        for file in (file for file in files if file["maker"] == PLAIN):
            point = file["nbytes"] / 1e6, file["divergence"]
            axes.annotate(file["mix"], point, (7, 1), textcoords="offset points", size=8)
        axes.set(xlabel="file size, MB", ylabel="KL divergence from F16", yscale="log")
        axes.set_yticks(ticks := [0.005, 0.01, 0.02, 0.05, 0.1, 0.2], map(str, ticks))
        axes.set_title("SmolLM2-135M-Instruct in llama.cpp, on prose, code and chat", loc="left")
        axes.margins(x=0.08)
        axes.grid(axis="y", color="#E5E5E5")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
