"""A user's changes to the metadata of a GGUF."""

import difflib
import json
from collections.abc import Mapping
from typing import Any

from gg.checkpoint._common.messages import FormatError, quoted
from gg.checkpoint._convert.request import Spelled
from gg.checkpoint._formats import gguf_keys
from gg.checkpoint._formats.gguf_values import Float64, TypedInt, TypedList, ValueType, is_integer
from gg.checkpoint._models.card import TELLING_NAMES
from gg.checkpoint._models.mixes import Shapes, layer_of

_TOKENS = "tokenizer.ggml.tokens"


def edited(
    metadata: Mapping[str, Any], edits: Mapping[str, Any], shapes: Shapes, warnings: list[str]
) -> dict[str, Any]:
    """An edit of None deletes its key. One that llama.cpp couldn't load is a FormatError."""
    result = dict(metadata)
    architecture = edits.get(gguf_keys.ARCHITECTURE, metadata.get(gguf_keys.ARCHITECTURE))
    for key, value in edits.items():
        old, needed = metadata.get(key), gguf_keys.needed_type(key, architecture)
        if isinstance(value, Spelled):
            value = _read(key, value, old, needed)
        if value is None:
            if result.pop(key, None) is None:
                warnings.append(f"there is no key {quoted(key)} to delete{_likely(key, metadata)}")
        elif needed is None and old is None:
            result[key] = value
            if likely := _likely(key, metadata):
                warnings.append(f"the key {quoted(key)} is new, and unknown to gg{likely}")
        elif needed is None:
            result[key] = _typed_like(key, value, old)
        else:
            _check_form(key, value, old)
            result[key] = gguf_keys.typed_value(key, value, architecture)
    _check_name(metadata, result, warnings)
    if broken := [
        claim for claim in _claims(metadata, shapes) if claim not in _claims(result, shapes)
    ]:
        raise FormatError(f"llama.cpp can't use the file after these edits: it needs {broken[0]}")
    tokens = result.get(_TOKENS)
    for key in (key for key in edits if key.endswith("_token_id") and key in result):
        if isinstance(tokens, list) and is_integer(result[key]) and result[key] >= len(tokens):
            raise FormatError(f"{quoted(key)} can't be {result[key]}, among {len(tokens):,} tokens")
    return result


def _claims(metadata: Mapping[str, Any], shapes: Shapes) -> list[str]:
    """What the metadata says that the tensors bear out. An edit may mend these, not break them."""
    architecture, tokens = metadata.get(gguf_keys.ARCHITECTURE), metadata.get(_TOKENS)
    rows, columns = (0, 0, *shapes.get("token_embd.weight", ()))[-2:]
    sizes = {"block_count": 1 + max(map(layer_of, shapes), default=-1), "embedding_length": columns}
    claims = [
        f"the architecture's {key} to be {size}"
        for key, size in sizes.items()
        if is_integer(value := metadata.get(f"{architecture}.{key}")) and value == size
    ]
    return claims + [f"{rows:,} tokens"] * (isinstance(tokens, list) and len(tokens) == rows)


def _check_name(old: Mapping[str, Any], new: Mapping[str, Any], warnings: list[str]) -> None:
    """llama.cpp takes some words in a model's name for a kind of tokenizer."""
    before, after = (TELLING_NAMES.search(str(each.get("general.name"))) for each in (old, new))
    architecture = str(new.get(gguf_keys.ARCHITECTURE))
    if after and not before and not TELLING_NAMES.search(architecture):
        raise FormatError(
            f"general.name can't be {quoted(after.string)}: llama.cpp would take the model for a "
            "Phi-3 or a ModernBERT, and split text otherwise or fail to load it. Choose another"
        )
    if before and not after:
        warnings.append(
            f"llama.cpp splits text in a special way for the old name, {quoted(before.string)}, "
            "and won't for the new one"
        )


def _read(key: str, text: str, old: object, needed: ValueType | None) -> Any:
    """JSON, or text if it isn't JSON or the key holds text."""
    is_text = isinstance(old, str) or (needed == ValueType.STRING and not isinstance(old, list))
    if is_text and text != "null":
        return str(text)
    try:
        value = json.loads({"True": "true", "False": "false"}.get(text, text))
    except (ValueError, RecursionError):
        return str(text)
    kinds = set(map(type, value)) if isinstance(value, list) else {type(value)}
    if value is not None and not any(kinds <= each for each in ({str}, {bool}, {int, float})):
        raise FormatError(
            f"metadata {quoted(key)} can't be {quoted(text)}: GGUF holds numbers, booleans, text "
            "and flat lists of one of these. To set it as text, give it as a JSON string"
        )
    return value


def _typed_like(key: str, value: Any, old: Any) -> Any:
    """A program that reads a key expects the type that it had. NumPy's types say otherwise."""
    if isinstance(old, (int, float)) and isinstance(value, str):
        raise FormatError(f"metadata {quoted(key)} is {old}, so it can't be {quoted(value)}")
    if isinstance(old, (float, Float64)) and type(value) in (int, float) and abs(value) < 2**1000:
        return type(old)(value)
    if (
        isinstance(old, (TypedInt, bool))
        and type(value) is int
        and (value in (0, 1) or type(old) is not bool)
    ):
        return type(old)(value)
    if type(old) is int and type(value) is float and value.is_integer():
        return int(value)
    if isinstance(old, TypedList) and type(value) is list:
        kinds = set(map(type, old[:1]))
        if set(map(type, value)) <= kinds | ({int} if float in kinds else set()):
            return TypedList(old.element_type, value)
    return value


def _check_form(key: str, value: object, old: object) -> None:
    """Only counts, which may differ from layer to layer, can be either a list or a number."""
    is_list = isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0
    is_of_layers = key.endswith(("head_count", "head_count_kv", "feed_forward_length", "_pattern"))
    if old is not None and is_list != isinstance(old, list) and not is_of_layers:
        form = "a list" if isinstance(old, list) else "one value"
        raise FormatError(f"metadata {quoted(key)} must be {form}, as llama.cpp reads it")


def _likely(key: str, metadata: Mapping[str, Any]) -> str:
    """The key that a slip of the hand, or another architecture's prefix, was meant for."""
    ending = "." + key.partition(".")[2]
    architecture = metadata.get(gguf_keys.ARCHITECTURE)
    candidates = [
        name for name in (f"{architecture}{ending}", f"{architecture}.{key}") if name in metadata
    ]
    candidates += difflib.get_close_matches(key, list(metadata), 1, 0.9)
    return f". Did you mean {quoted(candidates[0])}?" if candidates else ""
