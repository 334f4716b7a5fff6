"""Make a file or folder appear whole or not at all.

The result is built in a hidden folder beside its destination, on the same file system:

    .gg-partial-XXXXXXXX/new/NAME    the result, until it is renamed into place
    .gg-partial-XXXXXXXX/old/NAME    what it replaces, between being moved aside and deleted

Whatever stops the work, `_clear_away` can tell from these two what to do. It runs on the way out,
or after a kill at the start of the next attempt. A lock tells a dead attempt from a running one.
"""

import errno
import os
import re
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gg.checkpoint._common.messages import printable

_PREFIX = ".gg-partial-"


@contextmanager
def staged(
    destination: Path, *, overwrite: bool, warn: Callable[[str], None] = lambda warning: None
) -> Iterator[Path]:
    """Yield a path to build at, and move it to `destination` if the block ends normally.

    `warn` hears of each hidden folder that has to stay.
    """
    _clear_dead_attempts(destination, warn)
    _check_vacant(destination, overwrite)
    # Named before it is made, so that no signal falls between making it and knowing of it.
    stage = destination.parent / (_PREFIX + os.urandom(8).hex())
    new, old = _places(stage, destination)
    with ExitStack() as lock:
        try:
            _make_locked(stage, lock)
            old.parent.mkdir()
            new.parent.mkdir()
            yield new
            _check_vacant(destination, overwrite)
            # One file replaces another in a single step, but a folder needs the place empty.
            if new.is_dir() and os.path.lexists(destination):
                os.rename(destination, old)
            os.replace(new, destination)
        finally:
            _clear_away(stage, destination, warn)


def _places(stage: Path, destination: Path) -> tuple[Path, Path]:
    return stage / "new" / destination.name, stage / "old" / destination.name


def _make_locked(stage: Path, lock: ExitStack) -> None:
    # Until it is locked, another attempt may take it for dead and remove it.
    while not stage.exists():
        try:
            os.mkdir(stage, 0o700)
        except OSError as error:
            error.filename = str(stage.parent)  # the hidden name means nothing to the user
            raise
        lock.enter_context(_try_lock(stage, wait=True))


def _check_vacant(destination: Path, overwrite: bool) -> None:
    if not os.path.lexists(destination):
        return
    if _is_stream(destination):
        raise ValueError(
            f"the destination {printable(destination)} is a pipe, a socket or a device, where a "
            "result can't appear whole. Name a file"
        )
    if os.path.ismount(destination):
        raise ValueError(
            f"the destination {printable(destination)} is a mount point, which can't be replaced. "
            "Name a place inside it"
        )
    if not overwrite:
        advice = "it already exists. To replace it, pass --overwrite (overwrite=True in Python)"
        raise FileExistsError(errno.EEXIST, advice, str(destination))


def _is_stream(path: Path) -> bool:
    # /dev/stdout is such a link, and leads to a plain file when the output is redirected.
    if path.is_symlink() and re.search(r"^(/proc/\w+/|/dev/)?fd/\d+$", os.readlink(path)):
        return True
    return os.path.exists(path) and not path.is_file() and not path.is_dir()


def _clear_away(stage: Path, destination: Path, warn: Callable[[str], None]) -> None:
    new, old = _places(stage, destination)
    stopped_between_renames = os.path.lexists(old) and os.path.lexists(new)
    if stopped_between_renames and not os.path.lexists(destination):
        os.rename(old, destination)
    shutil.rmtree(stage, ignore_errors=True)
    if os.path.lexists(stage):
        _make_writeable(stage)
        shutil.rmtree(stage, ignore_errors=True)
    if os.path.lexists(stage):
        warn(f"{printable(stage)} could not be deleted. Nothing in it is needed: delete it by hand")


def _make_writeable(stage: Path) -> None:
    for parent, folders, files in os.walk(stage):
        # A read-only file stops its own deletion only on Windows.
        for name in folders + (files if sys.platform == "win32" else []):
            if not os.path.islink(path := os.path.join(parent, name)):
                with suppress(OSError):
                    os.chmod(path, stat.S_IRWXU)


def _clear_dead_attempts(destination: Path, warn: Callable[[str], None]) -> None:
    for stage in destination.parent.glob(_PREFIX + "*"):
        is_ours = any(map(os.path.lexists, _places(stage, destination)))
        with _try_lock(stage) as locked:
            if locked and is_ours:
                _clear_away(stage, destination, warn)
            elif locked:
                # One killed before it wrote anything is empty. Others are another destination's.
                _remove_if_empty(stage)
            elif is_ours:
                warn(f"{printable(stage)} is another attempt's. If that has ended, delete it")


def _remove_if_empty(stage: Path) -> None:
    with suppress(OSError):
        folders = list(stage.iterdir())
        if not any(map(os.listdir, folders)):
            for folder in (*folders, stage):
                folder.rmdir()


@contextmanager
def _try_lock(stage: Path, *, wait: bool = False) -> Iterator[bool]:
    """Lock a folder of this user's. Where locks don't work, no attempt is ever taken for dead."""
    locked = False
    with ExitStack() as cleanup:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(stage, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                cleanup.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                locked = os.fstat(descriptor).st_uid == os.geteuid()
        yield locked
