"""gg beside its peers. Each command has a --help. The method: docs/reference/performance.md."""

import argparse
import importlib
import os
import signal
import sys

from bench.harness.environment import level_the_field

# Each module has `add_arguments(parser)` and `run(args)`, and is imported only when it is chosen.
COMMANDS = {
    "kernels": ("harness.kernels", "single functions, beside NumPy, torch, ggml and others"),
    "llama": ("models.llama_race", "examples/llama.py, beside llama.cpp and any llama-bench"),
    "torch": ("models.torch_race", "gg.torch, beside torch, int8 runtimes and llama.cpp"),
    "files": ("models.files_race", "gg convert and gg.checkpoint.open, beside their peers"),
    "quantizer": ("models.quantizer_quality", "the error of gg's blocks and of ggml's"),
    "calibration": ("models.calibration_quality", "calibrated files, beside llama-quantize's"),
    "calibration-memory": ("models.calibration_memory", "calibrating layers of an 8B model"),
    "report": ("report.command", "write the tables and plots from the results files"),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    parsers = {name: commands.add_parser(name, help=text) for name, (_, text) in COMMANDS.items()}
    name = parser.parse_args(sys.argv[1:2]).command
    if name == "kernels":
        level_the_field(os.environ, threads=1)  # before NumPy loads
    from bench.harness.contest import Unavailable, UsageError
    from bench.peers import not_installed

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command = importlib.import_module(f"bench.{COMMANDS[name][0]}")
        parsers[name].description = command.__doc__
        command.add_arguments(parsers[name])
        return int(command.run(parser.parse_args()) or 0)
    except UsageError as error:
        parsers[name].error(str(error))
    except ModuleNotFoundError as error:
        sys.exit(not_installed(error))
    except (Unavailable, ValueError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
