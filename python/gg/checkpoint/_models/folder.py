"""The files of a Hugging Face folder that go into a GGUF's metadata."""

import os
import re
from pathlib import Path
from typing import Any

from gg.checkpoint._common import limits
from gg.checkpoint._common.messages import FormatError, blame, check_limit
from gg.checkpoint._formats import detect
from gg.checkpoint._formats.gguf_values import TypedList, ValueType
from gg.checkpoint._models.settings import Settings, unsupported
from gg.checkpoint._models.tokenizer import BYTE_LEVEL_BPE, tokenizer_metadata
from gg.checkpoint._read.files import read_json_file
from gg.checkpoint._read.folders import named

_TEMPLATE = "tokenizer.chat_template"


class ModelFolder:
    """Finds its files in any letter case, and notes those that were read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.read: list[Path] = []
        self._names = sorted(os.listdir(path))

    def find(self, name: str) -> Path | None:
        spelling = named(self._names, name)
        return self.path / spelling if spelling else None

    def json(self, path: Path | None) -> dict[str, Any]:
        if path is None:
            return {}
        self.read.append(path)
        return read_json_file(path, "the file", unique_keys=False)

    def tokenizer_metadata(
        self, config: Settings, size: int, warnings: list[str]
    ) -> dict[str, Any]:
        path = self.find("tokenizer.json")
        if path is None:
            with blame(self.path):
                raise self._why_no_tokenizer()
        names = self.json(self.find("special_tokens_map.json"))
        given = self.json(self.find("tokenizer_config.json"))
        options = Settings(
            names | {key: value for key, value in given.items() if value is not None}
        )
        with blame(path):
            metadata = tokenizer_metadata(
                Settings(self.json(path)), options, config, size, warnings
            )
        with blame(self.path):
            return metadata | self._chat_templates(options)

    def _why_no_tokenizer(self) -> FormatError:
        if self.find("tokenizer.model"):
            return unsupported("its tokenizer.model is SentencePiece's", BYTE_LEVEL_BPE)
        return FormatError(
            "it has no tokenizer.json. Download that too, or write it with transformers' "
            "AutoTokenizer.from_pretrained(...).save_pretrained(...)"
        )

    def _chat_templates(self, options: Settings) -> dict[str, Any]:
        if default := self.find("chat_template.jinja"):
            paths = sorted(self.path.glob("additional_chat_templates/*.jinja"))
            templates = {p.stem: self._text(p) for p in paths} | {"default": self._text(default)}
        else:
            own = Settings(self.json(self.find("chat_template.json")))
            holder = own if own.get("chat_template") else options
            if isinstance(holder.get("chat_template"), str):
                templates = {"default": holder.text("chat_template")}
            else:
                templates = {
                    t.text("name"): t.text("template") for t in holder.parts("chat_template")
                }
        metadata: dict[str, Any] = {}
        if "default" in templates:
            metadata[_TEMPLATE] = templates.pop("default")
        others = {re.sub("[^A-Za-z0-9]", "_", name): text for name, text in templates.items()}
        if others:
            metadata[f"{_TEMPLATE}s"] = TypedList(ValueType.STRING, others)
        return metadata | {f"{_TEMPLATE}.{name}": text for name, text in others.items()}

    def _text(self, path: Path) -> str:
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
