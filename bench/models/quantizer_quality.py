"""The error of gg's blocks and of ggml's on real models.

Nothing here is timed. It takes about five minutes on one core.
"""

import argparse
import re
from collections.abc import Callable, Iterator
from functools import partial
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
from bench.models import real_weights
from bench.models.quantizer_targets import TARGETS
from bench.peers import ggml_api
from bench.report.quantizer_tables import Divergence, Error, divergence_table, error_table
from gg._quantized import BLOCK_FORMATS

Quantizer = Callable[..., gg.Quantized]

_QUANTIZERS: dict[str, Quantizer] = {"gg": gg.cpu.quantize, "ggml": ggml_api.quantize}
_MODELS = {"GPT-2": real_weights.REPOSITORY, "SmolLM2": real_weights.SMOLLM2}
_CONTEXT, _SCORED_CONTEXTS, _CALIBRATION_CONTEXTS = 512, 8, 2
_ROW_STEP = 32
_EMBEDDING = "lm_head"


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


class _Model:
    def __init__(self, repository: str) -> None:
        folder = real_weights.model_file(repository).parent
        self.network: Any = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32
        )
        self.layers = {
            name: module
            for name, module in self.network.named_modules()
            if type(module).__name__ in ("Linear", "Conv1D")
        }
        self.matrices = {name: self._weight(name).numpy().copy() for name in self.layers}
        for name, layer in self.layers.items():
            layer.forward = partial(self._product, name)
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
        count = _CONTEXT * (_SCORED_CONTEXTS + _CALIBRATION_CONTEXTS)
        contexts = torch.tensor(tokenizer(_english()).input_ids[:count]).view(-1, 1, _CONTEXT)
        self.scored, self.calibration = contexts[:_SCORED_CONTEXTS], contexts[_SCORED_CONTEXTS:]
        self.importance = self._importance()

    def _weight(self, name: str) -> Any:
        """As (outputs, inputs), which is how a GGUF file holds it."""
        layer = self.layers[name]
        return layer.weight.data.T if type(layer).__name__ == "Conv1D" else layer.weight.data

    def _product(self, name: str, x: torch.Tensor) -> torch.Tensor:
        """Through NumPy, since torch's float32 products are several times slower on AMD's CPUs."""
        y = torch.from_numpy(x.flatten(0, -2).numpy() @ self._weight(name).numpy().T)
        bias = self.layers[name].bias
        return (y if bias is None else y.add_(bias)).view(*x.shape[:-1], -1)

    def load(self, name: str, matrix: Array) -> None:
        self._weight(name).copy_(torch.from_numpy(matrix))

    def _importance(self) -> dict[str, Array]:
        """The mean square of each matrix's inputs, as llama-imatrix gathers it."""
        found = {}

        def record(name: str, _: object, inputs: tuple[torch.Tensor]) -> None:
            found[name] = inputs[0].square().mean((0, 1)).numpy()

        layers = self.layers.items()
        hooks = [layer.register_forward_pre_hook(partial(record, name)) for name, layer in layers]
        self.network(self.calibration[:, 0])
        for hook in hooks:
            hook.remove()
        return found

    def log_probabilities(self) -> Iterator[torch.Tensor]:
        for context in self.scored:
            yield self.network(context).logits[0].log_softmax(-1)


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
    pairs = zip(reference, model.log_probabilities(), strict=True)
    return records.rounded(fmean(float((p.exp() * (p - q)).sum(-1).mean()) for p, q in pairs))


def _divergences(title: str, model: _Model) -> Iterator[Divergence]:
    reference = list(model.log_probabilities())
    for name, embeddings, weighted in _TRIALS[title]:
        importance = model.importance if weighted else {}
        found = {}
        for library, quantize in _QUANTIZERS.items():
            for layer, x in model.matrices.items():
                if layer != _EMBEDDING:
                    model.load(layer, _round_trip(quantize, x, name, importance.get(layer)))
            for embedding in embeddings:
                x = model.matrices[_EMBEDDING]
                is_kept = embedding == "float32"
                model.load(_EMBEDDING, x if is_kept else _round_trip(quantize, x, embedding))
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


add_arguments = records.add_json_argument


def run(args: argparse.Namespace) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    errors: list[Error] = []
    divergences: list[Divergence] = []
    document = records.open_for_update(args.json) if args.json else {}
    for title, repository in _MODELS.items():
        with torch.no_grad():
            model = _Model(repository)
            errors += _errors(title, model)
            divergences += _divergences(title, model)
    terminal.console.print(Markdown(f"{error_table(errors)}\n\n{divergence_table(divergences)}"))
    if args.json:
        measured = {"quantize-error": errors, "quantize-divergence": divergences}
        records.save(args.json, document | measured)
