"""`gg convert`: change the type of a model file or folder, or quantise it to GGUF."""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NoReturn

from gg._progress import progress_bar

if TYPE_CHECKING:
    from gg.checkpoint._convert.report import Report

HELP = "convert a model file or folder to float32, fp16 or bf16, or quantise it to GGUF"

_WORST_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("src", metavar="SRC", help="a safetensors or GGUF file, or a model folder")
    parser.add_argument("dst", metavar="DST", help="the file or folder to make; NAME.gguf for GGUF")
    parser.add_argument(
        "--dtype",
        help="float32, fp16 or bf16; for GGUF also llama-quantize's Q2_K, Q2_K_S, Q3_K_S/M/L, "
        "Q4_K_S/M, Q5_K_S/M, Q6_K, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, IQ4_NL, IQ4_XS or MXFP4_MOE. "
        "With --set or --split-size it may be left out, to copy the tensors",
    )
    parser.add_argument(
        "--pure", action="store_true", help="give the layers one format, rather than a mix"
    )
    parser.add_argument(
        "--type",
        action="append",
        default=[],
        type=_pair,
        metavar="GLOB=TYPE",
        help="the type of the tensors that match, as in --type '*ffn_down*=Q6_K'; may be repeated, "
        "and the first match wins",
    )
    parser.add_argument(
        "--importance", metavar="FILE", help="an importance matrix from llama-imatrix"
    )
    parser.add_argument("--adapter", metavar="FOLDER", help="a PEFT LoRA to merge")
    parser.add_argument(
        "--dequantize",
        action="store_true",
        help="decode weights that are ggml's blocks, fp8 or MXFP4",
    )
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="GLOB",
        help="leave the tensors that match as they are, as in --keep '*norm*'; may be repeated",
    )
    parser.add_argument(
        "--overflow",
        choices=("raise", "saturate", "ieee"),
        default="raise",
        help="for a value too large for the type: stop (the default), clamp it, or write infinity",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_pair,
        metavar="KEY=VALUE",
        help="set a key of a GGUF's metadata, or with KEY=null delete it; may be repeated",
    )
    parser.add_argument(
        "--split-size", metavar="SIZE", help="write a GGUF in parts of at most SIZE, such as 2G"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="show each tensor's type and the size; write nothing"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace DST if it exists")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def _pair(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not (name and sign):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def run(args: argparse.Namespace) -> int:
    from gg.checkpoint._convert.conversion import Conversion
    from gg.checkpoint._convert.report import LEFT_OUT
    from gg.checkpoint._convert.request import Spelled

    types: dict[str, str] = {}
    for glob, name in args.type:
        types.setdefault(glob, name)
    conversion = Conversion(
        *(args.src, args.dst, args.dtype, args.keep, args.overflow, args.overwrite),
        dequantize=args.dequantize,
        importance=args.importance,
        types=types,
        pure=args.pure,
        adapter=args.adapter,
        metadata={key: Spelled(value) for key, value in args.set} or None,
        split_size=args.split_size,
    )
    if args.dry_run:
        report = conversion.dry_run()
    else:
        with _unwind_when_terminated(), progress_bar(conversion.source_bytes) as advance:
            report = conversion.run(advance)
    for warning in report["warnings"]:
        if args.json or not warning.startswith(LEFT_OUT):  # the summary has that line
            print(f"gg convert: warning: {warning}", file=sys.stderr)
    print(json.dumps(report, indent=2) if args.json else "\n".join(_describe(report, args.dst)))
    return 0


@contextmanager
def _unwind_when_terminated() -> Iterator[None]:
    """Let `kill` and a closed terminal remove the partial result, as Ctrl-C does."""

    def unwind(number: int, frame: object) -> NoReturn:
        raise SystemExit(128 + number)

    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for name in ("SIGTERM", "SIGHUP"):
                number = getattr(signal, name, None)
                if number and signal.getsignal(number) == signal.SIG_DFL:  # not under nohup
                    handlers.callback(signal.signal, number, signal.signal(number, unwind))
        yield


def _describe(report: Report, destination: str) -> Iterator[str]:
    from gg._cli.table import table_lines
    from gg.checkpoint._common.messages import counted, readable_size
    from gg.checkpoint._convert.report import LEFT_OUT

    quantized, decoded = report["tensors_quantized"], report["tensors_decoded"]
    if report["dry_run"]:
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
    if quantized:
        yield from _describe_quantization(report)
    if report["changed"]:
        yield from [""] * bool(quantized)
        yield from _describe_casts(report)
    elif not quantized:
        kind = "merged" if report["tensors_merged"] else "decoded" if decoded else None
        yield f"No {kind} value was rounded." if kind else "No value changed."


def _result(report: Report, destination: str) -> str:
    from gg.checkpoint._common.messages import counted, printable

    if report["files"] and destination.lower().endswith(".gguf"):
        first = os.path.join(os.path.dirname(destination), report["files"][0])
        return f"{printable(first)} and {counted(len(report['files']) - 1, 'more part')}"
    return printable(destination)


def _work(report: Report) -> str:
    from gg.checkpoint._common.messages import counted

    dtype, quantized, cast = report["dtype"], report["tensors_quantized"], report["tensors_cast"]
    if dtype is None:
        return f"{counted(report['tensors_copied'], 'tensor')} copied" + f", {cast:,} cast" * bool(
            cast
        )
    if dtype.isupper():
        done = f"{counted(quantized, 'tensor')} quantised to {dtype}, {cast:,} cast"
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


def _bits(report: Report) -> str:
    from gg.checkpoint._common.messages import printable

    types = ", ".join(f"{count:,} {printable(name)}" for name, count in report["types"].items())
    return f"{report['bits_per_value']:.2f} bits per value: {types}"


def _describe_quantization(report: Report) -> Iterator[str]:
    from gg._cli.table import table_lines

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
    from gg._cli.table import table_lines
    from gg.checkpoint._common.messages import counted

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
