"""SentencePiece's Unigram, as in XLM-RoBERTa and the multilingual embedders."""

import base64
import binascii
import struct
from typing import Any

import numpy as np

from gg.checkpoint._common.messages import FormatError, some_of
from gg.checkpoint._formats.gguf_values import TypedList, ValueType
from gg.checkpoint._models.settings import shown, unrunnable
from gg.checkpoint._models.vocabularies.files import TokenizerFiles
from gg.checkpoint._models.vocabularies.sentencepiece import prepend_scheme
from gg.checkpoint._models.vocabularies.tokens import SPACE, Ends, Keys, Kind, Tokens

_KEYS = {"type", "vocab", "unk_id", "byte_fallback"}
_STRIP_END = {"type": "Strip", "strip_left": False, "strip_right": True}
_ONE_SPACE = [
    {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": space} for space in (" ", SPACE)
]
_WHITESPACE = "\t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000"
_WHITESPACE += "".join(map(chr, range(0x2000, 0x200B)))
_NEVER_CHOSEN = -1e9  # llama.cpp looks for unused tokens in a text too


class Unigram(Kind):
    keeps_spaces = False

    def __init__(self, files: TokenizerFiles, tokens: Tokens) -> None:
        super().__init__(files, tokens)
        files.model.expect({"byte_fallback": (False,)})
        files.warn_of_unknown_in_model(_KEYS)
        files.expect_steps("decoder", "decoders", "Metaspace")
        self._read_steps()
        entries = list(map(_entry, files.model.items("vocab")))
        self._scores = [score for _, score in entries]
        self._unknown = files.model.count("unk_id", least=0)
        if self._unknown >= len(entries):
            raise FormatError(f"unk_id is {self._unknown}, but the vocab has {len(entries)} tokens")
        ids = {text: number for number, (text, _) in enumerate(entries)}
        if len(ids) < len(entries):
            repeated = [text for number, (text, _) in enumerate(entries) if ids[text] != number]
            raise FormatError(f"its vocab holds these twice, which GGUF can't: {some_of(repeated)}")
        tokens.place_ordinary(ids)

    def _read_steps(self) -> None:
        files = self.files
        steps = files.expect_steps("normalizer", "normalizers", "Precompiled", "Strip", "Replace")
        has_map = bool(steps) and steps[0].get("type") == "Precompiled"
        self._map = _decoded(steps.pop(0).text("precompiled_charsmap")) if has_map else b""
        rest = [step.values for step in steps]
        if strange := [step for step in rest if step not in (_STRIP_END, *_ONE_SPACE)]:
            raise files.refusal(f"the normalizer has {shown(strange[0])}", "SentencePiece's steps")
        splits = list(files.steps("pre_tokenizer", "pretokenizers"))
        types = [str(step.get("type")) for step in splits]
        if types not in (["Metaspace"], ["WhitespaceSplit", "Metaspace"]):
            raise files.refusal(f"the pre_tokenizer is {some_of(types) or 'absent'}", "Metaspace")
        if (scheme := prepend_scheme(splits[-1], files)) != "always":
            raise unrunnable(f"the pre_tokenizer's prepend_scheme is {shown(scheme)}")
        if files.rebuilder and not files.options.get("add_prefix_space", True):
            raise unrunnable("add_prefix_space is false in tokenizer_config.json")

        # transformers' classes cut at all whitespace, as SentencePiece and llama.cpp do.
        cuts_words = len(splits) == 2 or files.rebuilder is not None
        self._splits_words = cuts_words or splits[-1].get("split", True)
        self._joins_spaces = cuts_words or any(step in _ONE_SPACE for step in rest)
        if cuts_words:
            self._map = self._map or _map_to_spaces(_WHITESPACE)
        elif not (self._joins_spaces and _STRIP_END in rest):
            self.keeps_spaces = True
            files.warnings.append(
                "llama.cpp treats spaces at the ends of a text otherwise than the pre_tokenizer: "
                "give it text without any"
            )

    def keys(self, ends: Ends) -> Keys:
        spanning = [text for _, text in self.tokens.ordinary() if SPACE in text[1:]]
        if spanning and self._splits_words:
            raise unrunnable(f"the pre_tokenizer splits words, which cuts {some_of(spanning)}")
        scores = self._scores + [_NEVER_CHOSEN] * (len(self.tokens) - len(self._scores))
        keys = {
            **{"model": "t5", "pre": "default", "unknown_token_id": self._unknown},
            "scores": TypedList(ValueType.FLOAT32, scores),
            "add_space_prefix": True,
            "remove_extra_whitespaces": self._joins_spaces,
        }
        if self._map:
            keys["precompiled_charsmap"] = TypedList(ValueType.UINT8, self._map)
        return keys


def _entry(entry: Any) -> tuple[str, float]:
    is_pair = type(entry) is list and len(entry) == 2 and type(entry[0]) is str
    if not (is_pair and type(entry[1]) in (int, float) and abs(entry[1]) < 1e38):
        raise FormatError(f"its vocab holds {shown(entry)}, which is not a token and its score")
    return entry[0], float(entry[1])


def _decoded(text: str) -> bytes:
    """The size of a trie, the trie, and its replacements. Older llama.cpp trusts that size."""
    try:
        data = base64.b64decode(text, validate=True)
    except (binascii.Error, ValueError):
        data = b"?"
    if data and not (4 + int.from_bytes(data[:4], "little") < len(data) and data[-1] == 0):
        raise FormatError("its precompiled_charsmap is damaged. Download it again")
    return data


def _map_to_spaces(characters: str) -> bytes:
    """A precompiled_charsmap, which is llama.cpp's only way to know other spaces than U+0020.

    It is a double array. A node's unit holds its byte, whether it ends a key (bit 8), and from bit
    10 the xor of its index and its base. Its children lie at base ^ byte, and its value at base.
    """
    keys = [character.encode() for character in characters]
    prefixes = sorted({key[:length] for key in keys for length in range(len(key) + 1)})
    bases = {prefix: 256 * number for number, prefix in enumerate(prefixes, 1)}
    units = np.zeros(256 * (len(prefixes) + 1), "<u4")
    for prefix, base in bases.items():
        index, byte = (bases[prefix[:-1]] ^ prefix[-1], prefix[-1]) if prefix else (0, 0)
        units[index] = (index ^ base) << 10 | (prefix in keys) << 8 | byte
        if prefix in keys:
            units[base] = 1 << 31  # the first replacement
    return struct.pack("<I", units.nbytes) + units.tobytes() + b" \0"
