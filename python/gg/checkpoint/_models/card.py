"""A model's name, and the licence that its card states."""

import re
from pathlib import Path

from gg.checkpoint._models.folder import ModelFolder

# llama.cpp tokenises otherwise, or fails to load, if general.name holds one of these.
TELLING_NAMES = re.compile(r"(phi)-?(?=3)|(modern)-(?=bert)", re.IGNORECASE)
_LICENCE_KEYS = {
    "license": "general.license",
    "license_name": "general.license.name",
    "license_link": "general.license.link",
}
# Benchmark results can stand before the licence, but not this many.
_MOST_CARD_CHARACTERS = 2**21


def harmless_name(folder: ModelFolder) -> str:
    return TELLING_NAMES.sub(lambda match: f"{match[1] or match[2]}_", _name_of(folder.path))


def metadata(folder: ModelFolder) -> dict[str, str]:
    entries = {"general.name": harmless_name(folder)}
    path = folder.find("readme.md")
    if path is not None and path.is_file():
        folder.read.append(path)
        header = _header_of(path)
        entries |= {
            new: text for key, new in _LICENCE_KEYS.items() if (text := _field(header, key))
        }
    return entries


def _name_of(folder: Path) -> str:
    folder = folder.absolute()
    if folder.parent.name == "snapshots":  # Hugging Face's cache: models--OWNER--NAME/snapshots/ID
        return folder.parent.parent.name.rpartition("--")[2]
    return folder.resolve().name


def _header_of(card: Path) -> str:
    """The YAML between the card's first two lines of dashes."""
    with card.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(_MOST_CARD_CHARACTERS).lstrip()
    header, end, _ = text.partition("\n---")
    return header if end and header.startswith("---") else ""


def _field(header: str, key: str) -> str:
    """A top-level text, or a list of them joined by commas, as llama.cpp's converter has it."""
    match = re.search(rf"^{key} *:(.*(?:\n[ -].*)*)", header, re.MULTILINE)
    lines = (
        [re.sub(r"(^|\s)#.*", "", line).strip() for line in match[1].split("\n")] if match else []
    )
    text = " ".join(line for line in lines if line.rstrip("+-") not in ("", ">", "|"))
    if text.startswith("["):
        items = text.strip("[]").split(",")
    else:
        items = f" {text}".split(" - ") if text.startswith("- ") else [text]
    values = (item.strip().strip("'\"") for item in items)
    return ",".join(value for value in values if value not in ("", "null", "~"))
