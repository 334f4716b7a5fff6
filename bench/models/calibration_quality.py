"""The KL divergence of SmolLM2's files from its F16 file, as llama.cpp runs them.

It needs llama-quantize and llama-imatrix on PATH, and takes about an hour on two
cores. Files and figures are kept in the folder, so a second run makes only what was deleted.
"""

import argparse
import ctypes
import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from rich.markdown import Markdown

import gg.checkpoint
import gg.cpu
from bench.harness import records, terminal
from bench.harness.arrays import Array
from bench.harness.contest import Unavailable
from bench.models import llama_files, real_text, real_weights
from bench.models.llama_contenders import LlamaCpp
from bench.report.calibration_tables import (
    BITS,
    CALIBRATED,
    GG,
    IMATRIX,
    PLAIN,
    RECORD,
    FileQuality,
    latest,
    quality_table,
)

_MIXES = ("Q4_0", "Q4_K_M")
_FILES = [
    *((maker, mix) for maker in (PLAIN, IMATRIX, GG, CALIBRATED, BITS) for mix in _MIXES),
    *((maker, "IQ4_NL") for maker in (IMATRIX, CALIBRATED)),
    *((maker, mix) for mix in ("Q2_K", "Q8_0") for maker in (GG, CALIBRATED)),
]


class _Scorer(LlamaCpp):
    def log_probabilities(self, tokens: Array) -> Array:
        """After every token of a window."""
        api = self._api
        api.llama_memory_clear(api.llama_get_memory(self._context), False)
        ids = (ctypes.c_int32 * len(tokens))(*tokens)  # The batch only points to it.
        batch = api.llama_batch_get_one(ids, len(ids))
        batch.logits = (ctypes.c_int8 * len(tokens))(*[1] * len(tokens))
        if status := api.llama_decode(self._context, batch):
            raise ValueError(f"llama_decode failed with {status}")
        shape = (len(tokens), self._vocabulary)
        return _normalized(np.ctypeslib.as_array(api.llama_get_logits(self._context), shape))


def _normalized(logits: Array) -> Array:
    shifted = logits - logits.max(1, keepdims=True)
    result: Array = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    return result


def _run_tool(name: str, *arguments: object) -> None:
    if not shutil.which(name):
        raise Unavailable(f"no {name}: build llama.cpp, and put its tools on PATH")
    result = subprocess.run([name, *map(str, arguments)], capture_output=True, check=False)
    if result.returncode:
        raise ValueError(f"{name} failed: {result.stderr.decode(errors='replace')[-500:]}")


class _Workshop:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._source = folder, llama_files.smollm2("F16")
        self._threads = gg.cpu.num_threads()
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
            real_weights.model_file(real_weights.SMOLLM2).parent
        )
        self._windows = np.concatenate([*real_text.windows(self._tokenizer, "judging").values()])

    def _importance(self) -> Path:
        """From real text of the judged kinds, with as many tokens as gg writes for itself."""
        path, text = self._folder / "imatrix.gguf", self._folder / "calibration.txt"
        if not path.exists():
            windows = np.concatenate([*real_text.windows(self._tokenizer, "calibration").values()])
            # One more, in case that llama.cpp finds a few tokens fewer in the decoded text.
            text.write_text(self._tokenizer.decode([*windows.flat, *windows[0]]), encoding="utf-8")
            options = ("--parse-special", "--no-escape", "--process-output", "--no-ppl")
            partial = path.with_suffix(".partial.gguf")
            _run_tool(
                *("llama-imatrix", "-m", self._source, "-f", text, "-o", partial, *options),
                *("-c", real_text.WINDOW, "--chunks", len(windows), "-t", self._threads),
            )
            partial.rename(path)
        return path

    def file(self, maker: str, mix: str) -> Path:
        path = self._folder / f"{re.sub(r'[^a-z]+', '-', maker)}-{mix}.gguf"
        if path.exists():
            return path
        if maker in (PLAIN, IMATRIX):
            options = ("--imatrix", self._importance()) if maker == IMATRIX else ()
            partial = path.with_suffix(".partial")
            _run_tool("llama-quantize", *options, self._source, partial, mix, self._threads)
            partial.rename(path)
        elif maker == BITS:
            with gg.checkpoint.open(self.file(IMATRIX, mix)) as peer:
                sizes = np.sum([(tensor.nbytes, tensor.size) for tensor in peer.values()], axis=0)
            gg.checkpoint.convert(self._source, path, bits=8 * sizes[0] / sizes[1])
        else:
            gg.checkpoint.convert(self._source, path, mix, calibrate=maker == CALIBRATED)
        return path

    def _reference(self) -> Iterator[Array]:
        """Kept in fp16, which takes 2 GiB and adds under 1e-6 to a divergence."""
        scorer = None
        for number, window in enumerate(self._windows):
            path = self._folder / f"reference-{number}.npy"
            if not path.exists():
                scorer = scorer or _Scorer(self._source, self._threads)
                np.save(path, gg.cpu.cast(scorer.log_probabilities(window), "float16"))
            yield _normalized(gg.cpu.cast(np.load(path), "float32"))

    def _divergences(self, path: Path) -> list[float]:
        """The mean of each window."""
        kept = path.with_suffix(".json")
        if not kept.exists() or kept.stat().st_mtime < path.stat().st_mtime:
            scorer, means = _Scorer(path, self._threads), []
            for window, p in zip(self._windows, self._reference(), strict=True):
                q = scorer.log_probabilities(window)
                means.append(float((np.exp(p) * (p - q)).sum(1).mean(dtype=np.float64)))
            kept.write_text(json.dumps(means))
        return list(json.loads(kept.read_text()))

    def quality(self, maker: str, mix: str) -> FileQuality:
        path = self.file(maker, mix)
        means = np.reshape(self._divergences(path), (len(real_text.KINDS), -1))
        error = np.sqrt(means.var(axis=1, ddof=1).mean() / means.size)
        return FileQuality(
            maker=maker,
            mix=mix,
            nbytes=path.stat().st_size,
            divergence=records.rounded(means.mean()),
            standard_error=records.rounded(error),
            kinds=dict(zip(real_text.KINDS, map(records.rounded, means.mean(1)), strict=True)),
        )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "pattern", nargs="?", default="", help="a regular expression, searched in 'MAKER MIX'"
    )
    parser.add_argument("--folder", type=Path, default=real_weights.CACHE / "calibration")
    records.add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    document = records.open_for_update(args.json) if args.json else {}
    workshop = _Workshop(args.folder)
    files = [workshop.quality(*file) for file in _FILES if re.search(args.pattern, " ".join(file))]
    terminal.console.print(Markdown(quality_table(files)))
    if args.json:
        records.save(args.json, document | {RECORD: latest([*document.get(RECORD, []), *files])})
