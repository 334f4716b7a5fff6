"""GPT-2's layers under a matrix of importance, beside ggml's quantiser under its diagonal."""

from collections import defaultdict
from collections.abc import Callable
from statistics import fmean

import numpy as np

import gg
import gg.cpu
from bench.harness import records
from bench.harness.arrays import Array
from bench.models import real_text, real_weights
from bench.models.quantizer_model import HEAD, FloatModel, divergence
from bench.peers import ggml_api
from bench.report.quantizer_tables import Moments

_FORMATS = ("Q4_K", "Q3_K", "Q2_K")
_QUANTIZERS: dict[str, Callable[[Array, str, Array], gg.Quantized]] = {
    "gg": lambda x, name, moments: gg.cpu.quantize(x, name, importance=moments),
    "ggml": lambda x, name, moments: ggml_api.quantize(x, name, np.diag(moments)),
}


def measure() -> list[Moments]:
    model = FloatModel(real_weights.REPOSITORY)
    seen = np.concatenate(list(real_text.windows(model.tokenizer, "calibration").values()))
    unseen = real_text.windows(model.tokenizer, "judging")
    contexts = [(kind, context) for kind, rows in unseen.items() for context in rows]
    layers = [name for name in model.matrices if name != HEAD]
    moments = model.mean_over_inputs(lambda x: x.T @ x / len(x), seen, layers)

    # The last states are kept, since all the log-probabilities would take 4 GB.
    source = [model.states(context) for _, context in contexts]
    states = {}
    for name in _FORMATS:
        for library, quantize in _QUANTIZERS.items():
            for layer in layers:
                blocks = quantize(model.matrices[layer], name, moments[layer])
                model.load(layer, gg.cpu.cast(blocks, "float32"))
            states[name, library] = [model.states(context) for _, context in contexts]

    found = defaultdict(list)
    for i, (kind, _) in enumerate(contexts):
        reference = model.log_probabilities(source[i])
        for (name, library), each in states.items():
            value = divergence(reference, model.log_probabilities(each[i]))
            for text in (kind, "all"):
                found[name, text, library].append(value)
    return [
        Moments(
            format=name,
            text=text,
            gg=records.rounded(fmean(found[name, text, "gg"])),
            ggml=records.rounded(fmean(found[name, text, "ggml"])),
        )
        for name in _FORMATS
        for text in ("all", *unseen)
    ]
