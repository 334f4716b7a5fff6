"""JSON from files that we don't trust."""

import json
from typing import Any

import numpy as np

from gg.checkpoint._common import limits
from gg.checkpoint._common.messages import FormatError, check_limit, quoted

_NOT_PUNCTUATION = bytes(set(range(256)) - set(b'"[]{},:'))
_DEPTH_STEPS = bytes.maketrans(b"[{]}:", b"\x01\x01\xff\xff\x00")
_CHUNK_BYTES = 2**20


def parse(data: bytes, what: str, *, unique_keys: bool = True) -> Any:
    """Parse JSON, with or without a byte-order mark. Errors call it `what`."""
    try:
        encoding = json.detect_encoding(data)
        utf8 = data if encoding.startswith("utf-8") else data.decode(encoding).encode()
        _check_limits(utf8, what)
        text = utf8.decode("utf-8-sig")
        return json.loads(text, object_pairs_hook=_unique_dict if unique_keys else None)
    except ValueError as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None


def parse_object(data: bytes, what: str, *, unique_keys: bool = True) -> dict[str, Any]:
    value = parse(data, what, unique_keys=unique_keys)
    if not isinstance(value, dict):
        raise FormatError(f"{what} is not a JSON object")
    return value


def format_object(value: dict[str, Any]) -> bytes:
    """Lay out JSON as transformers does."""
    return (json.dumps(value, indent=2) + "\n").encode()


def _unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        firsts = [*result, None]  # in step with the pairs, up to the first repeat
        repeat = next(key for (key, _), first in zip(pairs, firsts, strict=False) if key != first)
        raise FormatError(f"the key {quoted(repeat)} appears twice")
    return result


def _check_limits(utf8: bytes, what: str) -> None:
    """Count values, keys and nesting from the punctuation alone, before any object is built."""
    marks = _punctuation(utf8)
    values = sum(map(marks.count, (b",", b"[", b"{")))
    check_limit(f"values in {what}", values, limits.MAX_HEADER_VALUES)
    keys = marks.count(b":")
    check_limit(f"keys in {what}", keys, limits.MAX_JSON_KEYS)

    # Any further marks follow a bracket that closes nothing, where the parser stops.
    marks = marks[: 2 * values + keys].replace(b",", b"")
    steps = np.frombuffer(marks.translate(_DEPTH_STEPS), np.int8)
    depths = steps.cumsum(dtype=np.int32)
    check_limit(f"levels of nesting in {what}", int(depths.max(initial=0)), limits.MAX_NESTING)
    if keys > limits.MAX_OBJECT_KEYS:
        # Sorted by depth, each object's brace is followed by its own colons.
        kept = np.isin(np.frombuffer(marks, np.uint8), tuple(b"{:"))
        opens = steps[kept][depths[kept].astype(np.int8).argsort(kind="stable")]
        most = int(np.diff(np.flatnonzero(opens), append=len(opens)).max(initial=0)) - 1
        check_limit(f"keys in one object of {what}", most, limits.MAX_OBJECT_KEYS)


def _punctuation(utf8: bytes) -> bytes:
    """The brackets, commas and colons that lie outside strings."""
    unescaped = utf8.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside, in_string = [], np.False_
    for start in range(0, len(unescaped), _CHUNK_BYTES):
        chunk = unescaped[start : start + _CHUNK_BYTES].translate(None, _NOT_PUNCTUATION)
        marks = np.frombuffer(chunk, np.uint8)
        quotes = marks == ord('"')
        outside.append(marks[~(np.logical_xor.accumulate(quotes) ^ in_string | quotes)].tobytes())
        in_string ^= np.logical_xor.reduce(quotes)
    return b"".join(outside)
