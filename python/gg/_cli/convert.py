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
    from gg.checkpoint._convert.calibrated import Calibrator

HELP = "convert a model file or folder to float32, fp16 or bf16, or quantise it to GGUF"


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
        "--calibrate",
        action="store_true",
        help="run the model on text, and round each matrix to change its results least",
    )
    parser.add_argument(
        "--bits",
        type=float,
        help="in place of --dtype: calibrate, and choose each tensor's type for the least "
        "divergence at no more than BITS per value",
    )
    parser.add_argument(
        "--text",
        action="append",
        metavar="FILE",
        help="plain text to calibrate on; may be repeated. Without it, the model writes its own",
    )
    parser.add_argument(
        "--importance", metavar="FILE", help="an importance matrix from llama-imatrix"
    )
    parser.add_argument("--adapter", metavar="FOLDER", help="a PEFT LoRA to merge")
    parser.add_argument(
        "--dequantize",
        action="store_true",
        help="decode weights that are ggml's blocks, fp8, MXFP4 or NVFP4",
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
    from gg._cli.convert_summary import summary_lines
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
        bits=args.bits,
        calibrate=args.calibrate,
        text=args.text,
        adapter=args.adapter,
        metadata={key: Spelled(value) for key, value in args.set} or None,
        split_size=args.split_size,
    )
    with conversion, _unwind_when_terminated():
        conversion.calibrate(_announce, dry_run=args.dry_run)
        if args.dry_run:
            report = conversion.dry_run()
        else:
            with progress_bar(conversion.source_bytes) as advance:
                report = conversion.run(advance)
    for warning in report["warnings"]:
        if args.json or not warning.startswith(LEFT_OUT):  # the summary has that line
            print(f"gg convert: warning: {warning}", file=sys.stderr)
    print(json.dumps(report, indent=2) if args.json else "\n".join(summary_lines(report, args.dst)))
    return 0


def _announce(calibrator: Calibrator) -> None:
    from gg.checkpoint._common.messages import readable_size

    print(
        f"gg convert: calibrating on {calibrator.tokens:,} tokens, "
        f"which takes about {readable_size(calibrator.memory_bytes)} of memory",
        file=sys.stderr,
        flush=True,
    )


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
