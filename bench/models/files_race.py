"""Time `gg convert` against a torch script and cp, and opening a GGUF against the gguf package."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import try_to_load_from_cache
from safetensors.numpy import save_file

import gg.checkpoint
from bench.harness.contest import UsageError
from bench.harness.terminal import format_ratio
from gg._machine import cpu_name
from gg._thread_count import usable_cpus
from gg._timing import Statement, format_seconds, interleave, measure, speedup, spread
from gg._timing_console import add_rounds_argument

_GPT2 = "openai-community/gpt2"
_CONVERSIONS = {"HuggingFaceTB/SmolLM2-135M-Instruct": "float16", _GPT2: "bfloat16"}
_WEIGHTS = "model.safetensors"
_LARGE_TENSOR_BYTES = 2**30

_TORCH_SCRIPT = """
import shutil, sys, torch
from safetensors.torch import load_file, save_file
src, dst, dtype = sys.argv[1:]
shutil.copytree(src, dst, ignore=shutil.ignore_patterns("*.safetensors"))
tensors = {k: v.to(getattr(torch, dtype)) for k, v in load_file(src + "/model.safetensors").items()}
save_file(tensors, dst + "/model.safetensors", {"format": "pt"})
"""

# A child's peak RSS starts at its parent's size, so a small process starts and watches each one.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
sys.exit(os.waitstatus_to_exitcode(status))
"""

Command = Sequence[str | Path]


def _run(command: Command) -> tuple[float, float]:
    """A whole process's seconds and peak RSS in MiB."""
    output = subprocess.check_output([sys.executable, "-S", "-c", _LAUNCHER, *command])
    seconds, mebibytes = map(float, output.splitlines()[-1].split())
    return seconds, mebibytes


def _gg_convert(source: Path, result: Path, dtype: str) -> Command:
    return [sys.executable, "-m", "gg", "convert", source, result, "--dtype", dtype]


def _cached(repository: str, name: str) -> Path:
    path = try_to_load_from_cache(repository, name)
    if not isinstance(path, str):
        sys.exit(f"{name} is not in the cache: run `hf download {repository} {name}`")
    return Path(path)


def _check_same_bits(ours: Path, theirs: Path) -> None:
    with gg.checkpoint.open(ours) as first, gg.checkpoint.open(theirs) as second:
        if sorted(first) != sorted(second):
            sys.exit("gg and torch wrote different tensors")
        for name in first:
            if np.asarray(first[name]).tobytes() != np.asarray(second[name]).tobytes():
                sys.exit(f"gg and torch wrote different bits for {name}")


def _time_conversion(repository: str, dtype: str, scratch: Path, rounds: int) -> None:
    source, result, ours = scratch / "source", scratch / "result", scratch / "ours"
    source.mkdir()
    for name in (_WEIGHTS, "config.json", "tokenizer.json"):
        shutil.copyfile(_cached(repository, name), source / name)
    commands: dict[str, Command] = {
        "gg convert": _gg_convert(source, result, dtype),
        "torch script": [sys.executable, "-c", _TORCH_SCRIPT, source, result, dtype],
        "cp -r": ["cp", "-r", source, result],
    }
    gg.checkpoint.convert(source, ours, dtype)
    _run(commands["torch script"])
    _check_same_bits(ours, result)
    shutil.rmtree(ours)
    peaks: dict[str, float] = defaultdict(float)

    def process_turn(name: str) -> Callable[[], float]:
        def turn() -> float:
            shutil.rmtree(result)
            seconds, peak = _run(commands[name])
            peaks[name] = max(peaks[name], peak)
            return seconds

        return turn

    call = Statement(
        "convert(*arguments)",
        {"convert": gg.checkpoint.convert, "arguments": (source, result, dtype)},
        prepare=lambda: shutil.rmtree(result),
        cold=True,
    )
    turns = {name: process_turn(name) for name in commands}
    turns["gg, start-up aside"] = lambda: measure({"call": call}, 1)["call"][0]
    seconds = interleave(turns, rounds)

    print(f"\n{repository} to {dtype}, with the same bits as torch")
    for name, samples in seconds.items():
        memory = f"{peaks[name]:6,.0f} MiB" if name in commands and name != "cp -r" else ""
        print(f"  {name:20}{format_seconds(spread(samples).median):>8}{memory}")
    against_torch = speedup(seconds["gg convert"], seconds["torch script"])
    against_cp = speedup(seconds["cp -r"], seconds["gg, start-up aside"])
    print(f"  whole process: {format_ratio(against_torch)} the script's speed; target 3 or more")
    print(f"  start-up aside: {format_ratio(against_cp)} cp's time; target 2 or less")


def _measure_large_file(scratch: Path) -> None:
    tensor = np.full(_LARGE_TENSOR_BYTES // 4, 0.1, np.float32)
    save_file(dict.fromkeys("abc", tensor), scratch / _WEIGHTS)
    _, peak = _run(_gg_convert(scratch / _WEIGHTS, scratch / "result", "bfloat16"))
    print(f"\nThree float32 tensors of 1 GiB to bfloat16: {peak:,.0f} MiB; target under 128")


def _time_gguf_opening(scratch: Path, rounds: int) -> None:
    """GPT-2's vocabulary, merges and tensor names. Neither reader touches the tensors' data."""
    model = json.loads(_cached(_GPT2, "tokenizer.json").read_bytes())["model"]
    tokens, path = list(model["vocab"]), scratch / "vocabulary.gguf"
    writer = gguf.GGUFWriter(path, "gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.NORMAL] * len(tokens))
    writer.add_token_merges(model["merges"])
    for name in gg.checkpoint.open(_cached(_GPT2, _WEIGHTS)):
        writer.add_tensor(name, np.zeros(32, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    if gg.checkpoint.open(path).metadata["tokenizer.ggml.tokens"] != tokens:
        sys.exit("gg read another vocabulary than was written")

    readers = {"gg.checkpoint.open": gg.checkpoint.open, "gguf.GGUFReader": gguf.GGUFReader}
    statements = {
        name: Statement("read(path)", {"read": read, "path": path}, cold=True)
        for name, read in readers.items()
    }
    seconds = measure(statements, rounds)
    print(f"\nOpening a GGUF of {len(tokens):,} tokens and {len(model['merges']):,} merges")
    for name, samples in seconds.items():
        print(f"  {name:20}{format_seconds(spread(samples).median):>8}")
    print(f"  {format_ratio(speedup(*seconds.values()))} as fast; target 20 or more")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", choices=("convert", "memory", "gguf"), help="run one part")
    parser.add_argument(
        "--ram-disk", type=Path, default=Path("/dev/shm"), help="a folder with room for 5 GiB"
    )
    add_rounds_argument(parser)


def run(args: argparse.Namespace) -> None:
    if not args.ram_disk.is_dir():
        raise UsageError(f"{args.ram_disk} is not a folder; name one with --ram-disk")

    def run_part(name: str, part: Callable[..., None], **arguments: object) -> None:
        if args.only in (None, name):
            with tempfile.TemporaryDirectory(dir=args.ram_disk) as scratch:
                part(scratch=Path(scratch), **arguments)

    print(f"{cpu_name()}, {usable_cpus()} cores. Medians (quartiles) of {args.rounds} rounds.")
    for model, dtype in _CONVERSIONS.items():
        run_part("convert", _time_conversion, repository=model, dtype=dtype, rounds=args.rounds)
    run_part("memory", _measure_large_file)
    run_part("gguf", _time_gguf_opening, rounds=args.rounds)
