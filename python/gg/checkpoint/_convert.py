"""`convert`: check the request, plan the result, and write it in one piece."""

import errno
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from gg.checkpoint import _safetensors
from gg.checkpoint._header import StorageType
from gg.checkpoint._messages import StrPath, printable, readable_size
from gg.checkpoint._plan import Plan
from gg.checkpoint._report import Report, TensorLoss, make_report
from gg.checkpoint._staging import staged
from gg.checkpoint._stream import TensorStream

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

OVERFLOW_MODES = ("raise", "saturate", "ieee")
_TARGET_NAMES = {
    "F32": ("float32", "fp32", "f32"),
    "F16": ("float16", "fp16", "f16", "half"),
    "BF16": ("bfloat16", "bf16"),
}
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def convert(
    src: StrPath,
    dst: StrPath,
    dtype: "DTypeLike",
    *,
    keep: str | Iterable[str] = (),
    overflow: str = "raise",
    overwrite: bool = False,
) -> Report:
    """Convert a safetensors file or a model folder to float32, float16 or bfloat16.

    Float tensors are rounded once, to nearest; those that match a glob in `keep`, and all other
    tensors, are copied. A value too large for `dtype` is an OverflowError that names the tensor,
    unless `overflow` is "saturate" or "ieee" (infinity). Memory use doesn't grow with the tensors.
    `dst` appears whole or not at all, and is replaced only with `overwrite`.

    Returns a dict of what was written and lost, the same that `gg convert --json` prints.
    """
    return Conversion(src, dst, dtype, keep, overflow, overwrite).run()


class Conversion:
    """A checked and planned conversion. Nothing is written until `run`."""

    def __init__(
        self,
        src: StrPath,
        dst: StrPath,
        dtype: "DTypeLike",
        keep: str | Iterable[str],
        overflow: str,
        overwrite: bool,
    ) -> None:
        self._target = _target_type(dtype)
        if overflow not in OVERFLOW_MODES:
            raise ValueError(f"overflow is {overflow!r}; expected {', '.join(OVERFLOW_MODES)}")
        if sys.byteorder != "little":
            raise ValueError("converting needs a little-endian machine, as safetensors files are")
        self._overflow = overflow
        self._overwrite = overwrite
        self._destination = _destination(dst)
        self._plan = Plan(Path(src), self._target, _patterns(keep))
        _check_apart(self._plan, self._destination)
        self.source_bytes = sum(move.source.nbytes for move in self._plan.moves)

    def run(self, advance: Callable[[int], None] = lambda nbytes: None) -> Report:
        """Write the result. `advance` hears of each part of `source_bytes` as it is done."""
        try:
            with staged(self._destination, overwrite=self._overwrite) as result:
                losses = self._write(result, advance)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            needed = readable_size(sum(move.target.nbytes for move in self._plan.moves))
            cause = f"{error.strerror}: the result needs {needed}. Nothing was written"
            raise OSError(error.errno, cause, str(self._destination)) from None
        return make_report(self._plan, str(self._target.dtype), losses)

    def _write(self, result: Path, advance: Callable[[int], None]) -> list[TensorLoss]:
        plan, stream = self._plan, TensorStream(self._overflow, advance)
        for place, tensor_file in plan.tensor_files.items():
            with _new_file(result / place) as output:
                label = place.as_posix() if plan.is_folder else plan.root.name
                stream.write(tensor_file, output, label)
        for place, content in plan.rewritten.items():
            with _new_file(result / place) as output:
                output.write(content)
        for place in plan.copied:
            with (plan.root / place).open("rb") as source, _new_file(result / place) as output:
                shutil.copyfileobj(source, output)
        return stream.losses


@contextmanager
def _new_file(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        yield file
        # Some file systems report a full disk only here, and the rename must not outrun the data.
        file.flush()
        os.fsync(file.fileno())


def _target_type(dtype: object) -> StorageType:
    # By name, since making a bfloat16 dtype would import ml_dtypes.
    name = getattr(dtype, "__name__", str(dtype)).lower()
    for type_name, spellings in _TARGET_NAMES.items():
        if name in spellings:
            return _safetensors.TYPES[type_name]
    raise ValueError(f"dtype is {name!r}; expected float32, float16 (fp16) or bfloat16 (bf16)")


def _patterns(keep: str | Iterable[str]) -> list[str]:
    patterns = [keep] if isinstance(keep, str) else list(keep)
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"keep holds {pattern!r}; expected globs such as '*norm*'")
    return patterns


def _destination(dst: StrPath) -> Path:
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


def _check_apart(plan: Plan, destination: Path) -> None:
    """Refuse a destination that would change the source, even through links."""
    shown, source = printable(destination), printable(plan.root)
    advice = "Convert to another place"
    if _same_file(destination, plan.root):
        raise ValueError(f"the destination {shown} is the source. {advice}")
    if _lies_within(destination, plan.root):
        raise ValueError(f"the destination {shown} lies inside the source, {source}. {advice}")
    for path in (plan.root, *plan.sources):
        if _lies_within(path, destination):
            raise ValueError(
                f"the destination {shown} holds the source {printable(path)}. {advice}"
            )
    # cp would write into the folder. We would replace it, with all that it holds.
    if not plan.is_folder and destination.is_dir():
        example = printable(destination / plan.root.name)
        raise ValueError(
            f"the destination {shown} is a folder, but the source is one file. "
            f"Name the new file, such as {example}"
        )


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
