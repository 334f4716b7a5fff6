"""Read one file from disk: a file of tensors, or the JSON that goes with it.

Only `open` maps a file. All else reads it, since a mapping takes a descriptor and address space,
counts as our memory, and turns a file that shrinks into a crash.
"""

import mmap
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from gg.checkpoint._common import limits
from gg.checkpoint._common.messages import FormatError, StrPath, bad_file, blame, check_limit
from gg.checkpoint._common.resources import naming_limits
from gg.checkpoint._formats import detect, json_text
from gg.checkpoint._formats.header import FileBytes, Header, TensorEntry


class TensorFile(NamedTuple):
    path: Path
    header: Header
    data: bytes | mmap.mmap  # empty, until `mapped` makes it the whole file
    status: os.stat_result  # when the header was read


class _Slices:
    """A file that is sliced as bytes are, and read only there."""

    def __init__(self, path: Path, file: FileIO) -> None:
        self.status = os.fstat(file.fileno())
        self._path = path
        self._file = file

    def __len__(self) -> int:
        return self.status.st_size

    def __getitem__(self, span: slice, /) -> bytes:
        start, stop, _ = span.indices(len(self))
        self._file.seek(start)
        data = b""
        while missing := max(stop - start - len(data), 0):
            if not (more := self._file.read(missing)):
                raise _changed(self._path, "reading")
            data += more
        return data


def read_tensor_file(
    path: Path, parse_header: Callable[[FileBytes], Header] = detect.parse_header
) -> TensorFile:
    with _sliced(path) as data:
        return TensorFile(path, parse_header(data), b"", data.status)


def read_json_file(path: Path, what: str, *, unique_keys: bool = True) -> dict[str, Any]:
    with _sliced(path) as data:
        return json_text.parse_object(_json_text(data, what), what, unique_keys=unique_keys)


def read_json_value(path: Path, what: str) -> Any:
    with _sliced(path) as data:
        return json_text.parse(_json_text(data, what), what, unique_keys=False)


def mapped(file: TensorFile) -> TensorFile:
    """The file with its `data`, mapped read-only."""
    # Before Python 3.13, each mapping keeps a descriptor.
    untracked = sys.version_info >= (3, 13) and sys.platform != "win32"
    options: dict[str, Any] = {"trackfd": False} if untracked else {}
    with naming_limits(file.path), FileIO(str(file.path)) as source:
        if os.fstat(source.fileno()).st_size < file.status.st_size:
            raise _changed(file.path, "reading")
        data = mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ, **options)
    return file._replace(data=data)


def sized_tensors(file: TensorFile) -> list[TensorEntry]:
    """A file's tensors, for copying. One of an unknown size takes all the bytes up to the next."""
    tensors = file.header.tensors
    starts = sorted({tensor.offset for tensor in tensors if tensor.size} | {file.status.st_size})
    ends = dict(pairwise(starts))
    return [
        tensor
        if file.header.knows_size(tensor)
        else tensor._replace(nbytes=ends.get(tensor.offset, tensor.offset) - tensor.offset)
        for tensor in tensors
    ]


class TensorReader:
    """Reads the tensors of a file whose header is known. Leaving it checks that none changed."""

    def __init__(self, file: TensorFile, activity: str = "reading") -> None:
        self.file = file
        self._activity = activity
        with naming_limits(file.path):
            self._source = FileIO(str(file.path))

    def __enter__(self) -> "TensorReader":
        return self

    def __exit__(self, error: object, *details: object) -> None:
        with self._source:
            status = os.fstat(self._source.fileno())
        if error is None and _version(status) != _version(self.file.status):
            raise _changed(self.file.path, self._activity)

    def pieces(self, tensor: TensorEntry, buffer: memoryview) -> Iterator[memoryview]:
        """A tensor's bytes, a `buffer` at a time. Each piece overwrites the last."""
        for start in range(0, tensor.nbytes, len(buffer)):
            piece = buffer[: tensor.nbytes - start]
            self.fill(piece, tensor.offset + start)
            yield piece

    def fill(self, buffer: memoryview, offset: int) -> None:
        try:
            self._source.seek(offset)
            while buffer and (count := self._source.readinto(buffer)):
                buffer = buffer[count:]
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.file.path)) from None
        if buffer:
            raise _changed(self.file.path, self._activity)


@contextmanager
def _sliced(path: Path) -> Iterator[_Slices]:
    with blame(path), naming_limits(path):
        # Asked before opening, which would wait for ever on a pipe.
        if not stat.S_ISREG(path.stat().st_mode):
            raise FormatError("it is not a regular file. Save it as one first")
        with FileIO(str(path)) as file:
            yield _Slices(path, file)


def _json_text(data: _Slices, what: str) -> bytes:
    detect.refuse_other_formats(data)
    check_limit(f"bytes in {what}", len(data), limits.MAX_HEADER_BYTES)
    return data[:]


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _changed(path: StrPath, activity: str) -> ValueError:
    return bad_file(path, f"the file changed during {activity}. Try again when it is complete")
