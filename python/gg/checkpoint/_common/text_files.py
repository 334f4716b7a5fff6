"""Plain text from a user's files, however an editor saved it."""

import codecs
import os
from collections.abc import Iterable
from pathlib import Path

from gg.checkpoint._common.messages import StrPath, bad_file

_MOST_BYTES = 2**26
_WIDE_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def text_paths(text: StrPath | Iterable[StrPath] | None) -> list[Path]:
    if text is None:
        return []
    is_several = isinstance(text, Iterable) and not isinstance(text, str | bytes)
    paths: list[object] = list(text) if is_several else [text]  # type: ignore[arg-type]
    if not paths:
        raise ValueError("text is empty; expected a path or several. Leave it out for none")
    checked = []
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"text holds a {type(path).__name__}; expected paths of text files")
        if not os.fspath(path) or "\n" in os.fspath(path):
            raise ValueError("text is no path. Save the text in a file, and give the file's name")
        checked.append(Path(path))
    return checked


def read_texts(paths: Iterable[Path]) -> list[tuple[Path, str]]:
    return [(path, _read_text(path)) for path in paths]


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise bad_file(path, f"it is over the limit of {_MOST_BYTES >> 20} MiB. Give a part of it")
    wide = (name for name, marks in _WIDE_MARKS.items() if data.startswith(marks))
    try:
        text = data.decode(next(wide, "utf-8-sig"))
        if "\0" in text:
            raise bad_file(path, "it is not plain text: it holds a NUL. Save it as UTF-8")
    except UnicodeDecodeError as error:
        cause = f"it is not plain text: byte {error.start:,} is not {error.encoding.upper()}"
        raise bad_file(path, f"{cause}. Save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
