"""Read one file from disk: a file of tensors, or the JSON that goes with it."""

import mmap
import os
import stat
from pathlib import Path
from typing import Any, NamedTuple

from gg.checkpoint import _formats, _json, _limits
from gg.checkpoint._header import FileBytes, Header
from gg.checkpoint._messages import FormatError, blame, check_limit


class TensorFile(NamedTuple):
    path: Path
    header: Header
    data: FileBytes  # the whole file, mapped read-only
    status: os.stat_result  # when it was mapped


def read_tensor_file(path: Path) -> TensorFile:
    with blame(path):
        data, status = _map(path)
        return TensorFile(path, _formats.parse_header(data), data, status)


def read_json_file(path: Path, what: str, *, unique_keys: bool = True) -> dict[str, Any]:
    with blame(path):
        data, _ = _map(path)
        _formats.refuse_other_formats(data)
        check_limit(f"bytes in {what}", len(data), _limits.MAX_HEADER_BYTES)
        return _json.parse_object(data[:], what, unique_keys=unique_keys)


def _map(path: Path) -> tuple[FileBytes, os.stat_result]:
    # Asked before opening, which would wait for ever on a pipe.
    if not stat.S_ISREG(path.stat().st_mode):
        raise FormatError("it is not a regular file, so it can't be mapped")
    with path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        if status.st_size == 0:
            return b"", status
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), status
