"""`convert`: check the request, plan the result, and write it in one piece."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gg._progress import share_bar
from gg.checkpoint._common.messages import StrPath, printable
from gg.checkpoint._common.resources import naming_limits
from gg.checkpoint._common.text_files import text_paths
from gg.checkpoint._convert import request as arguments
from gg.checkpoint._convert.plan import Plan
from gg.checkpoint._convert.report import Outcome, Report, make_report
from gg.checkpoint._convert.request import Request
from gg.checkpoint._convert.safetensors_plan import SafetensorsPlan
from gg.checkpoint._convert.stream import TensorStream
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

    from gg.checkpoint._convert.calibrated import Calibrator

OVERFLOW_MODES = ("raise", "saturate", "ieee")


def convert(
    src: StrPath,
    dst: StrPath,
    dtype: "DTypeLike | None" = None,
    *,
    keep: str | Iterable[str] = (),
    overflow: str = "raise",
    overwrite: bool = False,
    dequantize: bool = False,
    importance: StrPath | None = None,
    types: "Mapping[str, DTypeLike] | None" = None,
    pure: bool = False,
    bits: float | None = None,
    calibrate: bool = False,
    text: StrPath | Iterable[StrPath] | None = None,
    adapter: StrPath | None = None,
    metadata: Mapping[str, Any] | None = None,
    split_size: int | str | None = None,
    dry_run: bool = False,
) -> Report:
    """Convert a safetensors file, a GGUF file or a model folder to another type.

    `dtype` is float32, float16 or bfloat16. Float tensors are rounded once, to nearest; those that
    match a glob in `keep`, and all other tensors, are copied. `types` maps globs to types, and its
    first match wins over `dtype`. A value too large for its type is an OverflowError that names the
    tensor, unless `overflow` is "saturate" or "ieee" (infinity). Quantised and scaled fp8 weights
    are decoded only with `dequantize`. `adapter` is the folder of a PEFT LoRA to merge.

    If `dst` ends in .gguf, a GGUF file is written. `dtype` may then be one of llama-quantize's
    mixes, such as "Q8_0" or "Q4_K_M", or with `pure` its format alone, and `importance` the path of
    a llama.cpp importance matrix. `metadata` sets keys, or deletes those that it maps to None.
    `split_size`, in bytes or as "2G", writes numbered parts. With either of these two, `dtype` may
    be left out, and the tensors are copied.

    `calibrate` runs the model on text, and rounds each matrix to change its results least. `text`
    is the path of a plain text file, or several; without it, the model writes its own. `bits`
    stands in place of `dtype`: it calibrates, and chooses each tensor's type for the least
    divergence at that many bits per value. Both need the extra `torch`.

    Without them, memory use doesn't grow with the tensors. `dst` appears whole or not at all, and
    is replaced only with `overwrite`. With `dry_run`, nothing is written.

    Returns a dict of what was written and lost, the same that `gg convert --json` prints.
    """
    conversion = Conversion(
        *(src, dst, dtype, keep, overflow, overwrite),
        dequantize=dequantize,
        importance=importance,
        types=types,
        pure=pure,
        bits=bits,
        calibrate=calibrate,
        text=text,
        adapter=adapter,
        metadata=metadata,
        split_size=split_size,
    )
    with conversion:
        conversion.calibrate(dry_run=dry_run)
        return conversion.dry_run() if dry_run else conversion.run()


class Conversion(ExitStack):
    """A checked and planned conversion. Nothing is written until `run`, after `calibrate`."""

    def __init__(
        self,
        src: StrPath,
        dst: StrPath,
        dtype: "DTypeLike | None",
        keep: str | Iterable[str],
        overflow: str,
        overwrite: bool,
        *,
        dequantize: bool = False,
        importance: StrPath | None = None,
        types: "Mapping[str, DTypeLike] | None" = None,
        pure: bool = False,
        bits: float | None = None,
        calibrate: bool = False,
        text: StrPath | Iterable[StrPath] | None = None,
        adapter: StrPath | None = None,
        metadata: Mapping[str, Any] | None = None,
        split_size: int | str | None = None,
    ) -> None:
        super().__init__()
        request = Request(
            source=Path(src),
            recipe=arguments.read_recipe(dtype, pure=pure, has_bits=bits is not None),
            keep=arguments.read_keep(keep),
            types=arguments.read_types(types),
            dequantize=dequantize,
            importance=arguments.read_path("importance", importance),
            adapter=arguments.read_path("adapter", adapter),
            metadata=arguments.read_mapping("metadata", metadata, "{'general.name': 'tuned'}"),
            split_size=arguments.read_split_size(split_size),
            calibrate=calibrate or bits is not None,
            bits=arguments.read_bits(bits),
            text=text_paths(text),
        )
        if overflow not in OVERFLOW_MODES:
            raise ValueError(f"overflow is {overflow!r}; expected {', '.join(OVERFLOW_MODES)}")
        self._overflow, self._overwrite, self._dst = overflow, overwrite, dst
        self._place = place = real_place(dst)
        request.check(to_gguf=is_gguf(place))
        self._calibrator: Calibrator | None = None
        if request.calibrate:  # Without torch, this fails before any work.
            from gg.checkpoint._convert import calibrated
        with naming_limits(src):
            self._take(_plan(request, place))
            if request.calibrate:
                self._calibrator = calibrated.Calibrator(self._plan)
        self.source_bytes = sum(move.source.stored_bytes for move in self._plan.moves)

    def _take(self, plan: Plan) -> None:
        self._plan, place, dst = plan, self._place, self._dst
        if is_gguf(place) or (plan.root.is_dir() and not plan.is_folder):
            check_file_name(dst, "model.gguf" if is_gguf(place) else "model.safetensors", "result")
        elif not plan.is_folder:
            check_file_name(dst, plan.root.name)

        self._is_split = not plan.is_folder and len(plan.tensor_files) > 1
        paths = [place.parent / part for part in plan.tensor_files] if self._is_split else [place]
        places = plan.places if plan.is_folder else None
        sources = [*plan.sources, *plan.request.text]
        self._destination = Destination(paths, self._overwrite, plan.root, sources, places)
        self._warnings = list(name_warnings(place, is_folder=plan.is_folder))

    def calibrate(
        self, announce: Callable[["Calibrator"], None] = lambda calibrator: None, *, dry_run: bool
    ) -> None:
        """If the request asks for it. A dry run goes only as far as it must to know the types."""
        calibrator, request = self._calibrator, self._plan.request
        if calibrator is None or (dry_run and not request.bits):
            return
        if not dry_run:
            self._destination.check()
        # Beside the result, since the system's folder for temporary files may be in memory.
        self.callback(calibrator.open_shelf(self._place.parent if not dry_run else None).close)
        announce(calibrator)
        with naming_limits(request.source), share_bar() as advance:
            if chosen := calibrator.choose(advance):
                self._take(_plan(request, self._place, chosen))
            if not dry_run:
                self._destination.check()  # whose parts may be others now
                calibrator.quantize(self._plan, advance)

    def dry_run(self) -> Report:
        """Report all that follows from the headers."""
        try:
            self._destination.check()
        except FileExistsError as error:  # which needn't keep anyone from asking for a size
            self._warnings.append(f"{printable(error.filename)}: {error.strerror}")
        return self._report(None)

    def run(self, advance: Callable[[int], None] = lambda nbytes: None) -> Report:
        """Write the result. `advance` hears of each part of `source_bytes` as it is done."""
        plan = self._plan
        nbytes = sum(move.target.nbytes for move in plan.moves)
        with new_results(self._destination, nbytes, self._warnings.append) as built:
            paths = built if self._is_split else [built[0] / place for place in plan.places]
            outcome = self._write(dict(zip(plan.places, paths, strict=True)), advance)
        return self._report(outcome)

    def _report(self, outcome: Outcome | None) -> Report:
        calibration = self._calibrator.report(self._warnings) if self._calibrator else None
        return make_report(self._plan, outcome, self._warnings, calibration)

    def _write(self, paths: Mapping[Path, Path], advance: Callable[[int], None]) -> Outcome:
        plan = self._plan
        stream = TensorStream(self._overflow, advance, bool(plan.request.block_formats))
        for place, tensor_file in plan.tensor_files.items():
            stream.write(tensor_file, paths[place])
        for place, content in plan.rewritten.items():
            with new_file(paths[place]) as output:
                output.write(content)
        for place, original in plan.copied.items():
            with original.open("rb") as old, new_file(paths[place]) as new:
                shutil.copyfileobj(old, new)
        return stream.outcome


def _plan(request: Request, destination: Path, chosen: Mapping[str, str] | None = None) -> Plan:
    if request.recipe and not is_gguf(destination):
        return SafetensorsPlan(request, request.recipe.base)
    from gg.checkpoint._convert.gguf_plan import GgufPlan  # nothing else needs all that it imports

    return GgufPlan(request, destination, chosen)
