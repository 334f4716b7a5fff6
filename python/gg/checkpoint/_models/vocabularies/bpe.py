"""Byte-level BPE, as in GPT-2, Llama 3, Qwen and gpt-oss."""

import re

from gg.checkpoint._common.messages import some_of
from gg.checkpoint._models.settings import Settings, shown, unrunnable, unsupported
from gg.checkpoint._models.vocabularies.files import CLEAN_UP, CLEAN_UP_BPE, TokenizerFiles
from gg.checkpoint._models.vocabularies.merges import Merges
from gg.checkpoint._models.vocabularies.tokens import Ends, Keys, Kind, Tokens

_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_BEFORE_WORD = r"[^\r\n\p{L}\p{N}]?"


def _by_letters(digits: str, marks: str = "") -> tuple[str, ...]:
    letter = rf"[\p{{L}}{marks}]" if marks else r"\p{L}"
    others = rf" ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*"
    return (f"{_CONTRACTION}|{_BEFORE_WORD}{letter}+|{digits}|{others}|{_SPACES}",)


def _by_case(digits: str, ending: str = "") -> tuple[str, ...]:
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    words = f"{_BEFORE_WORD}{upper}*{lower}+{ending}|{_BEFORE_WORD}{upper}+{lower}*{ending}"
    return (rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",)


_GPT2_SPLIT = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_EACH_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
# By llama.cpp's names: the patterns that split a text in turn, and whether a word that is a token
# skips the merges. A wrong name would give other tokens in silence, so nothing else passes.
PRE_TOKENIZERS = {
    "llama-bpe": (_by_letters(_THREE_DIGITS), True),
    "smaug-bpe": (_by_letters(_THREE_DIGITS), False),
    "qwen2": (_by_letters(_EACH_DIGIT), False),
    "qwen35": (_by_letters(_EACH_DIGIT, r"\p{M}"), False),
    "gpt-4o": (_by_case(_THREE_DIGITS, f"{_CONTRACTION}?"), False),
    "tekken": (_by_case(_EACH_DIGIT), True),
    "smollm": ((_EACH_DIGIT, _GPT2_SPLIT), False),
    "gpt-2": ((_GPT2_SPLIT,), False),
}
# These match every character, so keeping only their matches loses nothing.
_COMPLETE_PATTERNS = {patterns[-1] for patterns, _ in PRE_TOKENIZERS.values()}
_KNOWN = f"those that llama.cpp calls {', '.join(PRE_TOKENIZERS)}"
# The 256 characters that stand for bytes are the visible ones of Latin-1, and the 68 after them.
_NOT_A_BYTE = re.compile(r"[^!-~\xa1-\xac\xae-\u0143]")
# Those of the 256 whose bytes UTF-8 uses: all but C0, C1 and F5 to FF.
_BYTES = {chr(code) for code in range(0x144) if not _NOT_A_BYTE.match(chr(code))}
_BYTES -= set(map(chr, (0xC0, 0xC1, *range(0xF5, 0x100))))


class ByteLevelBPE(Kind):
    def __init__(self, files: TokenizerFiles, tokens: Tokens) -> None:
        super().__init__(files, tokens)
        self._merges = Merges(files)
        self._skips_merges = bool(files.model.get("ignore_merges"))
        self._name = name = _pre_tokenizer_name(files, self._skips_merges)
        if files.rebuilder and files.options.get("add_prefix_space"):
            raise unrunnable("tokenizer_config.json has add_prefix_space")
        if files.rebuilder and (name not in files.rebuilder.splits or self._skips_merges):
            files.warn_of_class("splits text otherwise than that file's pre_tokenizer")
        if name in ("gpt-4o", "tekken"):
            files.warnings.append(
                "llama.cpp knows the case of A to Z alone, so it may split a word with other "
                "capitals, such as CAFÉS, otherwise than the tokenizer"
            )
        if name == "gpt-4o" and files.options.get("fix_mistral_regex"):
            files.warnings.append("the result follows tokenizer.json, without fix_mistral_regex")
        if files.expect_steps("normalizer", "normalizers", "NFC"):
            files.warnings.append(
                "llama.cpp skips the tokenizer's NFC step: give it text that is in NFC"
            )
        files.expect_steps("decoder", "decoders", "ByteLevel")
        tokens.place_ordinary(files.model.part("vocab").values)

    def keys(self, ends: Ends) -> Keys:
        files, normal = self.files, [text for _, text in self.tokens.ordinary()]
        if foreign := list(filter(_NOT_A_BYTE.search, normal)):
            files.warnings.append(
                f"these tokens aren't spelled in byte-level BPE's characters, so no text gives "
                f"them: {some_of(foreign)}. If tokenizer.json was edited, download it again"
            )
        if files.model.get("unk_token") and not files.rebuilder and _BYTES - self.tokens.ids.keys():
            raise unrunnable(
                "the model's unk_token stands for the bytes that its vocab lacks",
                "To have those bytes dropped instead, set that unk_token to null",
            )
        if self._skips_merges != PRE_TOKENIZERS[self._name][1]:
            self._merges.expect_to_reach(normal, f"llama.cpp's pre_tokenizer {self._name}")
        return {
            "model": "gpt2",
            "pre": self._name,
            "merges": self._merges.listed(),
            "clean_spaces": bool(files.options.get(CLEAN_UP) and files.options.get(CLEAN_UP_BPE)),
        }


def _pre_tokenizer_name(files: TokenizerFiles, skips_merges: bool) -> str:
    steps = list(files.steps("pre_tokenizer", "pretokenizers"))
    types = [step.get("type") for step in steps]
    if types[-1:] != ["ByteLevel"]:
        described = some_of(list(map(str, types))) or "absent"
        raise unsupported(
            f"the pre_tokenizer is {described}", "BPEs with a ByteLevel step or with byte_fallback"
        )
    patterns = list(map(_pattern, steps[:-1]))
    if steps[-1].get("add_prefix_space"):
        raise unsupported("the pre_tokenizer has add_prefix_space", _KNOWN)
    if steps[-1].get("use_regex", True):
        patterns.append(_GPT2_SPLIT)
    names = [name for name, (own, _) in PRE_TOKENIZERS.items() if own == tuple(patterns)]
    if not names:
        raise unsupported(f"the pre_tokenizer splits by {some_of(patterns) or 'nothing'}", _KNOWN)
    return min(names, key=lambda name: PRE_TOKENIZERS[name][1] != skips_merges)


def _pattern(step: Settings) -> str:
    if step.get("type") == "Digits" and step.get("individual_digits"):
        return _EACH_DIGIT
    regex = step.part("pattern").get("Regex")
    if step.get("type") == "Split" and isinstance(regex, str):
        manner = step.get("behavior"), bool(step.get("invert"))
        if manner == ("Isolated", False) or (
            manner == ("Removed", True) and regex in _COMPLETE_PATTERNS
        ):
            return regex
    raise unsupported(f"the pre_tokenizer has the step {shown(step.values)}", _KNOWN)
