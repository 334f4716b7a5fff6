"""The tokens that start a text, end it and stop a generation, in GGUF's terms and back."""

from collections.abc import Mapping
from typing import Any

from gg.checkpoint._common.messages import FormatError, some_of
from gg.checkpoint._formats.gguf_values import is_integer
from gg.checkpoint._models.generation import Generation
from gg.checkpoint._models.settings import Settings, shown, unsupported
from gg.checkpoint._models.vocabularies.files import TokenizerFiles
from gg.checkpoint._models.vocabularies.tokens import Ends, Tokens, TokenType

_GGUF_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding", "mask": "mask"}
_MORE_STOPS = ("eot", "eom")
# llama.cpp stops at these whatever a file says. Its newer builds know more.
_STOPS_BY_NAME = (
    *("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>"),
    *("<end_of_turn>", "<EOT>", "<|return|>", "<|call|>", "<eos>", "<turn|>", "<|tool_response>"),
)
_KNOWN_ENDS = "those that add at most one token at each end"


def choose_ids(
    files: TokenizerFiles, tokens: Tokens, ends: Ends, config: Settings, generation: Generation
) -> tuple[dict[str, Any], list[str]]:
    """GGUF's keys, and the names of the tokens that a chat template won't find as they were."""
    named = {name: tokens.ids.get(token.text("content")) for name, token in files.named.items()}
    stops = _stops(generation, tokens, files.warnings)
    ids = {role: named.get(f"{role}_token") for role in _GGUF_ROLES}
    stops = [number for number in (ids["eos"], *stops) if number is not None]
    ids["eos"] = stops[0] if stops else None
    for role in ("bos", "pad"):
        number = config.get(f"{role}_token_id")
        if ids[role] is None and is_integer(number) and 0 <= number < len(tokens):
            ids[role] = number

    entries: dict[str, Any] = {}
    for role, added in zip(("bos", "eos"), ends[:2], strict=True):
        key = f"add_{role}_token"
        entries[key] = added is not None
        if files.options.get(key, entries[key]) != entries[key]:
            files.warnings.append(f"{key} follows tokenizer.json, not tokenizer_config.json")
        if added is not None:
            ids[role] = added
    if generation.is_used:
        if ids["eos"] is None:
            ids["eos"] = _harmless_stop(tokens, files.warnings)
        elif stops and ids["eos"] not in stops and tokens.texts[ids["eos"]] not in _STOPS_BY_NAME:
            raise FormatError(
                f"the post_processor ends each text with {shown(tokens.texts[ids['eos']])}, so "
                "llama.cpp would also stop there. If it may, add that token to eos_token_id"
            )
        others = [number for number in dict.fromkeys(stops) if number != ids["eos"]]
        entries |= _more_stops(others, tokens, files.warnings)
        if tokens.ids.get("<|end|>") in stops and {"<|return|>", "<|call|>"} <= tokens.ids.keys():
            files.warnings.append(
                "llama.cpp never stops at <|end|> in a vocabulary with <|return|> and <|call|>. "
                "Give it to the program that runs the file as a stop word"
            )
    else:
        entries |= _separator(ends, len(tokens))
    entries |= {f"{_GGUF_ROLES[role]}_token_id": n for role, n in ids.items() if n is not None}

    # llama.cpp gives a template two tokens. Without an id, either is whatever token 11 is.
    given = {"bos_token": ids["bos"], "eos_token": ids["eos"]}
    differing = [name for name in given | named if given.get(name, -1) != named.get(name, -1)]
    return entries, differing


def _stops(generation: Generation, tokens: Tokens, warnings: list[str]) -> list[int]:
    """An id that the model can't generate stops nothing, and a file may use -1 for none."""
    ids = [number for number in generation.stop_ids if 0 <= number < len(tokens)]
    # Any other string can lie within a token, or across several.
    whole = {
        text: number
        for text in generation.stop_strings
        if (number := tokens.ids.get(text)) is not None and tokens.types[number] != TokenType.NORMAL
    }
    if lost := [text for text in generation.stop_strings if text not in whole]:
        warnings.append(
            f"GGUF holds no stop_strings, so give these to the program that runs the file: "
            f"{some_of(lost)}"
        )
    return [*ids, *whole.values()]


def _more_stops(others: list[int], tokens: Tokens, warnings: list[str]) -> dict[str, int]:
    others = sorted(others, key=lambda number: tokens.texts[number] in _STOPS_BY_NAME)
    past = (tokens.texts[number] for number in others[len(_MORE_STOPS) :])
    if lost := [text for text in past if text not in _STOPS_BY_NAME]:
        warnings.append(
            f"GGUF holds three stop tokens, so llama.cpp won't stop at these of eos_token_id: "
            f"{some_of(lost)}. Give them to the program that runs the file as stop words"
        )
    return {f"{role}_token_id": number for role, number in zip(_MORE_STOPS, others, strict=False)}


