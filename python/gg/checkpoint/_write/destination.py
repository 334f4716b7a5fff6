"""Which places may take a result, and what replacing one would cost."""

import errno
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from gg.checkpoint._common.messages import StrPath, printable, quoted
from gg.checkpoint._read.folders import WEIGHT_SUFFIXES

_FOREIGN_SUFFIXES = (WEIGHT_SUFFIXES | {".npy", ".pkl", ".zip", ".json"}) - {
    ".safetensors",
    ".gguf",
}


def real_place(dst: StrPath) -> Path:
    """The real place of `dst`. A link at `dst` itself is not followed: it is what gets replaced."""
    if not os.fspath(dst):
        raise ValueError("the destination is an empty path")
    path = Path(dst)
    if path.name in ("", ".."):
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


def check_apart(root: Path, sources: Iterable[Path], destination: Path) -> None:
    """Refuse a destination that would change the source, even through links."""
    shown, advice = printable(destination), "Convert to another place"
    if _same_file(destination, root):
        raise ValueError(f"the destination {shown} is the source. {advice}")
    if _lies_within(destination, root):
        raise ValueError(
            f"the destination {shown} lies inside the source, {printable(root)}. {advice}"
        )
    for path in (root, *sources) if os.path.exists(destination) else ():
        if _lies_within(path, destination):
            raise ValueError(
                f"the destination {shown} holds the source {printable(path)}. {advice}"
            )


def bystanders(destination: Path, written: Iterable[Path]) -> list[str]:
    """What a folder holds besides the places `written`, and would lose by being replaced."""
    files = set(written)
    folders = {folder for file in files for folder in file.parents}
    lost: list[str] = []
    pending = [Path()] if _is_real_folder(destination) else []
    while pending:
        folder = pending.pop()
        for place in (folder / name for name in os.listdir(destination / folder)):
            if not _is_real_folder(destination / place):
                lost += [] if place in files else [place.as_posix()]
            elif place in folders:
                pending.append(place)
            else:
                lost.append(f"{place.as_posix()}/")
    return sorted(lost)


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
