"""examples/llama.py beside llama.cpp on the same files: `python -m bench.llama_driver`.

pp512 reads a prompt of 512 tokens at once, and tg128 takes 128 tokens one at a time.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import gg.cpu
from bench import libraries, llama_contenders, llama_files, records, terminal
from bench.arrays import Array
from bench.contest import Unavailable
from bench.llama_contenders import OURS, PEER
from bench.real_weights import CACHE
from bench.records import Result, Timing, rounded
from bench.whole_models import PAUSE_SECONDS, TESTS, new_process, peak_mib, share_cores
from gg._timing import interleave, speedup
from gg._timing_console import positive_integer, progress_bar

# Each model's files, with the `compute` that gg runs them in. None is mapped and unpacked.
_COMPUTES: dict[str, dict[str, str | None]] = {
    "smollm2": {"Q8_0": "int8", "Q4_0": "int8", "Q4_K_M": "int8", "F16": "float32", "BF16": "bf16"},
    "llama3-8b": {"Q4_K_M": "int8", "F16": None},
}
_TRIAL_TOKENS = {"pp512": 32, "tg128": 4}
# Between the two sides' logits, as a share of their spread. Each rounds activations its own way,
# which makes about 0.1 over 32 layers. Unrelated logits make 1.4.
_TOLERANCE = 0.3


def _target(test: str, compute: str | None) -> float:
    if compute != "int8":
        return 1.3 if test == "pp512" else 1.0
    has_byte_dots = any(name.endswith(("vnni", "dotprod")) for name in gg.cpu.features())
    return 1.15 if test == "tg128" else 2.0 if has_byte_dots else 1.5


def _disagreement(ours: Array, theirs: Array) -> float:
    error = float(np.std(ours - theirs) / np.std(theirs))
    if not error <= _TOLERANCE:
        raise ValueError(f"the two sides' logits differ by {error:.2g} of their spread")
    return error


def _race(model: str, dtype: str, path: Path, threads: int, rounds: int) -> Iterator[Result]:
    compute = _COMPUTES[model][dtype]
    with ExitStack() as stack, progress_bar(terminal.console) as progress:
        task = progress.add_task(f"{dtype}: loading", total=2 * len(TESTS) * rounds)
        processes = {name: stack.enter_context(new_process()) for name in (OURS, PEER)}

        def run(name: str, test: str, count: int) -> tuple[float, Array]:
            job = partial(llama_contenders.run, name, path, compute, threads, test, count)
            return processes[name].submit(job).result()

        def turn(name: str, test: str) -> float:
            progress.update(task, description=f"{dtype} {test}: {name}", advance=1, refresh=True)
            time.sleep(PAUSE_SECONDS if threads > 1 else 0)
            return run(name, test, TESTS[test][0])[0]

        for test, (count, _) in TESTS.items():
            error = _disagreement(*(run(name, test, _TRIAL_TOKENS[test])[1] for name in processes))
            seconds = interleave({name: partial(turn, name, test) for name in processes}, rounds)
            timings = {
                name: Timing(
                    role="ours" if name == OURS else "peer",
                    code=f"compute={compute!r}" if name == OURS else "llama_decode",
                    seconds=rounded(statistics.median(seconds[name])),
                    work=count,
                    error=rounded(error),
                    ratio=[*map(rounded, speedup(seconds[OURS], seconds[name]))],
                    figures={}
                    if test == "pp512"
                    else {"peak GiB": round(process.submit(peak_mib).result() / 1024, 2)},
                )
                for name, process in processes.items()
            }
            yield Result(
                id=f"{model}/{test}-{dtype}/{threads} thread{'s' * (threads > 1)}",
                unit="tokens/s",
                rounds=rounds,
                targets=[(_target(test, compute), None)] if model == "smollm2" else [],
                timings=timings,
                missing={},
            )


@contextmanager
def _file(args: argparse.Namespace, dtype: str) -> Iterator[Path]:
    """Made in another process, since a child inherits its parent's peak memory."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        if args.model == "smollm2":
            make = partial(llama_files.smollm2, dtype)
        else:
            make = partial(
                llama_files.random_llama, llama_files.LLAMA3_8B, dtype, args.layers, Path(folder)
            )
        with new_process() as process:
            path = process.submit(make).result()
        yield path


def _run(args: argparse.Namespace) -> Iterator[Result]:
    for dtype in args.dtypes:
        with _file(args, dtype) as path:
            for threads in args.threads:
                share_cores(threads)
                yield from _race(args.model, dtype, path, threads, args.rounds)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.llama_driver", description=__doc__)
    add = parser.add_argument
    add("dtypes", nargs="*", type=str.upper, help="which of the model's files (default: all)")
    add("--model", choices=_COMPUTES, default="smollm2", help="llama3-8b needs 15 GiB of disk")
    add("--layers", type=positive_integer, default=llama_files.LAYERS_OF_8B, help="of llama3-8b")
    add("--threads", type=positive_integer, nargs="+", default=[1, 2], help="default: 1 2")
    add("--rounds", type=positive_integer, default=3, help="interleaved rounds (default: 3)")
    add("--json", type=Path, metavar="FILE", help="store the rows in FILE, keeping its others")
    args = parser.parse_args()
    known = list(_COMPUTES[args.model])
    if unknown := [dtype for dtype in args.dtypes if dtype not in known]:
        parser.error(f"{args.model} has no {unknown[0]}; choose from {', '.join(known)}")
    if args.json and args.layers != llama_files.LAYERS_OF_8B:
        parser.error("only the whole model's rows can be stored")
    args.dtypes = args.dtypes or known
    return args


def main() -> int:
    args = _arguments()
    try:
        document = records.open_for_update(args.json) if args.json else {}
        stored = {result["id"]: result for result in document.get(args.model, [])}
        for result in _run(args):
            terminal.print_row(result, verbose=False)
            for name, timing in result["timings"].items():
                for label, figure in timing["figures"].items():
                    terminal.console.print(f"    {name}: {figure:,} {label}", style="dim")
            stored[result["id"]] = result
            if args.json:
                rows = [stored[id] for id in sorted(stored)]
                records.save(args.json, document | {args.model: rows})
    except ModuleNotFoundError as error:
        print(libraries.not_installed(error), file=sys.stderr)
        return 1
    except (Unavailable, ValueError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
