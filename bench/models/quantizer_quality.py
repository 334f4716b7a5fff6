"""The error of gg's blocks and of ggml's on real models.

Nothing here is timed. It takes about twenty minutes on one core.
"""

import argparse
import re
from collections.abc import Callable, Iterator
from pydoc_data.topics import topics
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from rich.markdown import Markdown

import gg
import gg.cpu
from bench.harness import records, terminal
from bench.harness.arrays import Array
from bench.models import quantizer_moments, real_weights
from bench.models.quantizer_model import HEAD, FloatModel, divergence
from bench.models.quantizer_targets import TARGETS
from bench.peers import ggml_api
from bench.report.quantizer_tables import (
    Divergence,
    Error,
    divergence_table,
    error_table,
    moments_table,
)
from gg._quantized import BLOCK_FORMATS

Quantizer = Callable[..., gg.Quantized]

_QUANTIZERS: dict[str, Quantizer] = {"gg": gg.cpu.quantize, "ggml": ggml_api.quantize}
_MODELS = {"GPT-2": real_weights.REPOSITORY, "SmolLM2": real_weights.SMOLLM2}
_CONTEXT, _SCORED_CONTEXTS, _CALIBRATION_CONTEXTS = 512, 8, 2
_ROW_STEP = 32


class _Trial(NamedTuple):
    format: str
    embeddings: tuple[str, ...]
    """The formats to try the embedding in."""
    weighted: bool = False


# Most of SmolLM2's rows are too short for the K formats, so its Q4_K_M file is mostly Q5_0.
_TRIALS = {
    "GPT-2": [
        *(_Trial(name, ("float32", name)) for name in ("Q4_K", "Q4_0", "IQ4_XS")),
        _Trial("Q3_K", ("float32",)),
        _Trial("Q4_K", ("float32",), weighted=True),
    ],
    "SmolLM2": [_Trial(name, ("Q8_0",)) for name in ("Q4_0", "Q5_0", "Q8_0")],
}


def _english() -> str:
    """The longer paragraphs of prose in Python's own language reference, each once."""
    paragraphs = (each for topic in sorted(topics) for each in topics[topic].split("\n\n"))
    prose = dict.fromkeys(
        p for p in paragraphs if len(p) > 300 and p[0].isalpha() and "::=" not in p
    )
    return "\n".join(re.sub(r"\s+", " ", paragraph) for paragraph in prose)


class _Model(FloatModel):
    """With a short text to score it on, and the importance that another gives its matrices."""

    def __init__(self, repository: str) -> None:
        super().__init__(repository)
        count = _CONTEXT * (_SCORED_CONTEXTS + _CALIBRATION_CONTEXTS)
        contexts = np.reshape(self.tokenizer(_english()).input_ids[:count], (-1, _CONTEXT))
        self.scored = contexts[:_SCORED_CONTEXTS]
        self.importance = self.mean_over_inputs(
            lambda x: np.square(x).mean(axis=0), contexts[_SCORED_CONTEXTS:], self.matrices
        )

    def scores(self) -> Iterator[torch.Tensor]:
        return (self.log_probabilities(self.states(context)) for context in self.scored)


def _round_trip(quantize: Quantizer, x: Array, name: str, importance: Array | None = None) -> Array:
    return gg.cpu.cast(quantize(x, name, importance=importance), "float32")


def _sums_of_squares(x: Array, name: str, importance: Array | None) -> list[float]:
    """Of the values, and of each quantiser's errors."""
    errors = [_round_trip(each, x, name, importance) - x for each in _QUANTIZERS.values()]
    weights = 1 if importance is None else importance
    return [float(np.sum(weights * np.square(each), dtype=np.float64)) for each in (x, *errors)]


def _errors(title: str, model: _Model) -> Iterator[Error]:
    importance = model.importance
    for name in TARGETS:
        values, size = BLOCK_FORMATS[name]
        for weighted in (False, True):
            sums = np.array(
                [
                    _sums_of_squares(x[::_ROW_STEP], name, importance[layer] if weighted else None)
                    for layer, x in model.matrices.items()
                    if x.shape[1] % values == 0
                ]
            )
            source, ours, ggmls = np.sqrt(sums.sum(axis=0))
            yield Error(
                model=title,
                format=name,
                bits=8 * size / values,
                weighted=weighted,
                gg=records.rounded(ours / source),
                ggml=records.rounded(ggmls / source),
                worst=records.rounded(np.sqrt(sums[:, 1] / sums[:, 2]).max()),
            )


def _divergence(model: _Model, reference: list[torch.Tensor]) -> float:
    pairs = zip(reference, model.scores(), strict=True)
    return records.rounded(fmean(divergence(p, q) for p, q in pairs))


def _divergences(title: str, model: _Model) -> Iterator[Divergence]:
    reference = list(model.scores())
    for name, embeddings, weighted in _TRIALS[title]:
        importance = model.importance if weighted else {}
        found = {}
        for library, quantize in _QUANTIZERS.items():
            for layer, x in model.matrices.items():
                if layer != HEAD:
                    model.load(layer, _round_trip(quantize, x, name, importance.get(layer)))
            for embedding in embeddings:
                x = model.matrices[HEAD]
                is_kept = embedding == "float32"
                model.load(HEAD, x if is_kept else _round_trip(quantize, x, embedding))
                found[library, embedding] = _divergence(model, reference)
        for embedding in embeddings:
            yield Divergence(
                model=title,
                format=name,
                embedding=embedding,
                weighted=weighted,
                gg=found["gg", embedding],
                ggml=found["ggml", embedding],
            )


def _of_each_model(measure: Callable[[str, _Model], Iterator[Any]]) -> list[Any]:
    return [row for title, name in _MODELS.items() for row in measure(title, _Model(name))]


_TABLES: dict[str, tuple[Callable[[], list[Any]], Callable[[Any], str]]] = {
    "error": (lambda: _of_each_model(_errors), error_table),
    "divergence": (lambda: _of_each_model(_divergences), divergence_table),
    "moments": (quantizer_moments.measure, moments_table),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", choices=_TABLES, help="measure one table")
    records.add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    document = records.open_for_update(args.json) if args.json else {}
    for name in [args.only] if args.only else _TABLES:
        measure, table = _TABLES[name]
        with torch.no_grad():
            rows = measure()
        terminal.console.print(Markdown(table(rows)))
        if args.json:
            document[f"quantize-{name}"] = rows
            records.save(args.json, document)
