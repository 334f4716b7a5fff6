"""Keep a result from anyone who couldn't read what it replaces, or what it is made from."""

import os
import stat
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from gg.checkpoint._common.messages import quoted
from gg.checkpoint._write.destination import Destination, bystanders


def restrict(
    built: Sequence[Path],
    destination: Destination,
    replaced: Sequence[Path],
    warn: Callable[[str], None],
) -> None:
    """Take rights from the group and from others. None is ever added to those of the umask."""
    if sys.platform == "win32":
        return
    if destination.places is None:
        sources, old = _statuses(destination.sources), _statuses(replaced)
        for path in built:
            _restrict(path, old, sources, warn)
        return

    (new_folder,), (old_folder,) = built, destination.paths
    root, places = destination.root, destination.places
    origins = {root / place for place in places} if root else set()
    # Such as an adapter's files, which go into every part of the result.
    shared = _statuses(path for path in destination.sources if path not in origins)
    stale = _statuses(old_folder / place for place in bystanders(old_folder, places))
    folders = {folder for place in places for folder in place.parents}
    for place in (*places, *folders):
        old, sources = _statuses([old_folder / place]), _statuses([root / place] if root else [])
        if place not in folders:
            old, sources = old or stale, sources + shared
        _restrict(new_folder / place, old, sources, warn)


def _statuses(paths: Iterable[Path]) -> list[os.stat_result]:
    """One for each combination of owner, group and mode among the paths that exist."""
    found = {}
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            found[status.st_uid, status.st_gid, status.st_mode] = status
    return list(found.values())


def _restrict(
    path: Path,
    replaced: list[os.stat_result],
    sources: list[os.stat_result],
    warn: Callable[[str], None],
) -> None:
    if replaced:
        # Or its owner and its group would be locked out. Only root may change the owner.
        for owner, group in ((-1, replaced[0].st_gid), (replaced[0].st_uid, -1)):
            with suppress(OSError):
                os.chown(path, owner, group)
    status = path.stat()
    mode = stat.S_IMODE(status.st_mode)
    for other in (*replaced, *sources):
        allowed = other.st_mode
        if other.st_gid != status.st_gid:  # the members of our group were mere others there
            allowed = allowed & ~stat.S_IRWXG | (allowed & stat.S_IRWXO) << 3
        for read, rights in ((stat.S_IRGRP, stat.S_IRWXG), (stat.S_IROTH, stat.S_IRWXO)):
            if not allowed & read:
                mode &= ~rights
    if mode != stat.S_IMODE(status.st_mode):
        with suppress(OSError):
            path.chmod(mode)
        if path.stat().st_mode & ~mode & (stat.S_IRGRP | stat.S_IROTH):
            warn(f"this file system has no permissions to keep {quoted(path.name)} private")
