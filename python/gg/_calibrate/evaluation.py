"""How far a model's predictions are from a reference's."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypedDict

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from gg._calibrate import writing
from gg._calibrate.running import running
from gg._calibrate.text import Ids, read_windows, window_of
from gg.checkpoint._common.messages import StrPath, bad_file, blame, printable
from gg.checkpoint._common.text_files import read_texts, text_paths
from gg.checkpoint._read.mapping import open as open_checkpoint
from gg.torch._files import ModelFiles, open_model
from gg.torch._load import _model_class, load_files
from gg.torch._tokenizer import tokenizer_of

_SEED = 1  # not calibration's
_OWN_TOKENS = 8192
_LOGIT_ROWS = 32
_RESAMPLINGS, _LEAST_WINDOWS, _SHORT_RUN = 200, 8, 16

Scores = NDArray[np.float64]
"""For each token: the divergence, whether the top tokens are equal, and both models' losses."""


class Estimate(TypedDict):
    value: float
    standard_error: float


class Evaluation(TypedDict):
    tokens: int  # that were scored
    text: str  # "own" or "given"
    kl_divergence: Estimate
    kl_divergence_p99: Estimate
    same_top_token: Estimate
    perplexity: Estimate
    reference_perplexity: Estimate


def evaluate(
    model: StrPath,
    reference: StrPath,
    text: StrPath | Iterable[StrPath] | None,
    advance: Callable[[float], None],
) -> Evaluation:
    texts = read_texts(text_paths(text))
    files, reference_files = _open(model), _open(reference)
    config = reference_files.config.get_text_config()
    if (size := files.config.get_text_config().vocab_size) != config.vocab_size:
        raise ValueError(
            f"{printable(model)} has {size:,} tokens and {printable(reference)} has "
            f"{config.vocab_size:,}, so their predictions can't be compared. Give the model that "
            "the first was made from"
        )
    tokenizer = _tokenizer(reference, reference_files)
    ids = read_windows(texts, tokenizer, config, None) if texts else None
    with running():
        theirs = load_files(reference_files, reference, "float32", ())
        # A GGUF is run as llama.cpp runs it, and a folder is judged as it is stored.
        ours = load_files(files, model, None if _is_gguf(files) else "float32", ())
        if ids is None:
            windows = max(1, _OWN_TOKENS // window_of(config))
            ids = writing.write(theirs, tokenizer, windows, _SEED, lambda x: advance(x / 2))
        scores = []
        for row in ids:
            scores.append(_scores(_logits(ours, model, row), _logits(theirs, reference, row), row))
            advance(1 / len(ids) / (1 if texts else 2))
    return _summary(np.stack(scores), "given" if texts else "own")


def _open(path: StrPath) -> ModelFiles:
    files = open_model(path)
    kind = _model_class(files.config)
    if not kind.can_generate() or files.config.is_encoder_decoder:
        raise bad_file(
            path,
            f"it is a {kind.__name__}, and gg eval compares predictions of a text's next token",
        )
    return files


def _tokenizer(path: StrPath, files: ModelFiles) -> Any:
    local = os.path.expanduser(path)
    if _is_gguf(files):
        with blame(path), open_checkpoint(local) as checkpoint:
            return tokenizer_of(checkpoint.metadata)
    folder = os.path.dirname(local) or "." if os.path.isfile(local) else local
    with suppress(OSError, ValueError, TypeError):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if len(tokenizer) > len(tokenizer.get_added_vocab()) + 1:  # not one made of no files
            return tokenizer
    raise bad_file(path, "transformers finds no tokenizer in it. Put its tokenizer.json there")


def _is_gguf(files: ModelFiles) -> bool:
    return files.usual_format is None


def _logits(model: Any, path: StrPath, ids: Ids) -> torch.Tensor:
    """Of the window's second half, where every token has some context, as in llama-perplexity."""
    count = len(ids) - len(ids) // 2
    result = model(torch.from_numpy(ids)[None], use_cache=False, logits_to_keep=count)
    logits: torch.Tensor = result.logits[0, -count:-1]
    if not logits.sum().isfinite():
        raise bad_file(path, "its logits hold a NaN or an infinity, so the model is broken")
    return logits


def _scores(ours: torch.Tensor, theirs: torch.Tensor, ids: Ids) -> Scores:
    columns, tokens = [], torch.from_numpy(ids[-len(ours) :, None])
    for first in range(0, len(ours), _LOGIT_ROWS):
        rows = slice(first, first + _LOGIT_ROWS)
        q, p = (each[rows].log_softmax(-1, dtype=torch.float64) for each in (ours, theirs))
        losses = (-each.gather(1, tokens[rows])[:, 0] for each in (q, p))
        is_same = q.argmax(1) == p.argmax(1)
        columns.append(torch.stack([(p.exp() * (p - q)).sum(1), is_same.double(), *losses], 1))
    return torch.cat(columns).numpy()


def _figures(scores: Scores) -> Scores:
    flat = scores.reshape(-1, scores.shape[-1])
    divergence, same, *losses = flat.mean(0)
    with np.errstate(over="ignore"):
        return np.array([divergence, np.percentile(flat[:, 0], 99), same, *np.exp(losses)])


def _summary(scores: Scores, text: str) -> Evaluation:
    """Neighbouring tokens are alike, so the errors come from drawing whole windows again."""
    flat, runs = scores.reshape(-1, scores.shape[-1]), scores
    if len(runs) < _LEAST_WINDOWS:
        length = min(_SHORT_RUN, max(1, len(flat) // _LEAST_WINDOWS))
        runs = flat[: len(flat) // length * length].reshape(-1, length, flat.shape[-1])
    draws = np.random.default_rng(0).integers(len(runs), size=(_RESAMPLINGS, len(runs)))
    with np.errstate(over="ignore", invalid="ignore"):
        errors = np.std([_figures(runs[draw]) for draw in draws], axis=0, ddof=1)
    mean, p99, same, ours, theirs = (
        Estimate(value=float(value), standard_error=float(error))
        for value, error in zip(_figures(scores), errors, strict=True)
    )
    return Evaluation(
        tokens=len(flat),
        text=text,
        kl_divergence=mean,
        kl_divergence_p99=p99,
        same_top_token=same,
        perplexity=ours,
        reference_perplexity=theirs,
    )
