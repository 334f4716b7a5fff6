"""The tokenizer that a GGUF's metadata describes, splitting text as llama.cpp does.

transformers' own `gguf_file=` knows fewer kinds, and leaves out BOS and ignore_merges.
"""

from collections.abc import Mapping
from typing import Any

import tokenizers
import transformers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._models.settings import Settings, shown
from gg.checkpoint._models.vocabularies.bpe import PRE_TOKENIZERS
from gg.checkpoint._models.vocabularies.matching import UNSTRIPPED_IN_PHI3
from gg.checkpoint._models.vocabularies.sentencepiece import FIRST, SCHEME_KEY
from gg.checkpoint._models.vocabularies.tokens import SPACE, TokenType

_PREFIX = "tokenizer.ggml."
# llama.cpp's other names for the same splits.
_ALIASES = {
    **dict.fromkeys(("llama3", "llama-v3", "falcon3"), "llama-bpe"),
    **dict.fromkeys(("phi-2", "roberta-bpe", "jina-v2-code"), "gpt-2"),
    **{"dbrx": "smaug-bpe", "deepseek-r1-qwen": "qwen2", "llama4": "gpt-4o", "pixtral": "tekken"},
}
_ADDED = (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding", "sep": "seperator"}
# What llama.cpp takes for the keys that a file lacks.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"add_bos_token": True, "add_space_prefix": True, "bos_token_id": 1},
    "bert": {"bos_token_id": 101, "seperator_token_id": 102, "unknown_token_id": 100},
    "t5": {"add_eos_token": True, "eos_token_id": 1, "unknown_token_id": 2},
    "gpt2": {},
    "gemma4": {},
}


def tokenizer_of(metadata: Mapping[str, Any]) -> Any:
    """A transformers tokenizer, or a FormatError."""
    own = {key.removeprefix(_PREFIX): metadata[key] for key in metadata if key.startswith(_PREFIX)}
    model = str(own.get("model"))
    if model not in _DEFAULTS:
        raise _unknown("model", own.get("model"))
    keys = Settings(_DEFAULTS[model] | own)
    texts, types = keys.items("tokens"), keys.items("token_type")
    if model == "bert":
        backend = _wordpiece(keys, texts, types)
    elif model == "t5":
        backend = _unigram(keys, texts, types)
    elif model != "gpt2" or keys.get("pre") == "sarvam-moe":
        backend = _sentencepiece(keys, texts)
    else:
        backend = _byte_level(keys, texts)

    name = str(metadata.get("general.name")).lower()
    strips = "phi3" in name or "phi-3" in name
    backend.add_tokens(
        [
            tokenizers.AddedToken(
                text,
                normalized=False,
                special=kind != TokenType.USER_DEFINED,
                rstrip=strips and text not in UNSTRIPPED_IN_PHI3,
            )
            for text, kind in zip(texts, types, strict=False)
            if kind in _ADDED
        ]
    )
    ids = {role: keys.get(f"{key}_token_id", -1) for role, key in _ROLES.items()}
    ids = {role: int(number) for role, number in ids.items() if 0 <= number < len(texts)}
    backend.post_processor = _template(keys, ids, texts)
    # transformers would make a token that has a role one that is found in a text.
    named = {
        f"{role}_token": texts[n] for role, n in ids.items() if not types or types[n] in _ADDED
    }
    return transformers.TokenizersBackend(
        tokenizer_object=backend, chat_template=metadata.get("tokenizer.chat_template"), **named
    )


def _unknown(key: str, value: object) -> FormatError:
    return FormatError(
        f"gg can't split text for this file, whose {_PREFIX}{key} is {shown(value)}. Use the "
        "model's Hugging Face folder instead"
    )


