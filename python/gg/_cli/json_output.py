"""JSON that any parser reads."""

import json
import math
import sys
from collections.abc import Iterator

_TEXT_PIECE = 2**16


def print_json(value: object) -> None:
    sys.stdout.writelines(_pieces(value, "\n"))
    print()


def _pieces(value: object, margin: str) -> Iterator[str]:
    """A list of plain values has one line, since indenting deep ones would multiply their size."""
    inner = margin + "  "
    if isinstance(value, dict) and value:
        for number, (key, item) in enumerate(value.items()):
            yield ("," if number else "{") + inner
            yield from _pieces(key, inner)
            yield ": "
            yield from _pieces(item, inner)
        yield margin + "}"
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for number, item in enumerate(value):
            yield ("," if number else "[") + inner
            yield from _pieces(item, inner)
        yield margin + "]"
    elif isinstance(value, str) and len(value) > _TEXT_PIECE:  # escapes may make it six times that
        yield '"'
        for start in range(0, len(value), _TEXT_PIECE):
            yield json.dumps(value[start : start + _TEXT_PIECE])[1:-1]
        yield '"'
    else:
        try:
            yield json.dumps(value, allow_nan=False)
        except ValueError:
            yield json.dumps(_without_non_finite(value))


def _without_non_finite(value: object) -> object:
    """JSON has no such numbers, so they become the strings "inf", "-inf" and "nan"."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(float(value))
    if isinstance(value, list):
        return [_without_non_finite(item) for item in value]
    return value
