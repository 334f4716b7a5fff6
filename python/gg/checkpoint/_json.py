"""JSON from files that we don't trust."""

import json
from array import array
from itertools import accumulate
from typing import Any

from gg.checkpoint import _limits
from gg.checkpoint._messages import FormatError, check_limit, quoted

_NOT_PUNCTUATION = bytes(set(range(256)) - set(b'"[]{},'))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def parse_object(data: bytes, what: str, *, unique_keys: bool = True) -> dict[str, Any]:
    """Parse a JSON object, with or without a byte-order mark. Errors call it `what`."""
    try:
        text = data.decode(json.detect_encoding(data))
        _check_limits(text.encode(), what)
        value = json.loads(text, object_pairs_hook=_unique_dict if unique_keys else None)
    except ValueError as error:
        raise FormatError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise FormatError(f"{what} is not a JSON object")
    return value


def format_object(value: dict[str, Any]) -> bytes:
    """Lay out JSON as transformers does."""
    return (json.dumps(value, indent=2) + "\n").encode()


def _unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise FormatError(f"the key {quoted(key)} appears twice")
        result[key] = value
    return result


def _check_limits(utf8: bytes, what: str) -> None:
    """Count values and nesting from the punctuation alone, before any object is built."""
    unescaped = utf8.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(None, _NOT_PUNCTUATION)
    # A value has at most two strings, its key and itself. This bounds the split below.
    check_limit(f"values in {what}", marks.count(b'"') // 4, _limits.MAX_HEADER_VALUES)
    outside_strings = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    values = sum(map(outside_strings.count, (b",", b"[", b"{")))
    check_limit(f"values in {what}", values, _limits.MAX_HEADER_VALUES)
    steps = array("b", outside_strings.translate(_DEPTH_STEPS, b","))
    depth = max(accumulate(steps), default=0)
    check_limit(f"levels of nesting in {what}", depth, _limits.MAX_NESTING)