def _template(keys: Settings, ids: Mapping[str, int], texts: list[str]) -> Any:
    pre = _ALIASES.get(keys.get("pre"), keys.get("pre"))
    adds_bos = keys.get("add_bos_token", pre in ("llama-bpe", "tekken"))
    before = ["bos"] if adds_bos or keys.get("model") in ("bert", "gemma4") else []
    after = ["sep"] if keys.get("model") == "bert" else ["eos"] * keys.flag("add_eos_token")
    return processors.TemplateProcessing(
        single=[role for role in (*before, "$A", *after) if role in ids or role == "$A"],
        special_tokens=[{"id": role, "ids": [n], "tokens": [texts[n]]} for role, n in ids.items()],
    )


def _numbered(texts: list[str]) -> dict[str, int]:
    return {text: number for number, text in enumerate(texts)}


def _pairs(keys: Settings) -> list[Any]:
    return [tuple(merge.split(" ")) for merge in keys.items("merges")]


def _byte_level(keys: Settings, texts: list[str]) -> Any:
    name = _ALIASES.get(keys.get("pre"), keys.get("pre"))
    if name not in PRE_TOKENIZERS:
        raise _unknown("pre", name)
    patterns, skips_merges = PRE_TOKENIZERS[name]
    model = models.BPE(_numbered(texts), _pairs(keys), ignore_merges=skips_merges)
    backend = tokenizers.Tokenizer(model)
    splits = [pre_tokenizers.Split(tokenizers.Regex(each), "isolated") for each in patterns]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    backend.decoder = decoders.ByteLevel()
    return backend


def _sentencepiece(keys: Settings, texts: list[str]) -> Any:
    ids, by_scores = _numbered(texts), keys.get("model") == "llama"
    pairs = _pairs(keys)
    if by_scores:
        best_first = sorted(zip(texts, keys.items("scores"), strict=False), key=lambda t: -t[1])
        cuts = ((text[:at], text[at:]) for text, _ in best_first for at in range(1, len(text)))
        pairs = [(left, right) for left, right in cuts if left in ids and right in ids]
    backend = tokenizers.Tokenizer(models.BPE(ids, pairs, byte_fallback=True))
    prepends = by_scores and keys.flag("add_space_prefix")
    steps = [normalizers.Prepend(SPACE)] * prepends
    backend.normalizer = normalizers.Sequence([*steps, normalizers.Replace(" ", SPACE)])
    if not by_scores and keys.get(SCHEME_KEY) == FIRST:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(SPACE, FIRST, split=False)
    backend.decoder = decoders.Sequence(
        [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    return backend


def _wordpiece(keys: Settings, texts: list[str], types: list[int]) -> Any:
    spelled = [
        text if kind in _ADDED else text[1:] if text.startswith(SPACE) else f"##{text}"
        for text, kind in zip(texts, types, strict=False)
    ]
    unknown = spelled[keys.count("unknown_token_id", least=0)]
    backend = tokenizers.Tokenizer(models.WordPiece(_numbered(spelled), unk_token=unknown))
    backend.normalizer = normalizers.BertNormalizer(
        lowercase=keys.flag("normalizer.lowercase", True),
        strip_accents=keys.get("normalizer.strip_accents"),
    )
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    return backend


def _unigram(keys: Settings, texts: list[str], types: list[int]) -> Any:
    # The lowest score sets that of unknown text, so unused tokens are hidden by a space instead.
    scored = [
        (f" {text}", 0.0) if kind == TokenType.UNUSED else (text, score)
        for text, score, kind in zip(texts, keys.items("scores"), types, strict=False)
    ]
    backend = tokenizers.Tokenizer(models.Unigram(scored, keys.count("unknown_token_id", least=0)))
    if charsmap := bytes(byte & 255 for byte in keys.items("precompiled_charsmap")):
        backend.normalizer = normalizers.Precompiled(charsmap)
    words = [pre_tokenizers.Split(" ", "removed")] * keys.flag("remove_extra_whitespaces")
    scheme = "always" if keys.flag("add_space_prefix") or words else "never"
    marks = pre_tokenizers.Metaspace(SPACE, scheme, split=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([*words, marks])
    backend.decoder = decoders.Metaspace(SPACE, scheme)
    return backend
