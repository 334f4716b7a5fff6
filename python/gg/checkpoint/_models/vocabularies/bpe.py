"""Byte-level BPE, as in GPT-2, Llama 3 and Qwen."""

import re
from typing import Any

from gg.checkpoint._common.messages import FormatError, some_of
from gg.checkpoint._formats.gguf_values import TypedList, ValueType
from gg.checkpoint._models.settings import Fixed, Settings, shown, unrunnable, unsupported
from gg.checkpoint._models.vocabularies.files import CLEAN_UP, CLEAN_UP_BPE, TokenizerFiles
from gg.checkpoint._models.vocabularies.tokens import Kind, Tokens, TokenType


def _llama3_split(digits: str) -> tuple[str, ...]:
    return (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    )


_GPT2_SPLIT = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_EACH_DIGIT = r"\p{N}"
# llama.cpp's name for the patterns that split a text in turn, and for whether a word that is a
# token skips the merges. A wrong name would give other tokens in silence, so nothing else passes.
_PRE_TOKENIZERS = {
    (_llama3_split(r"\p{N}{1,3}"), True): "llama-bpe",
    (_llama3_split(r"\p{N}{1,3}"), False): "smaug-bpe",
    (_llama3_split(_EACH_DIGIT), False): "qwen2",
    ((_EACH_DIGIT, _GPT2_SPLIT), False): "smollm",
    ((_GPT2_SPLIT,), False): "gpt-2",
}
# The 256 characters that stand for bytes are the visible ones of Latin-1, and the 68 after them.
_NOT_A_BYTE = re.compile(r"[^!-~\xa1-\xac\xae-\u0143]")
# Those of the 256 whose bytes UTF-8 uses: all but C0, C1 and F5 to FF.
_BYTES = {chr(code) for code in range(0x144) if not _NOT_A_BYTE.match(chr(code))}
_BYTES -= set(map(chr, (0xC0, 0xC1, *range(0xF5, 0x100))))
_FIXED: Fixed = {"continuing_subword_prefix": ("",), "end_of_word_suffix": ("",), "dropout": (0,)}
_KEYS = {"type", "vocab", "merges", "ignore_merges", "byte_fallback", "unk_token", "fuse_unk"}


def _matches(files: TokenizerFiles) -> bool:
    model = files.model
    return model.get("type", "BPE") == "BPE" and not model.get("byte_fallback")


def _read(files: TokenizerFiles, tokens: Tokens) -> dict[str, Any]:
    model, options = files.model, files.options
    model.expect(_FIXED)
    if not model.get("vocab") or model.get("merges") is None:
        raise FormatError("its model lacks the vocab or the merges. Download it again")
    files.folder.warn_of_unknown(
        files.path, [f"model.{key}" for key in model.others(_FIXED, _KEYS)]
    )
    pre = _pre_tokenizer_name(files)
    if files.rebuilder and options.get("add_prefix_space"):
        raise unrunnable("tokenizer_config.json has add_prefix_space")
    if files.rebuilder and pre not in files.rebuilder.splits:
        files.warn_of_class("splits text otherwise than that file's pre_tokenizer")
    _check_normalizer(files)
    for step in files.steps("decoder", "decoders"):
        if step.get("type") != "ByteLevel":
            raise unrunnable(f"the decoder has the step {shown(step.get('type'))}")
    tokens.place_ordinary(model.part("vocab").values)
    return {
        "model": "gpt2",
        "pre": pre,
        "merges": TypedList(ValueType.STRING, _merges(model)),
        "clean_spaces": bool(options.get(CLEAN_UP) and options.get(CLEAN_UP_BPE)),
    }


def _pre_tokenizer_name(files: TokenizerFiles) -> str:
    steps = list(files.steps("pre_tokenizer", "pretokenizers"))
    types = [step.get("type") for step in steps]
    if types[-1:] != ["ByteLevel"]:
        described = some_of(list(map(str, types))) or "absent"
        raise unsupported(f"the pre_tokenizer is {described}", f"{BYTE_LEVEL_BPE.name} tokenizers")
    known = f"those that llama.cpp calls {', '.join(_PRE_TOKENIZERS.values())}"
    patterns = []
    for step in steps[:-1]:
        regex = step.part("pattern").get("Regex")
        isolates = step.get("behavior") == "Isolated" and not step.get("invert")
        if step.get("type") == "Digits" and step.get("individual_digits"):
            patterns.append(_EACH_DIGIT)
        elif step.get("type") == "Split" and isolates and isinstance(regex, str):
            patterns.append(regex)
        else:
            raise unsupported(f"the pre_tokenizer has the step {shown(step.values)}", known)
    if steps[-1].get("add_prefix_space"):
        raise unsupported("the pre_tokenizer has add_prefix_space", known)
    if steps[-1].get("use_regex", True):
        patterns.append(_GPT2_SPLIT)
    skips_merges = bool(files.model.get("ignore_merges"))
    name = _PRE_TOKENIZERS.get((tuple(patterns), skips_merges))
    if name is None:
        detail = f"{some_of(patterns) or 'nothing'}{' with ignore_merges' * skips_merges}"
        raise unsupported(f"the pre_tokenizer splits by {detail}", known)
    return name


def _check_normalizer(files: TokenizerFiles) -> None:
    types = [step.get("type") for step in files.steps("normalizer", "normalizers")]
    for kind in types:
        if kind != "NFC":
            raise unsupported(
                f"the tokenizer has the normalizer {shown(kind)}", "those with NFC or none"
            )
    if types:
        files.warnings.append(
            "llama.cpp skips the tokenizer's NFC step: give it text that is in NFC"
        )


def _merges(model: Settings) -> list[str]:
    """Of two equal merges, tokenizers ranks by the last and llama.cpp by the first."""
    return list(dict.fromkeys(map(_merge, reversed(model.items("merges")))))[::-1]


def _merge(merge: object) -> str:
    if type(merge) is list and len(merge) == 2 and type(merge[0]) is type(merge[1]) is str:
        merge = " ".join(merge)
    if not isinstance(merge, str) or merge.count(" ") != 1:
        raise FormatError(f"merges holds {shown(merge)}, which is not a pair of byte-level tokens")
    return merge


def _check(files: TokenizerFiles, tokens: Tokens) -> None:
    normal = (tokens.texts[number] for number in tokens.of_type(TokenType.NORMAL))
    if foreign := list(filter(_NOT_A_BYTE.search, normal)):
        files.warnings.append(
            f"these tokens aren't spelled in byte-level BPE's characters, so no text gives them: "
            f"{some_of(foreign)}. If tokenizer.json was edited, download it again"
        )
    if files.model.get("unk_token") and not files.rebuilder and _BYTES - tokens.ids.keys():
        raise unrunnable(
            "the model's unk_token stands for the bytes that its vocab lacks",
            "To have those bytes dropped instead, set that unk_token to null",
        )


BYTE_LEVEL_BPE = Kind("byte-level BPE", _matches, _read, _check)
