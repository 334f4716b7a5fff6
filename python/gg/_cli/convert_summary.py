"""What `gg convert` prints of its report."""

import os
from collections.abc import Iterator

from gg._cli.table import table_lines
from gg.checkpoint._common.messages import counted, printable, readable_size
from gg.checkpoint._convert.report import LEFT_OUT, Choice, Report

_WORST_SHOWN = 5


def summary_lines(report: Report, destination: str) -> Iterator[str]:
    quantized, decoded = report["tensors_quantized"], report["tensors_decoded"]
    calibration = report["calibration"]
    if calibration and calibration["choices"]:
        yield from _describe_choices(calibration["choices"])
        yield ""
    elif report["dry_run"]:
        yield from table_lines(("tensor", "type"), "<<", list(report["tensor_types"].items()))
        yield ""
    yield (
        f"{'Would write' if report['dry_run'] else 'Wrote'} {_result(report, destination)}: "
        f"{_work(report)}, "
        f"{readable_size(report['source_bytes'])} -> {readable_size(report['result_bytes'])}"
    )
    yield from (warning for warning in report["warnings"] if warning.startswith(LEFT_OUT))
    if report["dry_run"]:
        yield _bits(report)
        files = counted(len(report["files"]) or 1, "file")
        yield f"{report['file_bytes']:,} bytes in {files}. Nothing was written."
        return
    if calibration:
        text = "its own" if calibration["text"] == "own" else "the given"
        yield f"Calibrated on {calibration['tokens']:,} tokens of {text} text."
        yield _bits(report)  # A weight's own error says little of a calibrated model.
    elif quantized:
        yield from _describe_quantization(report)
    if report["changed"]:
        yield from [""] * bool(quantized)
        yield from _describe_casts(report)
    elif not quantized and report["dtype"]:
        kind = "merged" if report["tensors_merged"] else "decoded" if decoded else None
        yield f"No {kind} value was rounded." if kind else "No value changed."


def _result(report: Report, destination: str) -> str:
    if report["files"] and destination.lower().endswith(".gguf"):
        first = os.path.join(os.path.dirname(destination), report["files"][0])
        return f"{printable(first)} and {counted(len(report['files']) - 1, 'more part')}"
    return printable(destination)


def _work(report: Report) -> str:
    dtype, quantized, cast = report["dtype"], report["tensors_quantized"], report["tensors_cast"]
    if dtype is None:
        return f"{counted(report['tensors_copied'], 'tensor')} copied" + f", {cast:,} cast" * bool(
            cast
        )
    if dtype.isupper() or report["calibration"]:
        types = "mixed types" if dtype == "mixed" else dtype
        done = f"{counted(quantized, 'tensor')} quantised to {types}, {cast:,} cast"
    else:
        done = f"{counted(cast, 'tensor')} cast to {dtype}"
        done += f", {quantized:,} quantised" * bool(quantized)
    steps = (
        (report["tensors_decoded"], "decoded"),
        (report["tensors_merged"], "merged with the adapter"),
    )
    if first := ", ".join(f"{count:,} {step}" for count, step in steps if count):
        done += f" ({first} first)"
    return f"{done}, {report['tensors_copied']:,} copied"


def _describe_choices(choices: list[Choice]) -> Iterator[str]:
    prices = (choice["divergences"].get(choice["type"]) for choice in choices)
    rows = [
        (choice["name"], choice["type"], "not measured" if price is None else f"{price:.6f}")
        for choice, price in zip(choices, prices, strict=True)
    ]
    yield from table_lines(("tensor", "type", "estimated divergence"), "<<>", rows)


def _bits(report: Report) -> str:
    types = ", ".join(f"{count:,} {printable(name)}" for name, count in report["types"].items())
    return f"{report['bits_per_value']:.2f} bits per value: {types}"


def _describe_quantization(report: Report) -> Iterator[str]:
    yield _bits(report)
    yield ""
    yield from table_lines(
        ("worst tensors", "type", "relative error"),
        "<<>",
        [
            (tensor["name"], tensor["type"], f"{tensor['relative_error']:.2%}")
            for tensor in report["quantized_tensors"][:_WORST_SHOWN]
        ],
    )


def _describe_casts(report: Report) -> Iterator[str]:
    # One of the two is always zero.
    too_large = "overflowed" if report["overflowed"] else "saturated"
    yield (
        f"{report['changed']:,} of {counted(report['values'], 'value')} changed "
        f"({100 * report['changed'] / report['values']:.3g}%): "
        f"{report['flushed']:,} flushed to zero, "
        f"{report['overflowed'] + report['saturated']:,} {too_large}"
    )
    yield ""
    yield from table_lines(
        ("worst tensors", "changed", "flushed", too_large, "largest error"),
        "<>>>>",
        [
            (
                loss["name"],
                f"{loss['changed']:,}",
                f"{loss['flushed']:,}",
                f"{loss['overflowed'] + loss['saturated']:,}",
                f"{loss['largest_error']:.3g}",
            )
            for loss in report["worst_tensors"][:_WORST_SHOWN]
        ],
    )
