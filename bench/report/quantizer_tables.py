"""What `python -m bench quantizer` measures, as Markdown tables."""

from collections.abc import Sequence
from typing import TypedDict

from bench.models.quantizer_targets import MOMENTS_TARGET, TARGETS
from bench.report import markdown


class Error(TypedDict):
    model: str
    format: str
    bits: float
    """Stored for each value, scales included."""
    weighted: bool
    gg: float
    ggml: float
    worst: float
    """The highest of gg's error over ggml's, among the matrices."""


class Divergence(TypedDict):
    model: str
    format: str
    embedding: str
    weighted: bool
    gg: float
    ggml: float


class Moments(TypedDict):
    format: str
    text: str
    """Its kind, or "all"."""
    gg: float
    ggml: float


def _verdict(ratio: float, most: float) -> str:
    return f"{most:g}: {markdown.outcome('met' if ratio <= most else 'missed')}"


def error_table(errors: Sequence[Error]) -> str:
    models = list(dict.fromkeys(error["model"] for error in errors))
    rows = []
    for name in dict.fromkeys(error["format"] for error in errors):
        found = {(e["model"], e["weighted"]): e for e in errors if e["format"] == name}
        first = found[models[0], False]
        row = [name, f"{first['bits']:.3g}", f"{first['gg']:.4f}"]
        for weighted, most in ((False, TARGETS[name].error), (True, 1)):
            each = [found[model, weighted] for model in models]
            row += [f"{e['gg'] / e['ggml']:.3f} ({e['worst']:.3f})" for e in each]
            row.append(_verdict(max(e["gg"] / e["ggml"] for e in each), most))
        rows.append(row)
    weighted_models = [f"{model}, importance" for model in models]
    header = ["format", "bits", f"gg's error, {models[0]}", *models, "target"]
    return markdown.table([*header, *weighted_models, "target"], rows)


def divergence_table(divergences: Sequence[Divergence]) -> str:
    rows = [
        [
            each["model"],
            each["format"] + (" with importance" if each["weighted"] else ""),
            each["embedding"],
            *(f"{value:.4g}" for value in (each["gg"], each["ggml"])),
            f"{each['gg'] / each['ggml']:.3f}",
            _verdict(each["gg"] / each["ggml"], 1),
        ]
        for each in divergences
    ]
    header = ["model", "matrices", "embedding", "gg", "ggml", "gg over ggml", "target"]
    return markdown.table(header, rows, text_columns=3)


def moments_table(divergences: Sequence[Moments]) -> str:
    ratios = {(each["format"], each["text"]): each["gg"] / each["ggml"] for each in divergences}
    texts = list(dict.fromkeys(text for _, text in ratios))
    rows = [
        [
            each["format"],
            *(f"{value:.4g}" for value in (each["gg"], each["ggml"])),
            *(f"{ratios[each['format'], text]:.3f}" for text in texts),
            _verdict(each["gg"] / each["ggml"], MOMENTS_TARGET),
        ]
        for each in divergences
        if each["text"] == "all"
    ]
    header = ["format", "gg", "ggml", *(f"gg over ggml, {text}" for text in texts), "target"]
    return markdown.table(header, rows)
