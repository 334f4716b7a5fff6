"""tokenizer.json in half the memory. Parsed whole, Gemma's half a million pairs take 340 MiB."""

import json
import re
from contextlib import suppress
from pathlib import Path

from gg.checkpoint._common import limits
from gg.checkpoint._common.messages import FormatError
from gg.checkpoint._formats import json_text
from gg.checkpoint._models.folder import ModelFolder
from gg.checkpoint._models.settings import Settings

_START = re.compile(rb'"merges"\s*:\s*\[')
_TEXT = rb'\s*"[^"\\]*(?:\\.[^"\\]*){0,1024}"\s*'
_PAIRS = re.compile(rb"(?:\s*\[%b,%b\]\s*,){1,1024}" % (_TEXT, _TEXT))
_MARK = "the merges that were read apart"


def read_stages(folder: ModelFolder, path: Path) -> Settings:
    """Merges may come as "left right" in place of pairs, which is the file's older form."""
    # Whatever is amiss, the usual way has the message.
    with suppress(FormatError, ValueError, OSError, LookupError, TypeError):
        if path.is_file() and path.stat().st_size <= limits.MAX_HEADER_BYTES:
            merges, rest = _cut(path.read_bytes())
            stages = json_text.parse(rest, "the file", unique_keys=False)
            if stages["model"]["merges"][0] == _MARK:  # and not another key of that name
                stages["model"]["merges"][:1] = merges
                folder.read.append(path)
                return Settings(stages)
    return folder.settings(path)


def _cut(data: bytes) -> tuple[list[str], bytes]:
    """The first pairs, and the file with a mark in their place."""
    start, merges = _START.search(data), list[str]()
    if start is None or _MARK.encode() in data:
        raise LookupError
    end = start.end()
    while (pairs := _PAIRS.match(data, end)) and len(merges) < limits.MAX_HEADER_VALUES:
        merges += map(" ".join, json.loads(f"[{pairs[0][:-1].decode()}]"))
        end = pairs.end()
    return merges, b'%b"%b",%b' % (data[: start.end()], _MARK.encode(), data[end:])
