"""Make a file or folder appear whole or not at all.

The result is built in a hidden folder beside its destination, on the same file system:

    .gg-partial-XXXXXXXX/new/NAME    the result, until it is renamed into place
    .gg-partial-XXXXXXXX/old/NAME    what it replaces, between being moved aside and deleted

Whatever stops the work, `_clear_away` can tell from these two what to do. It runs on the way out,
or after a kill at the start of the next attempt. A lock tells a dead attempt from a running one.
"""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = ".gg-partial-"


@contextmanager
def staged(destination: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a path to build at, and move it to `destination` if the block ends normally."""
    _clear_dead_attempts(destination)
    _check_vacant(destination, overwrite)
    try:
        stage = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=destination.parent))
    except OSError as error:
        error.filename = str(destination.parent)  # the hidden name means nothing to the user
        raise
    new, old = _places(stage, destination)
    with ExitStack() as lock:
        try:
            lock.enter_context(_try_lock(stage))
            old.parent.mkdir()
            new.parent.mkdir()
            yield new
            _check_vacant(destination, overwrite)
            # One file replaces another in a single step, but a folder needs the place empty.
            if new.is_dir() and os.path.lexists(destination):
                os.rename(destination, old)
            os.replace(new, destination)
        finally:
            _clear_away(stage, destination)


def _places(stage: Path, destination: Path) -> tuple[Path, Path]:
    return stage / "new" / destination.name, stage / "old" / destination.name


def _check_vacant(destination: Path, overwrite: bool) -> None:
    if not overwrite and os.path.lexists(destination):
        advice = "it already exists. To replace it, pass --overwrite (overwrite=True in Python)"
        raise FileExistsError(errno.EEXIST, advice, str(destination))


def _clear_away(stage: Path, destination: Path) -> None:
    new, old = _places(stage, destination)
    stopped_between_renames = os.path.lexists(old) and os.path.lexists(new)
    if stopped_between_renames and not os.path.lexists(destination):
        os.rename(old, destination)
    shutil.rmtree(stage, ignore_errors=True)


def _clear_dead_attempts(destination: Path) -> None:
    for stage in destination.parent.glob(_PREFIX + "*"):
        if any(map(os.path.lexists, _places(stage, destination))):
            with _try_lock(stage) as locked:
                if locked:
                    _clear_away(stage, destination)


@contextmanager
def _try_lock(stage: Path) -> Iterator[bool]:
    """Lock a folder of this user's. Where locks don't work, no attempt is ever taken for dead."""
    locked = False
    with ExitStack() as cleanup:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(stage, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                cleanup.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                locked = os.fstat(descriptor).st_uid == os.geteuid()
        yield locked
