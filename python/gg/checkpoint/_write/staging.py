"""Make a file, a folder or several files appear whole or not at all.

The result is built in a hidden folder beside its destination, on the same file system:

    .gg-partial-XXXXXXXX/new/NAME    the result, until it is moved into place
    .gg-partial-XXXXXXXX/old/NAME    what it replaces, between being moved aside and deleted
    .gg-partial-XXXXXXXX/sent/NAME   how to know a part of several again, once it has been moved

Whatever stops the work, `_clear_away` can tell from these what to do. It runs on the way out, or
after a kill at the start of the next attempt. A lock tells a dead attempt from a running one.
"""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gg.checkpoint._common.messages import printable
from gg.checkpoint._read.shards import unsplit_name
from gg.checkpoint._write.destination import Destination, already_exists
from gg.checkpoint._write.permissions import restrict

_PREFIX = ".gg-partial-"
_TAKEN = (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR, errno.EISDIR)


@contextmanager
def staged(destination: Destination, warn: Callable[[str], None]) -> Iterator[list[Path]]:
    """Yield a place to build each of the paths at, and move them there if the block ends normally.

    `warn` hears of each hidden folder that has to stay.
    """
    first = destination.paths[0]
    _clear_dead_attempts(first, warn)
    destination.check()
    # Named before it is made, so that no signal falls between making it and knowing of it.
    stage = first.parent / (_PREFIX + os.urandom(8).hex())
    built = [stage / "new" / path.name for path in destination.paths]
    with ExitStack() as lock:
        try:
            _make_locked(stage, lock)
            (stage / "old").mkdir()
            (stage / "new").mkdir()
            yield built
            replaced = destination.replaced()  # again, since the work took a while
            restrict(built, destination, replaced, warn)
            if destination.overwrite and len(built) == 1 and built[0].is_file():
                os.replace(built[0], first)  # in a single step
            else:
                _exchange(stage, built, replaced)
        finally:
            _clear_away(stage, warn)


def _make_locked(stage: Path, lock: ExitStack) -> None:
    # Until it is locked, another attempt may take it for dead and remove it.
    while not stage.exists():
        try:
            os.mkdir(stage, 0o700)
        except OSError as error:
            error.filename = str(stage.parent)  # the hidden name means nothing to the user
            raise
        lock.enter_context(_try_lock(stage, wait=True))


def _exchange(stage: Path, built: list[Path], replaced: list[Path]) -> None:
    if len(built) > 1:
        (stage / "sent").mkdir()
        for part in built:
            (stage / "sent" / part.name).write_text(_fingerprint(part))
    # All the old ones go first, so that no reader finds parts of two results.
    for path in replaced:
        os.rename(path, stage / "old" / path.name)
    for new in reversed(built):  # readers start from the first part
        place = stage.parent / new.name
        try:
            _move_unless_taken(new, place)
        except OSError as error:
            if error.errno in _TAKEN:
                raise already_exists(place) from None
            raise


def _move_unless_taken(new: Path, place: Path) -> None:
    """Of several processes that try at once, one succeeds."""
    if new.is_dir():
        os.replace(new, place)  # which takes the place of nothing but an empty folder
        return
    try:
        os.link(new, place)
    except FileExistsError:
        raise
    except OSError:  # FAT and some network file systems have no links
        place.touch(0o600, exist_ok=False)
        try:
            os.replace(new, place)
        finally:
            if new.exists():
                place.unlink()
    else:
        new.unlink()


def _fingerprint(path: Path) -> str:
    status = path.lstat()
    return f"{status.st_size} {status.st_mtime_ns}"


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _clear_away(stage: Path, warn: Callable[[str], None]) -> None:
    if _names(stage / "new"):
        _undo(stage)
    shutil.rmtree(stage, ignore_errors=True)
    if os.path.lexists(stage):
        _make_writeable(stage)
        shutil.rmtree(stage, ignore_errors=True)
    if os.path.lexists(stage):
        warn(f"{printable(stage)} could not be deleted. Nothing in it is needed: delete it by hand")


def _undo(stage: Path) -> None:
    """Take back the parts that were moved into place, and put back what they were to replace."""
    for name in _names(stage / "sent"):
        place, new = stage.parent / name, stage / "new" / name
        with suppress(FileNotFoundError):
            was_moved = not new.exists() or new.samefile(place)
            if was_moved and _fingerprint(place) == (stage / "sent" / name).read_text():
                place.unlink()
    for name in _names(stage / "old"):
        if not os.path.lexists(stage.parent / name):
            os.rename(stage / "old" / name, stage.parent / name)


def _make_writeable(stage: Path) -> None:
    for parent, folders, files in os.walk(stage):
        # A read-only file stops its own deletion only on Windows.
        for name in folders + (files if sys.platform == "win32" else []):
            if not os.path.islink(path := os.path.join(parent, name)):
                with suppress(OSError):
                    os.chmod(path, stat.S_IRWXU)


def _clear_dead_attempts(destination: Path, warn: Callable[[str], None]) -> None:
    for stage in destination.parent.glob(_PREFIX + "*"):
        names = (name for folder in ("new", "old", "sent") for name in _names(stage / folder))
        is_ours = unsplit_name(destination.name) in map(unsplit_name, names)
        with _try_lock(stage) as locked:
            if locked and is_ours:
                _clear_away(stage, warn)
            elif locked:
                # One killed before it wrote anything is empty. Others are another destination's.
                _remove_if_empty(stage)
            elif is_ours and locked is None:
                warn(f"{printable(stage)} is another attempt's. If that has ended, delete it")


def _remove_if_empty(stage: Path) -> None:
    with suppress(OSError):
        folders = list(stage.iterdir())
        if not any(map(os.listdir, folders)):
            for folder in (*folders, stage):
                folder.rmdir()


@contextmanager
def _try_lock(stage: Path, *, wait: bool = False) -> Iterator[bool | None]:
    """Lock a folder of this user's. False means that a running attempt holds it.

    None means that there is no telling, as where locks don't work. It is then not taken for dead.
    """
    locked: bool | None = None
    with ExitStack() as cleanup:
        if sys.platform != "win32":
            import fcntl

            try:
                descriptor = os.open(stage, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                cleanup.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                locked = os.fstat(descriptor).st_uid == os.geteuid() or None
            except (BlockingIOError, FileNotFoundError):
                locked = False
            except OSError:
                pass
        yield locked
