"""`convert`: check the request, plan the result, and write it in one piece."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from gg.checkpoint._common.messages import StrPath
from gg.checkpoint._common.resources import naming_limits
from gg.checkpoint._convert.plan import Plan, Request
from gg.checkpoint._convert.report import Outcome, Report, make_report
from gg.checkpoint._convert.safetensors_plan import SafetensorsPlan
from gg.checkpoint._convert.stream import TensorStream
from gg.checkpoint._models.recipes import RECIPES, Recipe
from gg.checkpoint._write.destination import (
    Destination,
    check_file_name,
    is_gguf,
    name_warnings,
    real_place,
)
from gg.checkpoint._write.output import new_file, new_results

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

OVERFLOW_MODES = ("raise", "saturate", "ieee")
_FLOAT_NAMES = {
    **dict.fromkeys(("float32", "fp32"), "F32"),
    **dict.fromkeys(("float16", "fp16", "half"), "F16"),
    "bfloat16": "BF16",
}


def convert(
    src: StrPath,
    dst: StrPath,
    dtype: "DTypeLike",
    *,
    keep: str | Iterable[str] = (),
    overflow: str = "raise",
    overwrite: bool = False,
    dequantize: bool = False,
    importance: StrPath | None = None,
) -> Report:
    """Convert a safetensors file, a GGUF file or a model folder to another type.

    `dtype` is float32, float16 or bfloat16. If `dst` ends in .gguf, a GGUF file is written, and
    `dtype` may also be a block format or a mix, such as "Q8_0" or "Q4_K_M", with `importance` the
    path of a llama.cpp importance matrix. Quantised and scaled fp8 weights are decoded only with
    `dequantize`.

    Float tensors are rounded once, to nearest; those that match a glob in `keep`, and all other
    tensors, are copied. A value too large for `dtype` is an OverflowError that names the tensor,
    unless `overflow` is "saturate" or "ieee" (infinity). Memory use doesn't grow with the tensors.
    `dst` appears whole or not at all, and is replaced only with `overwrite`.

    Returns a dict of what was written and lost, the same that `gg convert --json` prints.
    """
    return Conversion(src, dst, dtype, keep, overflow, overwrite, dequantize, importance).run()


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
        dequantize: bool = False,
        importance: StrPath | None = None,
    ) -> None:
        recipe = _recipe(dtype)
        if overflow not in OVERFLOW_MODES:
            raise ValueError(f"overflow is {overflow!r}; expected {', '.join(OVERFLOW_MODES)}")
        self._overflow = overflow
        self._overwrite = overwrite
        self._destination = real_place(dst)
        to_gguf = is_gguf(self._destination)
        if recipe.is_quantized and not to_gguf:
            raise ValueError(
                f"dtype is {recipe.name!r}, which only GGUF holds. Give the destination the "
                "suffix .gguf, or choose float32, float16 or bfloat16"
            )
        if importance is not None and not recipe.is_quantized:
            raise ValueError(
                f"importance guides only a quantised dtype, such as Q4_K_M, not {recipe.name}"
            )
        matrix = None if importance is None else Path(importance)
        request = Request(Path(src), recipe, _patterns(keep), dequantize, matrix)
        with naming_limits(src):
            self._plan = plan = _gguf_plan(request) if to_gguf else SafetensorsPlan(request)
        if to_gguf or (plan.root.is_dir() and not plan.is_folder):
            example = "model.gguf" if to_gguf else "model.safetensors"
            check_file_name(dst, example, "result")
        elif not plan.is_folder:
            check_file_name(dst, plan.root.name)
        self.source_bytes = sum(move.source.stored_bytes for move in plan.moves)

    def run(self, advance: Callable[[int], None] = lambda nbytes: None) -> Report:
        """Write the result. `advance` hears of each part of `source_bytes` as it is done."""
        plan, destination = self._plan, self._destination
        warnings = list(name_warnings(destination, is_folder=plan.is_folder))
        nbytes = sum(move.target.nbytes for move in plan.moves)
        places = plan.places if plan.is_folder else None
        target = Destination([destination], self._overwrite, plan.root, plan.sources, places)
        with new_results(target, nbytes, warnings.append) as (result,):
            outcome = self._write(result, advance)
        return make_report(plan, outcome, warnings)

    def _write(self, result: Path, advance: Callable[[int], None]) -> Outcome:
        plan = self._plan
        stream = TensorStream(self._overflow, advance, plan.request.recipe.is_quantized)
        for place, tensor_file in plan.tensor_files.items():
            stream.write(tensor_file, result / place)
        for place, content in plan.rewritten.items():
            with new_file(result / place) as output:
                output.write(content)
        for place in plan.copied:
            with (plan.root / place).open("rb") as old, new_file(result / place) as new:
                shutil.copyfileobj(old, new)
        return stream.outcome


def _gguf_plan(request: Request) -> Plan:
    from gg.checkpoint._convert.gguf_plan import GgufPlan  # nothing else needs all that it imports

    return GgufPlan(request)


def _recipe(dtype: object) -> Recipe:
    # By name, since making a bfloat16 dtype would import ml_dtypes.
    name = getattr(dtype, "__name__", str(dtype)).lower().removeprefix("torch.")
    recipe = RECIPES.get(_FLOAT_NAMES.get(name, name.upper()))
    if recipe is None:
        formats = ", ".join(each.name for each in RECIPES.values() if each.is_quantized)
        is_fp8 = name.startswith(("f8", "fp8", "float8"))
        raise ValueError(
            f"dtype is {name!r}; expected float32, float16 (fp16) or bfloat16 (bf16), "
            f"or for GGUF one of {formats}"
            + ". A model in fp8 needs scales, which convert doesn't make"
            * is_fp8
        )
    return recipe


def _patterns(keep: str | Iterable[str]) -> list[str]:
    patterns = [keep] if isinstance(keep, str) else list(keep)
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise TypeError(f"keep holds {pattern!r}; expected globs such as '*norm*'")
    return patterns
