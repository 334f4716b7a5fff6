"""Error against bits per value, for gg's quantisers and ggml's, as SVG."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bench.report.plots import STYLES, SVG_SETTINGS
from bench.report.quantizer_tables import Error

# Where labels go, in points, for the formats that have close neighbours.
_LABEL_OFFSETS = {
    "IQ4_XS": (-34, -3),
    "Q4_K": (-10, -13),
    "IQ4_NL": (46, 14),
    "Q4_0": (16, 22),
    "NVFP4": (46, 22),
    "TQ1_0": (-34, -3),
    "Q5_K": (-28, -6),
    "Q4_1": (10, -4),
}
_LEADER = {"arrowstyle": "-", "color": "#AAAAAA", "linewidth": 0.5, "relpos": (0, 0.3)}


def _draw(errors: Sequence[Error]) -> Figure:
    figure = Figure(figsize=(8.4, 4.4), layout="constrained")
    absolute, relative = figure.subplots(1, 2, width_ratios=(5, 2))
    bits = [error["bits"] for error in errors]
    ours, ggmls = [error["gg"] for error in errors], [error["ggml"] for error in errors]
    absolute.plot(bits, ggmls, "v", color=STYLES["ggml"][0], label="ggml", ms=4)
    absolute.plot(bits, ours, "o", color=STYLES["gg"][0], label="gg", ms=4)
    for error in errors:
        offset = _LABEL_OFFSETS.get(error["format"], (6, 0))
        point = (error["bits"], error["gg"])
        leader = _LEADER if offset[0] > 10 else None
        absolute.annotate(
            error["format"], point, offset, textcoords="offset points", size=8, arrowprops=leader
        )
    absolute.set(xlabel="bits per value", ylabel="RMS error over RMS value", yscale="log")
    absolute.set_yticks(ticks := [0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5], map(str, ticks))
    absolute.set_xlim(right=9.2)
    absolute.set_title(f"{errors[0]['model']}'s matrices, without importance", loc="left")
    absolute.grid(axis="y", color="#E5E5E5")
    absolute.legend(frameon=False)

    savings = [100 * (1 - error["gg"] / error["ggml"]) for error in errors]
    relative.barh([error["format"] for error in errors], savings, color=STYLES["gg"][0])
    relative.invert_yaxis()
    relative.set(xlabel="% less error than ggml")
    for axes in (absolute, relative):
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def save_error_plot(errors: Sequence[Error], path: Path) -> None:
    """Of the first model."""
    shown = [e for e in errors if e["model"] == errors[0]["model"] and not e["weighted"]]
    with matplotlib.rc_context(SVG_SETTINGS):
        _draw(shown).savefig(path, metadata={"Date": None, "Creator": None})
