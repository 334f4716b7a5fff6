"""Arrays that wait on the disk, so that memory grows with neither the layers nor the text."""

import errno
import tempfile
import threading
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class _Slot(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    nbytes: int


class Shelf:
    """Its file has no name, so nothing is left of it however the process ends."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = str(folder or tempfile.gettempdir())
        try:
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - `close` does it
        except OSError as error:
            error.filename = self._folder
            raise
        self._slots: dict[Hashable, _Slot] = {}
        self._free: dict[int, list[int]] = {}  # offsets, by the size of what lay there
        self._end = 0
        self._lock = threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._slots

    def put(self, key: Hashable, array: NDArray[Any]) -> None:
        self.discard(key)
        if free := self._free.get(array.nbytes):
            offset = free.pop()
        else:
            offset, self._end = self._end, self._end + array.nbytes
        try:
            self._file.seek(offset)
            self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        except OSError as error:
            cause = f"{error.strerror}, for calibration's scratch file. Nothing was written"
            raise OSError(error.errno or errno.EIO, cause, self._folder) from None
        self._slots[key] = _Slot(offset, array.shape, array.dtype, array.nbytes)

    def get(self, key: Hashable, rows: slice = slice(None)) -> NDArray[Any]:
        """Any thread may call it."""
        slot = self._slots[key]
        first, end, _ = rows.indices(slot.shape[0])
        array = np.empty((end - first, *slot.shape[1:]), slot.dtype)
        with self._lock:
            self._file.seek(slot.offset + first * (slot.nbytes // slot.shape[0]))
            self._file.readinto(array.data)
        return array

    def discard(self, key: Hashable) -> None:
        if slot := self._slots.pop(key, None):
            self._free.setdefault(slot.nbytes, []).append(slot.offset)

    def close(self) -> None:
        self._file.raw.close()  # not the buffer, which would try a failed write again