def _harmless_stop(tokens: Tokens, warnings: list[str]) -> int:
    """With no id, llama.cpp would stop at token 11, which is the comma in most vocabularies."""
    candidates = [tokens.ids[text] for text in _STOPS_BY_NAME if text in tokens.ids]
    candidates += tokens.of_type(TokenType.UNUSED) or tokens.of_type(TokenType.CONTROL)
    problem = "no file names an eos_token or an eos_token_id"
    if not candidates:
        raise FormatError(f"{problem}, and llama.cpp needs one. Set it in generation_config.json")
    warnings.append(f"{problem}, so llama.cpp will stop at {shown(tokens.texts[candidates[0]])}")
    return candidates[0]


def _separator(ends: Ends, size: int) -> dict[str, Any]:
    """To rerank, llama.cpp ends the query as it ends any text, and may then add one more token."""
    more = ends.between[ends.between[:1] == [ends.after] :]
    if len(more) == 1 and is_integer(more[0]) and 0 <= more[0] < size:
        return {"add_sep_token": True, "seperator_token_id": more[0]}  # GGUF's spelling
    return {"add_sep_token": False}


def read_ends(files: TokenizerFiles, tokens: Tokens) -> Ends:
    before, after, between = list[Any](), list[Any](), list[Any]()
    for step in files.steps("post_processor", "processors"):
        kind = step.get("type")
        if kind == "TemplateProcessing":
            single, pair = _around_texts(step, "single"), _around_texts(step, "pair")
            if len(single) != 2:
                count = len(single) - 1
                raise unsupported(f"the post_processor puts the text {count} times", _KNOWN_ENDS)
            before, after = before + single[0], after + single[1]
            between += pair[1] if len(pair) == 3 else []
        elif kind in ("BertProcessing", "RobertaProcessing") and step.get("cls"):
            first, last = step.items("cls")[1:], step.items("sep")[1:]
            before, after = before + first, after + last
            between += last * (2 if kind == "RobertaProcessing" else 1)
        elif kind != "ByteLevel":  # which only trims offsets
            raise unsupported(f"the post_processor is {shown(kind)}", _KNOWN_ENDS)
    for side in (before, after):
        if len(side) > 1 or not all(is_integer(n) and 0 <= n < len(tokens) for n in side):
            raise unsupported(f"the post_processor adds the ids {shown(side)}", _KNOWN_ENDS)
    ends = Ends(next(iter(before), None), next(iter(after), None), between)
    if files.rebuilder and files.rebuilder.ends:
        named = (files.named.get(f"{role}_token") for role in files.rebuilder.ends)
        if ends[:2] != tuple(token and tokens.ids.get(token.text("content")) for token in named):
            files.warn_of_class("puts other tokens around a text than that file's post_processor")
    return ends


def _around_texts(step: Settings, template: str) -> list[list[Any]]:
    """The ids before the first text, and after each."""
    runs: list[list[Any]] = [[]]
    for item in step.parts(template):
        if item.get("SpecialToken") is None:
            runs.append([])
        else:
            name = item.part("SpecialToken").text("id")
            runs[-1] += step.part("special_tokens").part(name).items("ids")
    return runs


def stored_ids(metadata: Mapping[str, Any], size: int) -> dict[str, Any]:
    """The way back: transformers' ids from a GGUF's, with every stop token as eos_token_id."""

    def id_of(role: str) -> int | None:
        number = metadata.get(f"tokenizer.ggml.{role}_token_id")
        return int(number) if is_integer(number) and 0 <= number < size else None

    keys = Settings(metadata)
    table = zip(
        range(size),
        keys.items("tokenizer.ggml.tokens"),
        keys.items("tokenizer.ggml.token_type"),
        strict=False,
    )
    stops = [number for number in map(id_of, ("eos", *_MORE_STOPS)) if number is not None]
    named = {
        text: n for n, text, kind in table if kind != TokenType.NORMAL and text in _STOPS_BY_NAME
    }
    if {"<|return|>", "<|call|>"} <= named.keys():  # gpt-oss ends its thoughts with this one
        named.pop("<|end|>", None)
    stops += named.values()
    return {
        "bos_token_id": id_of("bos"),
        "eos_token_id": list(dict.fromkeys(stops)) or None,
        "pad_token_id": id_of("padding"),
    }
