"""Which places may take a result, and what it may replace there."""

import errno
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gg.checkpoint._common.messages import StrPath, printable, quoted, some_of
from gg.checkpoint._read.folders import WEIGHT_SUFFIXES, checkpoint_name, indexes, visible
from gg.checkpoint._read.shards import NUMBERED_NAME, other_parts, unsplit_name

_FOREIGN_SUFFIXES = (WEIGHT_SUFFIXES | {".npy", ".pkl", ".zip", ".json"}) - {
    ".safetensors",
    ".gguf",
}


class Destination(NamedTuple):
    """Where a result goes, and what it is made from."""

    paths: Sequence[Path]  # real places: one file, one folder, or the parts of a split file
    overwrite: bool
    root: Path | None = None  # the source, as the user named it
    sources: Sequence[Path] = ()  # the files that are read
    places: Sequence[Path] | None = None  # a folder's files, each made from its like under `root`
    is_part: bool = False  # one file, which still fits the other parts of its model

    def check(self) -> None:
        """Raise what writing would raise of these places, and touch nothing."""
        if self.root is not None:
            for path in dict.fromkeys((*self.paths, *self._earlier_parts())):
                _check_apart(self.root, self.sources, path)
        self.replaced()

    def replaced(self) -> list[Path]:
        """What is there now and has to go. Raises if it may not."""
        there = {path for path in (*self.paths, *self._earlier_parts()) if os.path.lexists(path)}
        for path in there:
            _check_is_plain(path)
            if self.places is not None:
                self._check_is_earlier_folder(path, self.places)
            elif _is_real_folder(path):
                raise ValueError(f"the destination {printable(path)} is a folder. Move it away")
        if there and not self.overwrite:
            raise already_exists(min(there))
        first = self.paths[0]
        is_lone_gguf = len(self.paths) == 1 and is_gguf(first) and not self.is_part
        if there and is_lone_gguf and (others := other_parts(first)):
            raise would_break_set(first, others)
        return sorted(there)

    def _earlier_parts(self) -> list[Path]:
        """Those of the same model, which an earlier result may have had more or fewer of."""
        first = self.paths[0]
        if len(self.paths) == 1:
            return []
        names = filter(NUMBERED_NAME.fullmatch, os.listdir(first.parent))
        return [first.parent / n for n in names if unsplit_name(n) == unsplit_name(first.name)]

    def _check_is_earlier_folder(self, path: Path, places: Sequence[Path]) -> None:
        if path.is_symlink():
            return
        if not path.is_dir():
            raise _not_a_result(path, "it is a file, and the result is a folder. Name another")
        inside = path / os.path.basename(os.path.abspath(self.root or "model"))
        advice = f"To convert into it, name {printable(inside)}"
        checkpoints = set(filter(None, map(_checkpoint_of, places)))
        lost = [
            place.as_posix() + "/" * _is_real_folder(path / place)
            for place in bystanders(path, places)
            if _is_real_folder(path / place) or _checkpoint_of(place) not in checkpoints
        ]
        if lost:
            raise _not_a_result(path, f"it holds {some_of(lost, shown=8)}. {advice}")
        if _is_working_folder(path):
            raise _not_a_result(path, f"it is the working folder, or holds it. {advice}")


def already_exists(path: Path) -> FileExistsError:
    advice = "it already exists. To replace it, pass --overwrite (overwrite=True in Python)"
    return FileExistsError(errno.EEXIST, advice, str(path))


def _not_a_result(path: Path, cause: str) -> FileExistsError:
    rule = "it already exists, and --overwrite (overwrite=True) replaces only an earlier result"
    return FileExistsError(errno.EEXIST, f"{rule}: {cause}", str(path))


def would_break_set(path: Path, others: Sequence[Path]) -> ValueError:
    return ValueError(
        f"the destination {printable(path)} is one part of a model, and the result wouldn't fit "
        f"the others, {some_of([other.name for other in others], shown=2)}. Write it to another "
        f"name, such as {quoted(unsplit_name(path.name))}"
    )


def is_gguf(path: Path) -> bool:
    return path.name.lower().endswith(".gguf")


