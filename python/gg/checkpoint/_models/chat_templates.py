"""The chat templates that transformers would use, out of the several places that may hold some."""

import os
import re
from collections.abc import Iterator
from typing import Any

from gg.checkpoint._common.messages import blame, quoted, some_of
from gg.checkpoint._formats.gguf_values import TypedList, ValueType
from gg.checkpoint._models.folder import ModelFolder
from gg.checkpoint._models.settings import Settings
from gg.checkpoint._models.vocabularies import Tokenizer
from gg.checkpoint._read.folders import visible

_KEY, _DEFAULT = "tokenizer.chat_template", "default"


def metadata(folder: ModelFolder, tokenizer: Tokenizer) -> dict[str, Any]:
    templates = _chosen(folder, tokenizer.options)
    if templates and _DEFAULT not in templates:
        folder.warnings.append(
            f"no chat_template is named default, only {some_of(list(templates))}, so llama.cpp "
            "will chat in tool_use's format or in ChatML. Save the right one as chat_template.jinja"
        )
    for name in tokenizer.differing:
        use = re.compile(rf"(?<![\w.]){re.escape(name)}\b")
        if any(use.search(text) for text in templates.values()):
            folder.warnings.append(
                f"the chat_template uses {quoted(name)}, for which llama.cpp puts something else "
                "than transformers does. Write the token's own text in its place"
            )
    with blame(folder.path):
        tokenizer.matching.check_templates(templates.values())
    entries: dict[str, Any] = {}
    if _DEFAULT in templates:
        entries[_KEY] = templates.pop(_DEFAULT)
    others: dict[str, str] = {}
    for name, text in templates.items():
        if others.setdefault(re.sub("[^A-Za-z0-9]", "_", name), text) != text:
            folder.warnings.append(
                f"the chat_template {quoted(name)} is left out: in GGUF, another has its name"
            )
    if others:
        entries[f"{_KEY}s"] = TypedList(ValueType.STRING, others)
    return entries | {f"{_KEY}.{name}": text for name, text in others.items()}


def _chosen(folder: ModelFolder, options: Settings) -> dict[str, str]:
    homes = [(home, templates) for home, templates in _homes(folder, options) if templates]
    if not homes:
        return {}
    (first, chosen), *rest = homes
    for home, templates in rest:
        if lost := [name for name, text in templates.items() if chosen.get(name) != text]:
            folder.warnings.append(
                f"the chat_template {some_of(lost)} of {home} is left out, since transformers "
                f"takes what {first} holds, which differs"
            )
    return chosen


def _homes(folder: ModelFolder, options: Settings) -> Iterator[tuple[str, dict[str, str]]]:
    """The templates by name, from the home that transformers prefers to the least."""
    files = {}
    more = folder.find("additional_chat_templates")
    if more and more.is_dir():
        names = visible(sorted(os.listdir(more)), ".jinja")
        files = {name.rpartition(".")[0]: folder.text(more / name) for name in names}
    if default := folder.find("chat_template.jinja"):
        files.setdefault(_DEFAULT, folder.text(default))
    yield "chat_template.jinja" if default else "additional_chat_templates", files
    with blame(folder.find("tokenizer_config.json") or folder.path):
        yield "tokenizer_config.json", _listed(options)
    if path := folder.find("chat_template.json"):  # only a processor reads this one
        with blame(path):
            yield "chat_template.json", _listed(folder.settings(path))


def _listed(holder: Settings) -> dict[str, str]:
    value = holder.get("chat_template")
    if isinstance(value, str):
        return {_DEFAULT: value} if value else {}
    if isinstance(value, dict):
        return {name: holder.part("chat_template").text(name) for name in value}
    return {entry.text("name"): entry.text("template") for entry in holder.parts("chat_template")}
