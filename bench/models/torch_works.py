"""The models and their inputs. Torch is imported only in the process that runs them."""

import functools
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import numpy as np

from bench.harness.arrays import Array
from bench.peers.minilm import cached_file
from examples import embed, llama


class Work(NamedTuple):
    repository: str
    model_class: str
    texts: int
    tokens: int


WORKS = {
    "MiniLM-32x128": Work(embed.REPOSITORY, "AutoModel", 32, 128),
    "MiniLM-1x16": Work(embed.REPOSITORY, "AutoModel", 1, 16),
    "bert-base-4x128": Work("google-bert/bert-base-uncased", "AutoModel", 4, 128),
    "ViT-base": Work("google/vit-base-patch16-224", "AutoModelForImageClassification", 1, 197),
    "flan-t5-small-4x128": Work("google/flan-t5-small", "AutoModelForSeq2SeqLM", 4, 128),
    "SmolLM2-1x512": Work(llama.REPOSITORY, "AutoModelForCausalLM", 1, 512),
    "Whisper-tiny-encoder": Work("openai/whisper-tiny", "AutoModel", 1, 1500),
}
_ANSWER_TOKENS = 32


def _folder(work: Work) -> Path:
    return Path(cached_file(work.repository, "model.safetensors")).parent


def token_ids(work: Work, skipped: int = 0) -> Array:
    """Real text, from Python's own manual."""
    from transformers import AutoTokenizer

    count = work.texts * work.tokens
    text = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    tokenizer = AutoTokenizer.from_pretrained(_folder(work))
    ids = tokenizer(text[skipped : skipped + 10 * count], verbose=False)["input_ids"]
    return np.array(ids[:count]).reshape(work.texts, work.tokens)


@functools.cache
def inputs(name: str) -> dict[str, Any]:
    random, work = np.random.default_rng(0), WORKS[name]
    if name.startswith("ViT"):
        patches = random.uniform(-1, 1, (1, 3, 28, 28)).astype(np.float32)
        return {"pixel_values": patches.repeat(8, 2).repeat(8, 3)}
    if name.startswith("Whisper"):
        return {"input_features": random.normal(0, 0.5, (1, 80, 3000)).astype(np.float32)}
    ids = token_ids(work)
    if name.startswith("flan"):
        return {"input_ids": ids, "decoder_input_ids": ids[:, :_ANSWER_TOKENS].copy()}
    if name.startswith("SmolLM2"):
        return {"input_ids": ids, "logits_to_keep": 1}
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def float32_model(name: str) -> Any:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    work = WORKS[name]
    maker = getattr(transformers, work.model_class)
    model = maker.from_pretrained(_folder(work), dtype=torch.float32).requires_grad_(False)
    return model.encoder if name.startswith("Whisper") else model
