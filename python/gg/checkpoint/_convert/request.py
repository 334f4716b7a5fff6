"""The arguments of a conversion, checked and put in one form."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from gg.checkpoint._common.messages import StrPath, quoted
from gg.checkpoint._formats.gguf_types import TYPES_BY_NAME
from gg.checkpoint._models.recipes import MIXES, RECIPES, Recipe

_FLOAT_NAMES = {
    **dict.fromkeys(("float32", "fp32"), "F32"),
    **dict.fromkeys(("float16", "fp16", "half"), "F16"),
    "bfloat16": "BF16",
}
_FLOATS = "float32, float16 (fp16) or bfloat16 (bf16)"
FORMATS = list(dict.fromkeys(mix.base for mix in MIXES))
_MOST_BITS = 32
_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?) ?(?:([KMGT])(I)?)?B?", re.ASCII)


class Spelled(str):
    """A metadata value from the command line, whose type follows from its key."""

    __slots__ = ()


class Request(NamedTuple):
    source: Path
    recipe: Recipe | None  # without one, tensors are copied
    keep: Sequence[str]
    types: Mapping[str, str]
    dequantize: bool
    importance: Path | None
    adapter: Path | None
    metadata: Mapping[str, Any] | None
    split_size: int | None
    calibrate: bool
    bits: float | None
    text: Sequence[Path]

    @property
    def block_formats(self) -> list[str]:
        """Those that it names."""
        names = [self.recipe.base, *self.types.values()] if self.recipe else []
        return [name for name in names if TYPES_BY_NAME[name].dtype is None]

    def check(self, *, to_gguf: bool) -> None:
        """Refuse arguments that don't go together, or that would have no effect."""
        self._check_calibration(to_gguf)
        edits = _given(metadata=self.metadata is not None, split_size=self.split_size)
        if not to_gguf and (edits or self.block_formats):
            what = f"{edits[0]} is only for a GGUF result" if edits else self._needs_gguf()
            way_round = "leave it out" if edits else "choose float32, float16 or bfloat16"
            raise ValueError(f"{what}. Give the destination the suffix .gguf, or {way_round}")
        if self.recipe is None:
            changes = _given(
                types=self.types,
                dequantize=self.dequantize,
                importance=self.importance,
                adapter=self.adapter,
            )
            if changes:
                raise _no_dtype(f", and {changes[0]} needs it")
            if not edits:
                raise _no_dtype(". Only --set (metadata=) and --split-size can do without it")
        elif self.importance is not None and not self.block_formats:
            raise ValueError(
                f"importance guides only a quantised dtype, such as Q4_K_M, not {self.recipe.name}"
            )

    def _check_calibration(self, to_gguf: bool) -> None:
        option = "bits" if self.bits else "calibrate"
        if not self.calibrate:
            if self.text:
                raise ValueError("text is only for calibration. Add --calibrate (calibrate=True)")
        elif not to_gguf:
            raise ValueError(f"{option} is only for a GGUF result. End the destination in .gguf")
        elif self.recipe is None:
            raise ValueError("calibrate needs a quantised dtype (--dtype), such as Q4_K_M, or bits")
        elif not self.block_formats:
            raise ValueError(
                f"calibrate guides only a quantised dtype, such as Q4_K_M, not {self.recipe.name}"
            )
        elif self.importance is not None:
            raise ValueError(f"{option} measures the model itself. Leave out importance")

    def _needs_gguf(self) -> str:
        if self.recipe and self.recipe.is_quantized:
            return f"dtype is {self.recipe.name!r}, which only GGUF holds"
        return f"types names {self.block_formats[0]!r}, which only GGUF holds"


def _no_dtype(reason: str) -> ValueError:
    return ValueError(f"dtype (--dtype) is missing{reason}. Give one, such as bf16 or Q4_K_M")


def _given(**arguments: object) -> list[str]:
    return [name for name, value in arguments.items() if value]


def _spelling(dtype: object) -> tuple[str, str]:
    """As it was given, and as GGUF would have it."""
    # By name, since making a bfloat16 dtype would import ml_dtypes.
    name = getattr(dtype, "__name__", str(dtype)).lower().removeprefix("torch.")
    return name, _FLOAT_NAMES.get(name, name.upper())


def read_bits(bits: object) -> float | None:
    if bits is None:
        return None
    if isinstance(bits, bool) or not isinstance(bits, Real):
        raise TypeError(f"bits is {bits!r}; expected a number, such as 4.5")
    if not 0 < float(bits) <= _MOST_BITS:
        raise ValueError(f"bits is {bits}; expected the bits for each value, such as 4.5")
    return float(bits)


def read_recipe(dtype: object, *, pure: bool, has_bits: bool) -> Recipe | None:
    if has_bits:
        if other := _given(dtype=dtype is not None, pure=pure):
            raise ValueError(f"bits chooses the types itself. Leave out either it or {other[0]}")
        return RECIPES["Q8_0"].pure()  # until they are chosen
    if dtype is None:
        if pure:
            raise _no_dtype(", and pure needs it")
        return None
    given, name = _spelling(dtype)
    if name not in RECIPES:
        mixes = ", ".join(sorted(key for key, recipe in RECIPES.items() if recipe.is_quantized))
        is_fp8 = given.startswith(("f8", "fp8", "float8"))
        raise ValueError(
            f"dtype is {given!r}; expected {_FLOATS}, or for GGUF one of {mixes}"
            + ". A model in fp8 needs scales, which convert doesn't make" * is_fp8
        )
    return RECIPES[name].pure() if pure else RECIPES[name]


def read_keep(keep: str | Iterable[str]) -> list[str]:
    patterns = [keep] if isinstance(keep, str) else list(keep)
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"keep holds {pattern!r}; expected globs such as '*norm*'")
    return patterns


def read_types(types: Mapping[str, Any] | None) -> dict[str, str]:
    result = {}
    for glob, dtype in (read_mapping("types", types, "{'*ffn_down*': 'Q6_K'}") or {}).items():
        given, result[glob] = _spelling(dtype)
        if result[glob] not in (*_FLOAT_NAMES.values(), *FORMATS):
            raise ValueError(
                f"the type of {quoted(glob)} is {given!r}; expected {_FLOATS}, or for GGUF one "
                f"block format: {', '.join(FORMATS)}"
            )
    return result


def read_mapping(argument: str, value: object, example: str) -> dict[str, Any] | None:
    if value is None:
        return None
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise TypeError(f"{argument} must be a mapping whose keys are strings, such as {example}")
    return dict(value)


def read_path(argument: str, path: StrPath | None) -> Path | None:
    # An unset variable in a script gives "", which Path takes for the current folder.
    if path is not None and not os.fspath(path):
        raise ValueError(f"{argument} is an empty path")
    return None if path is None else Path(path)


def read_split_size(size: int | str | None) -> int | None:
    if size is None:
        return None
    nbytes = 0
    if match := _SIZE.fullmatch(str(size).strip().upper()):
        power = " KMGT".index(match[2] or " ")
        nbytes = round(float(match[1]) * (1024 if match[3] else 1000) ** power)
    if nbytes < 1:
        raise ValueError(
            f"split_size is {size!r}; expected bytes, or a size such as '500M' or '2G'"
        )
    return nbytes
