"""examples/llama.py and llama.cpp on one file, and what each does in its own process."""

import ctypes
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import gg.checkpoint
from bench.harness.arrays import Array
from bench.harness.races import TESTS, Model, feed
from examples.llama import Llama

OURS, PEER = "gg", "llama.cpp"
_CONTEXT = 512
TOKENS = 32_000  # Prompts draw on this many, which every vocabulary has.


class LlamaCpp:
    """With flash attention, repacked weights, an F16 cache, and only the last token's logits."""

    def __init__(self, path: Path, threads: int) -> None:
        import llama_cpp

        api: Any = llama_cpp
        self._api, self.length = api, 0
        self._silence = api.llama_log_callback(lambda level, text, data: None)
        api.llama_log_set(self._silence, None)
        api.llama_backend_init()
        options = api.llama_model_default_params()
        options.use_extra_bufts = True
        if not (model := api.llama_model_load_from_file(os.fsencode(path), options)):
            raise ValueError(f"llama.cpp can't load {path}")
        options = api.llama_context_default_params()
        options.n_ctx = options.n_batch = options.n_ubatch = _CONTEXT
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = api.LLAMA_FLASH_ATTN_TYPE_ENABLED
        options.type_k = options.type_v = api.GGML_TYPE_F16
        self._context = api.llama_init_from_model(model, options)
        self._vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))

    def __call__(self, tokens: Sequence[int]) -> Array:
        api = self._api
        if self.length == 0:
            api.llama_memory_clear(api.llama_get_memory(self._context), False)
        ids = (ctypes.c_int32 * len(tokens))(*tokens)
        if status := api.llama_decode(self._context, api.llama_batch_get_one(ids, len(ids))):
            raise ValueError(f"llama_decode failed with {status}")
        self.length += len(tokens)
        logits = api.llama_get_logits_ith(self._context, -1)
        return np.ctypeslib.as_array(logits, (1, self._vocabulary))


@functools.cache
def _model(name: str, path: Path, compute: str | None, threads: int) -> Model:
    if name == PEER:
        return LlamaCpp(path, threads)
    gg.cpu.set_num_threads(threads)
    with gg.checkpoint.open(path) as file:
        return Llama(file, _CONTEXT, compute)


def run(
    name: str, path: Path, compute: str | None, threads: int, test: str, count: int
) -> tuple[float, Array]:
    return feed(_model(name, path, compute, threads), TOKENS, count, at_once=TESTS[test][1])
