"""The files of a Hugging Face folder that go into a GGUF's metadata."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gg.checkpoint._common import limits
from gg.checkpoint._common.messages import (
    FormatError,
    bad_file,
    blame,
    check_limit,
    printable,
    some_of,
)
from gg.checkpoint._formats import detect
from gg.checkpoint._models.settings import Settings
from gg.checkpoint._read.files import read_json_value
from gg.checkpoint._read.folders import CONFIG, named


class ModelFolder:
    """Finds its files in any letter case, and notes those that were read.

    `replaced` maps lower-case names to the paths that stand in for them, or to None for no file.
    """

    def __init__(
        self, path: Path, warnings: list[str], replaced: Mapping[str, Path | None] | None = None
    ) -> None:
        self.path, self.warnings = path, warnings
        self.read: list[Path] = []
        self._names, self._replaced = sorted(os.listdir(path)), replaced or {}
        config_path = self.find(CONFIG)
        if config_path is None:
            advice = "For the tensors alone, name their file"
            raise bad_file(path, f"it has no {CONFIG} to say what model it is. {advice}")
        self.config_path = config_path
        self.config = dict(self.settings(config_path).values)

    def find(self, name: str, within: Path | None = None) -> Path | None:
        if within is not None:
            spelling = named(sorted(os.listdir(within)), name) if within.is_dir() else None
            return within / spelling if spelling else None
        if name in self._replaced:
            return self._replaced[name]
        spelling = named(self._names, name)
        return self.path / spelling if spelling else None

    def json(self, path: Path) -> Any:
        self.read.append(path)
        return read_json_value(path, "the file")

    def settings(self, path: Path | None) -> Settings:
        """Without a file, there are none."""
        if path is None:
            return Settings({})
        with blame(path):
            return Settings(self.json(path), "the file")

    def text(self, path: Path) -> str:
        self.read.append(path)
        with blame(path):
            if not path.is_file():
                raise FormatError("it is not a regular file")
            check_limit("bytes in the template", path.stat().st_size, limits.MAX_HEADER_BYTES)
            try:
                text = path.read_text(encoding="utf-8-sig")
            except UnicodeDecodeError as error:
                raise FormatError(f"it is not UTF-8: {error}") from None
            if pointer := detect.pointer_at(path):
                raise FormatError(f"it is {pointer}")
        return text

    def warn_of_unknown(self, path: Path | None, keys: list[str]) -> None:
        """The transformers that gg was tested with reads none of them, but another program may."""
        if keys and path:
            self.warnings.append(
                f"{printable(path.name)} has settings that gg doesn't know, and the result is the "
                f"model without them: {some_of(keys, 12)}"
            )

    def warn_of_own_code(self, path: Path | None, settings: Settings) -> None:
        if settings.get("auto_map") and path:
            self.warnings.append(
                f"the auto_map of {printable(path.name)} names the model's own code, which gg "
                "doesn't run. The result is what transformers loads without trust_remote_code"
            )
