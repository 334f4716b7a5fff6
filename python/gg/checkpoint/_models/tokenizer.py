"""A byte-level BPE tokenizer, from its Hugging Face files to GGUF's metadata."""

import re
from collections.abc import Iterator, Mapping
from enum import IntEnum
from itertools import pairwise
from typing import Any

from gg.checkpoint._common.messages import FormatError, quoted, some_of
from gg.checkpoint._formats.gguf_values import TypedList, ValueType, is_integer
from gg.checkpoint._models.settings import Settings, shown, unsupported

BYTE_LEVEL_BPE = "byte-level BPE tokenizers"


class _Kind(IntEnum):
    NORMAL = 1
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5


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
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}


def tokenizer_metadata(
    tokenizer: Settings, options: Settings, config: Settings, size: int, warnings: list[str]
) -> dict[str, Any]:
    """From tokenizer.json, tokenizer_config.json and config.json, for `size` embeddings."""
    model = tokenizer.part("model")
    _check_model(model)
    pre = _pre_tokenizer_name(tokenizer, bool(model.get("ignore_merges")))
    _check_normalizer(tokenizer, warnings)
    tokens, kinds = _vocabulary(model, _added_tokens(tokenizer, options), size, warnings)
    entries = {
        "model": "gpt2",
        "pre": pre,
        "tokens": TypedList(ValueType.STRING, tokens),
        "token_type": TypedList(ValueType.INT32, kinds),
        "merges": TypedList(ValueType.STRING, map(_merge, model.items("merges"))),
        **_special_tokens(tokenizer, options, config, tokens, warnings),
    }
    return {f"tokenizer.ggml.{key}": value for key, value in entries.items()}


def _check_model(model: Settings) -> None:
    if model.get("type", "BPE") != "BPE" or model.get("merges") is None:
        raise unsupported(f"the tokenizer is {shown(model.get('type'))}", BYTE_LEVEL_BPE)
    if model.get("byte_fallback"):
        raise unsupported("the tokenizer is SentencePiece's BPE", BYTE_LEVEL_BPE)
    for option in ("continuing_subword_prefix", "end_of_word_suffix", "dropout"):
        if model.get(option):
            raise unsupported(f"the tokenizer has a {option}", f"plain {BYTE_LEVEL_BPE}")


def _steps(parent: Settings, key: str, children: str) -> Iterator[Settings]:
    """A stage of the tokenizer, with its sequences flattened."""
    pending = [parent.part(key)] if parent.get(key) else []
    while pending:
        step = pending.pop()
        if step.get("type") == "Sequence":
            pending += reversed(step.parts(children))
        else:
            yield step


def _pre_tokenizer_name(tokenizer: Settings, skips_merges: bool) -> str:
    steps = list(_steps(tokenizer, "pre_tokenizer", "pretokenizers"))
    types = [step.get("type") for step in steps]
    if types[-1:] != ["ByteLevel"]:
        described = some_of(list(map(str, types))) or "absent"
        raise unsupported(f"the pre-tokenizer is {described}", BYTE_LEVEL_BPE)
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
            raise unsupported(f"the pre-tokenizer has the step {shown(step.values)}", known)
    if steps[-1].get("add_prefix_space"):
        raise unsupported("the pre-tokenizer has add_prefix_space", known)
    if steps[-1].get("use_regex", True):
        patterns.append(_GPT2_SPLIT)
    name = _PRE_TOKENIZERS.get((tuple(patterns), skips_merges))
    if name is None:
        detail = f"{some_of(patterns) or 'nothing'}{' with ignore_merges' * skips_merges}"
        raise unsupported(f"the pre-tokenizer splits by {detail}", known)
    return name


def _check_normalizer(tokenizer: Settings, warnings: list[str]) -> None:
    types = [step.get("type") for step in _steps(tokenizer, "normalizer", "normalizers")]
    for kind in types:
        if kind != "NFC":
            raise unsupported(f"the tokenizer has the normalizer {shown(kind)}", "those without")
    if types:
        warnings.append("llama.cpp skips the tokenizer's NFC step: give it text that is in NFC")


def _added_tokens(tokenizer: Settings, options: Settings) -> dict[int, Settings]:
    added = {token.count("id", least=0): token for token in tokenizer.parts("added_tokens")}
    # transformers adds these too, and some tokenizer.json files lack them.
    for number, token in options.part("added_tokens_decoder").values.items():
        if not re.fullmatch("[0-9]{1,9}", number):
            raise FormatError(f"added_tokens_decoder has the id {quoted(number)}")
        added.setdefault(int(number), Settings(token, "an added token"))
    return added