def real_place(dst: StrPath) -> Path:
    """The real place of `dst`. A link at `dst` itself is not followed: it is what gets replaced."""
    if not os.fspath(dst):
        raise ValueError("the destination is an empty path")
    path = Path(dst)
    # "link/" names the folder that the link leads to, as it does in a shell.
    if path.name in ("", "..") or (os.path.basename(dst) in ("", ".") and path.is_dir()):
        return Path(os.path.realpath(path))
    if not path.parent.is_dir():
        advice = "the folder of the destination doesn't exist. Make it first"
        raise FileNotFoundError(errno.ENOENT, advice, str(path.parent))
    return Path(os.path.realpath(path.parent)) / path.name


def check_file_name(dst: StrPath, example: str, subject: str = "source") -> None:
    """Refuse a folder as the place of one file, which might be called `example`."""
    # cp would write into the folder. We would replace it, with all that it holds.
    is_folder = os.path.isdir(dst)
    if is_folder or os.path.basename(dst) in ("", "."):
        raise ValueError(
            f"the destination {printable(dst)} {'is' if is_folder else 'names'} a folder, but the "
            f"{subject} is one file. Name the new file, such as {printable(Path(dst, example))}"
        )


def name_warnings(destination: Path, *, is_folder: bool) -> Iterator[str]:
    """Say so if a safetensors result's name promises something else."""
    suffix, name = destination.suffix.lower(), quoted(destination.name)
    if is_folder and (suffix in _FOREIGN_SUFFIXES or suffix == ".safetensors"):
        yield f"{name} is a folder of safetensors files, whatever its name says"
    elif suffix in _FOREIGN_SUFFIXES:
        yield f"{name} is a safetensors file, not {suffix}. Give it the suffix .safetensors"


def _check_apart(root: Path, sources: Iterable[Path], destination: Path) -> None:
    """Refuse a destination that would change the source, even through links."""
    shown, advice = printable(destination), "Convert to another place"
    if _same_file(destination, root):
        raise ValueError(f"the destination {shown} is the source. {advice}")
    if _lies_within(destination, root) and not is_gguf(destination):
        raise ValueError(
            f"the destination {shown} lies inside the source, {printable(root)}. {advice}"
        )
    for path in (root, *sources) if os.path.exists(destination) else ():
        if _lies_within(path, destination):
            raise ValueError(
                f"the destination {shown} holds the source {printable(path)}. {advice}"
            )


def _check_is_plain(path: Path) -> None:
    # /dev/stdout is such a link, and leads to a plain file when the output is redirected.
    is_descriptor = path.is_symlink() and re.search(
        r"^(/proc/\w+/|/dev/)?fd/\d+$", os.readlink(path)
    )
    if is_descriptor or (os.path.exists(path) and not path.is_file() and not path.is_dir()):
        raise ValueError(
            f"the destination {printable(path)} is a pipe, a socket or a device, where a "
            "result can't appear whole. Name a file"
        )
    if os.path.ismount(path):
        raise ValueError(
            f"the destination {printable(path)} is a mount point, which can't be replaced. "
            "Name a place inside it"
        )


def bystanders(destination: Path, written: Iterable[Path]) -> list[Path]:
    """What a folder holds besides the places `written`, and would lose by being replaced."""
    files = set(written)
    folders = {folder for file in files for folder in file.parents}
    lost = []
    pending = [Path()] if _is_real_folder(destination) else []
    while pending:
        folder = pending.pop()
        for place in (folder / name for name in os.listdir(destination / folder)):
            is_folder = _is_real_folder(destination / place)
            if place not in (folders if is_folder else files):
                lost.append(place)
            elif is_folder:
                pending.append(place)
    return sorted(lost)


def _checkpoint_of(place: Path) -> Path | None:
    """What a checkpoint's index and shards have in common, or its file if it has only one."""
    if indexes([place.name]) or visible([place.name], ".safetensors"):
        return place.parent / checkpoint_name(place.name)
    return None


def _is_working_folder(path: Path) -> bool:
    try:
        return _lies_within(Path.cwd(), path)
    except FileNotFoundError:  # it has been deleted
        return False


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _lies_within(path: Path, place: Path) -> bool:
    spellings = {Path(os.path.abspath(path)), Path(os.path.realpath(path))}
    return any(
        _same_file(p, place) for spelling in spellings for p in (spelling, *spelling.parents)
    )


def _same_file(first: Path, second: Path) -> bool:
    # Not by name: letter case and bind mounts give one place several.
    try:
        return os.path.samefile(first, second)
    except OSError:
        return False
