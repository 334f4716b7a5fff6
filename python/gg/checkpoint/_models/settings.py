"""Values from a model's JSON files, each checked as it is taken."""

import json
from collections.abc import Mapping
from typing import Any

from gg.checkpoint._common.messages import FormatError, quoted
from gg.checkpoint._formats.gguf_values import is_integer

_LARGEST_FLOAT32 = 3.4e38


def unsupported(what: str, instead: str) -> FormatError:
    return FormatError(
        f"{what}, and gg converts only {instead} to GGUF. For others, run llama.cpp's "
        "convert_hf_to_gguf.py; gg can then quantise its file"
    )


def shown(value: object) -> str:
    """Only text is in quotes, so that "32" differs from 32."""
    if value is None or isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**64):
        return json.dumps(value)
    return quoted(str(value))


class Settings:
    """A JSON object in which null counts as absent."""

    def __init__(self, values: object, what: str = "it") -> None:
        if not isinstance(values, Mapping):
            raise FormatError(f"{what} is not a JSON object")
        self.values: Mapping[str, Any] = values

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def _needed(self, key: str, default: object) -> Any:
        value = self.get(key, default)
        if value is None:
            raise FormatError(f"{key} is missing")
        return value

    def count(self, key: str, default: int | None = None, *, least: int = 1) -> int:
        value = self._needed(key, default)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not is_integer(value) or not least <= value < 2**31:
            raise FormatError(f"{key} is {shown(value)}; expected a whole number from {least} up")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self._needed(key, default)
        if not (is_integer(value) or isinstance(value, float)) or not 0 < value < _LARGEST_FLOAT32:
            raise FormatError(f"{key} is {shown(value)}; expected a positive number")
        return float(value)

    def text(self, key: str) -> str:
        value = self._needed(key, None)
        if not isinstance(value, str):
            raise FormatError(f"{key} is {shown(value)}; expected a string")
        return value

    def part(self, key: str) -> "Settings":
        return Settings(self.get(key, {}), quoted(key))

    def items(self, key: str) -> list[Any]:
        value = self.get(key, [])
        if not isinstance(value, list):
            raise FormatError(f"{key} is not a list")
        return value

    def parts(self, key: str) -> list["Settings"]:
        return [Settings(item, f"an entry of {key}") for item in self.items(key)]
