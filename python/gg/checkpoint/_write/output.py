"""Write the files of a result, whatever their format."""

import errno
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gg.checkpoint._common.messages import readable_size
from gg.checkpoint._common.resources import naming_limits
from gg.checkpoint._formats.header import Layout
from gg.checkpoint._write.destination import Destination
from gg.checkpoint._write.staging import staged

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def new_results(
    destination: Destination, nbytes: int, warn: Callable[[str], None]
) -> Iterator[list[Path]]:
    """Yield the places to build a result of about `nbytes` at, as `staged` does."""
    if sys.byteorder != "little":
        raise ValueError("writing a model file needs a little-endian machine")
    first = destination.paths[0]
    try:
        with naming_limits(first), staged(destination, warn) as built:
            yield built
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        cause = f"{error.strerror}: the result needs {readable_size(nbytes)}. Nothing was written"
        raise OSError(error.errno, cause, str(first)) from None


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        yield file
        # Some file systems report a full disk only here, and the rename must not outrun the data.
        file.flush()
        os.fsync(file.fileno())


def file_order(layout: Layout) -> list[int]:
    """The indexes of a layout's tensors, from the start of the file to its end."""
    return sorted(range(len(layout.tensors)), key=lambda index: layout.tensors[index].offset)


def write_tensor_file(
    path: Path, layout: Layout, write_tensor: Callable[[int, BinaryIO], None]
) -> None:
    """`write_tensor` gets the index of each of the layout's tensors, in the order of the file."""
    with new_file(path) as output:
        output.write(layout.header)
        end = len(layout.header)
        for index in file_order(layout):
            tensor = layout.tensors[index]
            if tensor.offset != end:
                output.seek(tensor.offset)
            write_tensor(index, output)
            end = tensor.offset + tensor.nbytes
        output.truncate(layout.nbytes)
