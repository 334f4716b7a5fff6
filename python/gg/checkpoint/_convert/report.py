"""What a conversion did and lost, as plain data that is also its JSON."""

from collections import Counter
from typing import NamedTuple, TypedDict

from gg.checkpoint._common.messages import counted, quoted, some_of
from gg.checkpoint._convert.plan import Plan
from gg.checkpoint._formats.gguf_types import TYPES_BY_NAME

LEFT_OUT = "Left out: "


class TensorLoss(TypedDict):
    name: str
    file: str
    values: int
    changed: int  # the next three are among these
    flushed: int
    saturated: int
    overflowed: int
    largest_error: float  # absolute, and apart from the values that didn't fit


class QuantizedTensor(TypedDict):
    name: str
    type: str
    values: int
    relative_error: float  # the RMS of the errors, over that of the values


class Choice(TypedDict):
    name: str
    type: str
    divergences: dict[str, float]  # what each type that fits was estimated to cost


class CalibrationReport(TypedDict):
    text: str  # "own" or "given"
    tokens: int
    bits: float | None
    choices: list[Choice]
    uncalibrated_tensors: list[str]
    unused_experts: dict[str, list[int]]
    unused_columns: dict[str, list[int]]


class Outcome(NamedTuple):
    """What came to light while the tensors were written."""

    losses: list[TensorLoss]
    quantized: list[QuantizedTensor]
    not_finite: list[str]


class Report(TypedDict):
    dtype: str | None  # None if the tensors are copied
    tensors_cast: int
    tensors_quantized: int
    tensors_copied: int
    tensors_decoded: int  # among the cast and the quantised ones
    tensors_merged: int  # the same
    types: dict[str, int]
    tensor_types: dict[str, str]
    source_bytes: int
    result_bytes: int
    file_bytes: int
    bits_per_value: float
    values: int
    changed: int
    flushed: int
    saturated: int
    overflowed: int
    worst_tensors: list[TensorLoss]
    quantized_tensors: list[QuantizedTensor]
    files: list[str]
    left_out: list[str]
    unmatched_keep: list[str]
    calibration: CalibrationReport | None
    dry_run: bool
    warnings: list[str]


def make_report(
    plan: Plan, outcome: Outcome | None, warnings: list[str], calibration: CalibrationReport | None
) -> Report:
    """A dry run has no outcome."""
    moves, recipe = plan.moves, plan.request.recipe
    losses, quantized, not_finite = outcome or ([], [], [])
    in_blocks, copied = sum(m.is_quantized for m in moves), sum(m.is_copied for m in moves)
    result_bytes = sum(move.target.nbytes for move in moves)
    if not_finite:
        holders = f"{counted(len(not_finite), 'tensor')}: {some_of(not_finite)}"
        warnings = [f"the result has NaNs or infinities, in {holders}", *warnings]
    files = [place.as_posix() for place in plan.places if place.name]
    left_out = [place.as_posix() for place in plan.left_out]
    unmatched = [f"--keep {quoted(pattern)} matches no tensor" for pattern in plan.unmatched_keep]
    unmatched += (f"--type {quoted(glob)} is given to no tensor" for glob in plan.unmatched_types)
    omissions = [LEFT_OUT + some_of(left_out, shown=20)] if left_out else []
    dtype = (TYPES_BY_NAME[recipe.base].dtype or recipe.name) if recipe else None
    return Report(
        dtype="mixed" if plan.request.bits else dtype,
        tensors_cast=len(moves) - in_blocks - copied,
        tensors_quantized=in_blocks,
        tensors_copied=copied,
        tensors_decoded=sum(move.source.is_decoded for move in moves),
        tensors_merged=sum(move.source.is_merged for move in moves),
        types=dict(Counter(move.target.type.name for move in moves).most_common()),
        tensor_types=_tensor_types(plan),
        source_bytes=sum(move.source.stored_bytes for move in moves),
        result_bytes=result_bytes,
        file_bytes=plan.file_bytes,
        bits_per_value=8 * result_bytes / max(sum(move.target.size for move in moves), 1),
        values=sum(loss["values"] for loss in losses),
        changed=sum(loss["changed"] for loss in losses),
        flushed=sum(loss["flushed"] for loss in losses),
        saturated=sum(loss["saturated"] for loss in losses),
        overflowed=sum(loss["overflowed"] for loss in losses),
        worst_tensors=sorted((loss for loss in losses if loss["changed"]), key=_harm, reverse=True),
        quantized_tensors=sorted(quantized, key=lambda tensor: -tensor["relative_error"]),
        files=sorted(files),
        left_out=left_out,
        unmatched_keep=plan.unmatched_keep,
        calibration=calibration,
        dry_run=outcome is None,
        warnings=[*plan.warnings, *unmatched, *warnings, *omissions],
    )


def _tensor_types(plan: Plan) -> dict[str, str]:
    """The parts of a pipeline repeat each other's names, so each has its subfolder before it."""
    return {
        "".join(f"{part}/" for part in place.parent.parts) + move.target.name: move.target.type.name
        for place, file in plan.tensor_files.items()
        for move in file.moves
    }


def _harm(loss: TensorLoss) -> tuple[int, int, float]:
    return loss["saturated"] + loss["overflowed"], loss["flushed"], loss["largest_error"]
