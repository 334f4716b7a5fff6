"""The `gg` command. Each subcommand is a module with HELP, add_arguments and run.

One whose status 1 is an answer also has a FAILURE_STATUS.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import gg
from gg._cli import bench, convert, diff, eval, info, inspect

_COMMANDS = {
    "bench": bench,
    "info": info,
    "convert": convert,
    "inspect": inspect,
    "diff": diff,
    "eval": eval,
}

# What a shell reports for a process that the signal ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


class _Parser(argparse.ArgumentParser):
    """Its errors quote arguments, which a glob may have taken from any file's name."""

    def error(self, message: str) -> NoReturn:
        super().error(_spelled_out(message))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="gg", description="Fast, exact CPU kernels for low-precision arrays.")
    parser.add_argument("--version", action="version", version=f"gg {gg.__version__}")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for name, module in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.HELP, description=module.HELP))
    return parser


def _one_line(error: BaseException) -> str:
    """The message with control characters spelled out, since it may quote a file."""
    message = str(error) or ("out of memory" if isinstance(error, MemoryError) else "")
    if isinstance(error, OSError) and error.strerror and error.filename:
        message = f"{error.filename}: {error.strerror}"
    return _spelled_out(message)


def _spelled_out(message: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in message)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as on stderr: no name is an error
    parser = _parser()
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help(sys.stderr)
        return 2
    command = _COMMANDS[args.command]
    if command in (convert, inspect, diff) and "numpy" not in sys.modules:
        # These have threads of their own. OpenBLAS's would end the process if one couldn't start.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    failure: int = getattr(command, "FAILURE_STATUS", 1)
    try:
        status: int = command.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # As in `gg inspect model | head`. Python flushes stdout once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (ValueError, OverflowError, OSError, ImportError, MemoryError) as error:
        print(f"gg {args.command}: {_one_line(error)}", file=sys.stderr)
        return failure
    except Exception:
        if failure == 1:
            raise
        sys.excepthook(*sys.exc_info())  # Python's own status would be 1
        return failure
    except KeyboardInterrupt:
        print(f"gg {args.command}: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return status
