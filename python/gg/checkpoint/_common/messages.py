"""Errors about files, and safe ways to show what a file says."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

StrPath = str | os.PathLike[str]

_LONGEST_QUOTE = 200


class FormatError(Exception):
    """What is wrong with some bytes. Parsers know no path: `blame` adds it."""


def printable(text: StrPath) -> str:
    """Spell out line breaks, terminal codes and whatever else is not visible text."""
    text = os.fspath(text)
    if text.isprintable():
        return text
    return text.translate({ord(c): ascii(c)[1:-1] for c in set(text) if not c.isprintable()})


def abridged(text: str, longest: int) -> str:
    return f"{text[:longest]}... ({len(text):,} characters)" if len(text) > longest else text


def quoted(name: str) -> str:
    """A name from a file, short and safe enough for a one-line message."""
    ellipsis = "..." if len(name) > _LONGEST_QUOTE else ""
    return f"'{printable(name[:_LONGEST_QUOTE])}{ellipsis}'"


def some_of(names: Sequence[str], shown: int = 4) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(map(quoted, names[:shown])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def readable_size(nbytes: int) -> str:
    for unit, size in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if nbytes >= size:
            return f"{nbytes / size:.1f} {unit}"
    return f"{nbytes} B"


def bad_file(path: StrPath, cause: str) -> ValueError:
    return ValueError(f"{printable(path)}: {cause}")


@contextmanager
def blame(path: StrPath) -> Iterator[None]:
    """Turn a parser's complaint into the ValueError that names the file."""
    try:
        yield
    except FormatError as error:
        raise bad_file(path, str(error)) from None


def cut_off(detail: str) -> FormatError:
    return FormatError(f"the file is cut off: {detail}. Download or copy it again")


def check_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise FormatError(f"too many {what}: {count:,}, and the limit is {limit:,}")
