"""The memory and time of `gg convert --calibrate` on random layers with Llama 3 8B's widths.

Neither depends on the weights, and the memory doesn't on the text. Two layers take about ten
minutes of one core.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import transformers

import gg.checkpoint
from bench.models import llama_files, real_text, real_weights

_ALLOWANCE = 4 * 2**30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--windows", type=int, default=5, help="of 512 tokens; at most 48")
    parser.add_argument("--vocabulary", type=int, default=llama_files.LLAMA3_8B.vocabulary)


def run(args: argparse.Namespace) -> None:
    with gg.checkpoint.open(llama_files.smollm2("F16")) as small:
        vocabulary = {k: v for k, v in small.metadata.items() if k.startswith("tokenizer.")}
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        real_weights.model_file(real_weights.SMOLLM2).parent
    )
    ids = [id for kind in real_text.windows(tokenizer, "calibration").values() for id in kind.flat]
    widths = llama_files.LLAMA3_8B._replace(vocabulary=args.vocabulary)
    with tempfile.TemporaryDirectory(dir=real_weights.CACHE) as name:
        text, result = Path(name, "text.txt"), Path(name, "result.gguf")
        count = args.windows * real_text.WINDOW + real_text.WINDOW // 2
        text.write_text(tokenizer.decode(ids[:count]), encoding="utf-8")
        source = llama_files.random_llama(widths, "F16", args.layers, Path(name), vocabulary)
        size = gg.checkpoint.convert(source, result, "Q8_0", dry_run=True)["file_bytes"]
        command = ["convert", source, result, "--dtype", "Q4_K_M", "--calibrate", "--text", text]
        # Not getrusage, whose figure for a child starts at the size of its parent.
        code = (
            "import sys, gg._cli; status = gg._cli.main(); print(open('/proc/self/status').read())"
        )
        done = subprocess.run(
            [sys.executable, "-c", f"{code}; sys.exit(status)", *map(str, command)],
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
    peak = int(done.stdout.partition("VmHWM:")[2].split()[0]) * 1024
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{args.layers} layers: a peak of {peak / 2**30:.2f} GiB, where Q8_0 plus 4 GiB "
        f"is {(size + _ALLOWANCE) / 2**30:.2f}; {usage.ru_utime + usage.ru_stime:.0f} CPU-seconds"
    )