def _vocabulary(
    model: Settings, added: Mapping[int, Settings], size: int, warnings: list[str]
) -> tuple[list[str], list[int]]:
    tokens, kinds = [""] * size, [int(_Kind.UNUSED)] * size

    def place(number: object, token: str, kind: _Kind) -> None:
        if not is_integer(number):
            raise FormatError(f"the id of {quoted(token)} is {shown(number)}, not an integer")
        if not 0 <= number < size:
            raise FormatError(
                f"the token {quoted(token)} has the id {number}, but the model has "
                f"{size:,} embeddings. Use the model's own tokenizer, or resize its embeddings"
            )
        if kinds[number] != _Kind.UNUSED and tokens[number] != token:
            raise FormatError(f"{quoted(tokens[number])} and {quoted(token)} share the id {number}")
        tokens[number], kinds[number] = token, int(kind)

    for token, number in model.part("vocab").values.items():
        place(number, token, _Kind.NORMAL)
    for number, entry in added.items():
        text = entry.text("content")
        is_control = entry.get("special") or re.fullmatch(r"<[|\uff5c].*[|\uff5c]>", text)
        place(number, text, _Kind.CONTROL if is_control else _Kind.USER_DEFINED)
    unused = [number for number, kind in enumerate(kinds) if kind == _Kind.UNUSED]
    for number in unused:
        tokens[number] = f"[PAD{number}]"
    if len(set(tokens)) < size:
        twice = next(a for a, b in pairwise(sorted(tokens)) if a == b)
        raise FormatError(f"the token {quoted(twice)} has two ids, which llama.cpp can't load")

    if unused:
        warnings.append(f"the vocabulary is padded with {len(unused):,} unused tokens")
    normal = (token for token, kind in zip(tokens, kinds, strict=True) if kind == _Kind.NORMAL)
    if foreign := list(filter(_NOT_A_BYTE.search, normal)):
        warnings.append(
            f"these tokens aren't spelled in byte-level BPE's characters, so no text gives them: "
            f"{some_of(foreign)}. If tokenizer.json was edited, download it again"
        )
    flags = ("lstrip", "rstrip", "single_word")
    if picky := [token.text("content") for token in added.values() if any(map(token.get, flags))]:
        warnings.append(f"llama.cpp ignores {', '.join(flags)} on the tokens {some_of(picky)}")
    return tokens, kinds


def _merge(merge: object) -> str:
    if isinstance(merge, list) and all(isinstance(part, str) for part in merge):
        merge = " ".join(merge)
    if not isinstance(merge, str) or merge.count(" ") != 1:
        raise FormatError(f"the merge {shown(merge)} is not a pair of byte-level tokens")
    return merge


def _special_tokens(
    tokenizer: Settings, options: Settings, config: Settings, tokens: list[str], warnings: list[str]
) -> dict[str, Any]:
    ids = {role: _id_of(role, options, config, tokens, warnings) for role in _ROLES}
    entries: dict[str, Any] = {}
    for role, added in zip(("bos", "eos"), _added_around_text(tokenizer, tokens), strict=True):
        entries[f"add_{role}_token"] = added is not None
        if options.get(f"add_{role}_token", added is not None) != (added is not None):
            warnings.append(f"add_{role}_token follows tokenizer.json, not tokenizer_config.json")
        if added is not None:
            if role == "eos" and ids[role] not in (None, added):
                entries["eot_token_id"] = ids[role]  # so that it still ends a reply
            ids[role] = added
    if ids["eos"] is None:
        warnings.append("no file names an end-of-text token, so llama.cpp will guess one")
    return entries | {f"{_ROLES[role]}_token_id": n for role, n in ids.items() if n is not None}


def _id_of(
    role: str, options: Settings, config: Settings, tokens: list[str], warnings: list[str]
) -> int | None:
    token = options.get(f"{role}_token")
    if isinstance(token, dict):
        token = token.get("content")
    if token in tokens:
        return tokens.index(token)
    if token:
        warnings.append(f"{role}_token is ignored, since {shown(token)} is not in the vocabulary")
    number = config.get(f"{role}_token_id")
    if isinstance(number, list) and number:
        number = number[0]
    return number if is_integer(number) and 0 <= number < len(tokens) else None


def _added_around_text(tokenizer: Settings, tokens: list[str]) -> list[int | None]:
    """The ids that the tokenizer puts before and after every text."""
    sides: tuple[list[Any], list[Any]] = ([], [])
    known = "those that add at most one token at each end"
    for step in _steps(tokenizer, "post_processor", "processors"):
        if step.get("type") == "ByteLevel":  # it only trims offsets
            continue
        if step.get("type") != "TemplateProcessing":
            raise unsupported(f"the post-processor is {shown(step.get('type'))}", known)
        is_after = False
        for item in step.parts("single"):
            if item.get("SpecialToken") is None:
                is_after = True
            else:
                name = item.part("SpecialToken").text("id")
                sides[is_after].extend(step.part("special_tokens").part(name).items("ids"))
    for side in sides:
        if len(side) > 1 or not all(is_integer(n) and 0 <= n < len(tokens) for n in side):
            raise unsupported(f"the post-processor adds the ids {shown(side)}", known)
    return [side[0] if side else None for side in sides]
