"""transformers' classes that keep the vocabulary of tokenizer.json, and make the rest anew."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple


class KindName(Enum):
    BYTE_LEVEL = "byte-level BPE"
    SENTENCEPIECE = "SentencePiece BPE"
    WORDPIECE = "WordPiece"
    UNIGRAM = "Unigram"


class Rebuilder(NamedTuple):
    kind: KindName
    default_tokens: Mapping[str, str]  # by role, unless the files say otherwise
    splits: tuple[str, ...] = ()  # llama.cpp's names for the pre-tokenizers that go with it
    ends: tuple[str, ...] = ()  # the roles that it always puts before and after a text


_END = "<|endoftext|>"
_QWEN = dict.fromkeys(("eos", "unk", "pad"), _END)
_LLAMA = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
_GEMMA = {role: f"<{role}>" for role in ("bos", "eos", "unk", "pad", "mask")}
_BERT = {role: f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_ROBERTA = _LLAMA | {"sep": "</s>", "cls": "<s>", "pad": "<pad>", "mask": "<mask>"}
_REBUILDERS = {
    # SmolLM's folders name this class, though their tokenizer.json also splits digits.
    "GPT2Tokenizer": Rebuilder(
        KindName.BYTE_LEVEL, dict.fromkeys(("bos", "eos", "unk"), _END), ("gpt-2", "smollm")
    ),
    "Qwen2Tokenizer": Rebuilder(KindName.BYTE_LEVEL, _QWEN, ("qwen2",)),
    "Qwen3_5Tokenizer": Rebuilder(KindName.BYTE_LEVEL, _QWEN, ("qwen35",)),
    "RobertaTokenizer": Rebuilder(KindName.BYTE_LEVEL, _ROBERTA, ("gpt-2",), ("cls", "sep")),
    "LlamaTokenizer": Rebuilder(KindName.SENTENCEPIECE, _LLAMA),
    "GemmaTokenizer": Rebuilder(KindName.SENTENCEPIECE, _GEMMA),
    "BertTokenizer": Rebuilder(KindName.WORDPIECE, _BERT, ends=("cls", "sep")),
    "XLMRobertaTokenizer": Rebuilder(KindName.UNIGRAM, _ROBERTA, ends=("bos", "eos")),
    "T5Tokenizer": Rebuilder(
        KindName.UNIGRAM, {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"}, ends=("none", "eos")
    ),
}


def rebuilder_of(class_name: str | None, kind: KindName) -> Rebuilder | None:
    rebuilder = _REBUILDERS.get(class_name or "")
    return rebuilder if rebuilder and rebuilder.kind is kind else None
