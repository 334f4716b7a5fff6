"""Values from a model's JSON files, each checked as it is taken."""

import json
import re
from collections.abc import Container, Iterator, Mapping
from typing import Any

from gg.checkpoint._common.messages import FormatError, quoted
from gg.checkpoint._formats.gguf_values import is_integer

_LARGEST_FLOAT32 = 3.4e38
# For each setting, the values that llama.cpp computes. Null or no value always passes.
Fixed = Mapping[str, tuple[object, ...]]


def unsupported(what: str, instead: str) -> FormatError:
    """For a model that llama.cpp may run, but that gg doesn't write."""
    return FormatError(
        f"{what}, and gg converts only {instead} to GGUF. For others, run llama.cpp's "
        "convert_hf_to_gguf.py; gg can then quantise its file"
    )


def unrunnable(what: str, way_out: str = "Run the folder in transformers instead") -> FormatError:
    """For a setting that no file can make llama.cpp follow, whoever converts it."""
    return FormatError(f"{what}, which llama.cpp would ignore, and give other results. {way_out}")


def shown(value: object) -> str:
    """Only text is in quotes, so that "32" differs from 32."""
    if value is None or isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**64):
        return json.dumps(value)
    return quoted(str(value))


def _name(key: str) -> str:
    """Most keys are ours, but a token or a template's name comes from the file."""
    return key if re.fullmatch(r"[\w.]{1,80}", key, re.ASCII) else quoted(key)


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
            raise FormatError(f"{_name(key)} is missing")
        return value

    def count(self, key: str, default: int | None = None, *, least: int = 1) -> int:
        value = self._needed(key, default)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not is_integer(value) or not least <= value < 2**31:
            raise FormatError(
                f"{_name(key)} is {shown(value)}; expected a whole number from {least} up"
            )
        return value

    def size(self, key: str, default: int | None = 0) -> int:
        """A count that may be zero."""
        return self.count(key, default, least=0)

    def number(self, key: str, default: float | None = None) -> float:
        value = self._needed(key, default)
        if not (is_integer(value) or isinstance(value, float)) or not 0 < value < _LARGEST_FLOAT32:
            raise FormatError(f"{key} is {shown(value)}; expected a positive number")
        return float(value)

    def text(self, key: str) -> str:
        value = self._needed(key, None)
        if not isinstance(value, str):
            raise FormatError(f"{_name(key)} is {shown(value)}; expected a string")
        return value

    def flag(self, key: str, default: bool | None = False) -> bool:
        value = self._needed(key, default)
        if not isinstance(value, bool):
            raise FormatError(f"{key} is {shown(value)}; expected true or false")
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

    def departures(self, fixed: Fixed) -> Iterator[str]:
        """Each setting that has none of its fixed values, as "KEY is VALUE"."""
        for key, allowed in fixed.items():
            if self.get(key) is not None and self.get(key) not in allowed:
                yield f"{key} is {shown(self.get(key))}"

    def expect(self, fixed: Fixed) -> None:
        if departure := next(self.departures(fixed), None):
            raise unrunnable(departure)

    def others(self, *known: Container[str]) -> list[str]:
        """The keys with a value that are in none of `known`."""
        given = (key for key, value in self.values.items() if value is not None)
        return [key for key in given if not any(key in keys for keys in known)]
