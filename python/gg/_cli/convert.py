"""`gg convert`: change the type of a model file or folder, or quantise it to GGUF."""

from __future__ import annotations

import argparse
import json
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
        required=True,
        help="float32, fp16 or bf16; for GGUF also Q4_K_S, Q4_K_M, Q5_K_S, Q5_K_M, Q4_0, Q4_1, "
        "Q5_0, Q5_1, Q8_0, Q2_K to Q6_K, IQ4_NL, IQ4_XS or MXFP4",
    )
    parser.add_argument(
        "--importance", metavar="FILE", help="an importance matrix from llama-imatrix"
    )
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
    parser.add_argument("--overwrite", action="store_true", help="replace DST if it exists")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(args: argparse.Namespace) -> int:
    from gg.checkpoint._convert.conversion import Conversion
    from gg.checkpoint._convert.report import LEFT_OUT

    conversion = Conversion(
        args.src,
        args.dst,
        args.dtype,
        args.keep,
        args.overflow,
        args.overwrite,
        args.dequantize,
        args.importance,
    )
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
    from gg.checkpoint._common.messages import counted, printable, readable_size
    from gg.checkpoint._convert.report import LEFT_OUT

    quantized, cast = report["tensors_quantized"], report["tensors_cast"]
    if report["dtype"].isupper():
        done = f"{counted(quantized, 'tensor')} quantised to {report['dtype']}, {cast:,} cast"
    else:
        done = f"{counted(cast, 'tensor')} cast to {report['dtype']}"
    decoded = f" ({report['tensors_decoded']:,} decoded first)" * bool(report["tensors_decoded"])
    yield (
        f"Wrote {printable(destination)}: {done}{decoded}, {report['tensors_copied']:,} copied, "
        f"{readable_size(report['source_bytes'])} -> {readable_size(report['result_bytes'])}"
    )
    yield from (warning for warning in report["warnings"] if warning.startswith(LEFT_OUT))
    if quantized:
        yield from _describe_quantization(report)
    if report["changed"]:
        yield from [""] * bool(quantized)
        yield from _describe_casts(report)
    elif not quantized:
        yield "No decoded value was rounded." if decoded else "No value changed."


def _describe_quantization(report: Report) -> Iterator[str]:
    from gg._cli.table import table_lines
    from gg.checkpoint._common.messages import printable

    types = ", ".join(f"{count:,} {printable(name)}" for name, count in report["types"].items())
    yield f"{report['bits_per_value']:.2f} bits per value: {types}"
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
