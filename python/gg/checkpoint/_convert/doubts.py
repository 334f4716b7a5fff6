"""Warnings about tensors that a conversion may treat otherwise than their owner would."""

import glob
import re
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from gg.checkpoint._common.messages import counted, printable, some_of
from gg.checkpoint._formats.header import TensorEntry
from gg.checkpoint._sources.scaled_weights import DEQUANTIZE, packed_companions

_HALF_TYPES = ("F16", "BF16")
_WIDE_TYPES = ("F32", "F64")
_MOST_GLOBS = 20


def tensor_warnings(moves: Sequence[tuple[TensorEntry, TensorEntry]]) -> Iterator[str]:
    """`moves` has each tensor of one checkpoint, as it is and as it will be."""
    tensors = [source for source, _ in moves]
    cast = {source.name: target for source, target in moves if source.type != target.type}
    cast_names = list(cast)

    copied = [tensor for tensor in tensors if tensor.name not in cast]
    if narrow := [t.name for t in copied if re.match(r"F[468](_|$)", t.type.name)]:
        yield (
            f"{counted(len(narrow), 'tensor')} of fp8 or a narrower type copied, not converted: "
            f"{some_of(narrow)}. To convert fp8, pass {DEQUANTIZE}"
        )
    if unknown := [tensor.name for tensor in copied if not tensor.type.is_known]:
        yield f"{counted(len(unknown), 'tensor')} of an unknown type copied: {some_of(unknown)}"

    rounded = {s.name for s, t in moves if s.type != t.type and not _holds(t, s)}
    companions = [
        tensor.name
        for tensor, _ in packed_companions(tensors)
        if tensor.name in rounded and tensor.name.rpartition(".")[2] != "bias"
    ]
    if companions:
        yield (
            f"{counted(len(companions), 'tensor')} rounded beside integer or fp8 weights: "
            f"{some_of(companions)}. If these are scales or offsets, spare them with "
            f"{_keep_options(companions, cast_names)}"
        )

    halves = sum(tensor.size for tensor in tensors if tensor.type.name in _HALF_TYPES)
    wide = [tensor for tensor in tensors if tensor.type.name in _WIDE_TYPES]
    narrowed = [t.name for t in wide if t.name in cast and cast[t.name].type.name in _HALF_TYPES]
    if narrowed and halves > sum(tensor.size for tensor in wide):
        kinds = " and ".join(sorted({str(tensor.type.dtype) for tensor in wide}))
        yield (
            f"{counted(len(narrowed), kinds + ' tensor')} rounded in a mostly 16-bit model, which "
            f"may need the precision: {some_of(narrowed)}. Spare them with "
            f"{_keep_options(narrowed, cast_names)}"
        )


def _holds(target: TensorEntry, source: TensorEntry) -> bool:
    """Whether every value of the source's float type is one of the target's."""
    return target.type.block_bytes > source.type.block_bytes


def _keep_options(names: list[str], cast_names: list[str]) -> str:
    """Options for a shell that match `names`, and no other tensor that would be cast."""
    layers: dict[str, list[str]] = {}
    for name in names:
        layers.setdefault(re.sub(r"\d+", "*", glob.escape(name)), []).append(name)
    others = set(cast_names) - set(names)
    globs: list[str] = []
    for pattern, members in layers.items():
        fits = len(members) > 1 and len(globs) < _MOST_GLOBS
        if fits and not any(fnmatchcase(other, pattern) for other in others):
            globs.append(pattern)
        else:
            globs += map(glob.escape, members)
    options = " ".join(f"--keep {shlex.quote(printable(each))}" for each in globs[:_MOST_GLOBS])
    return options + (" and so on" if len(globs) > _MOST_GLOBS else "")
