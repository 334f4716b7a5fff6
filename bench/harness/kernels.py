"""Time gg's functions beside their peers, and say which targets it meets."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

import gg.cpu
from bench.harness import import_time, records, terminal
from bench.harness.contest import Row, UsageError
from bench.harness.other_build import OtherBuild
from bench.harness.records import Result
from bench.harness.runner import WRONG, run_row
from bench.peers import PEERS
from bench.rows import all_rows, modules
from gg._timing_console import add_rounds_argument, progress_bar


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def _peer_names(text: str) -> list[str]:
    names = [] if text == "none" else text.split(",")
    if unknown := [name for name in names if name not in PEERS]:
        raise argparse.ArgumentTypeError(f"no peer {unknown[0]!r}; choose from {', '.join(PEERS)}")
    return names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("filters", nargs="*", type=_pattern, help="run the rows that match any of these regexes")
    add("--pages", nargs="+", choices=modules(), help="run only these modules of bench/rows")
    add("--list", action="store_true", help="print the rows' ids and stop")
    add_rounds_argument(parser, default=11)
    add("--isa", choices=gg.cpu.available_isas(), help="gg's instruction set (default: the best)")
    add("--peers", type=_peer_names, default=PEERS, help=f"some of {','.join(PEERS)}, or none")
    add("-v", "--verbose", action="store_true", help="show every entry, with its code and error")
    either = parser.add_mutually_exclusive_group()
    records.add_json_argument(either)
    either.add_argument(
        "--against", type=Path, metavar="FOLDER", help="race only the gg installed in FOLDER"
    )


def _run(rows: list[Row], args: argparse.Namespace, other: OtherBuild | None) -> Iterator[Result]:
    left_out = set(PEERS) - set(args.peers)
    with progress_bar(terminal.console) as progress:
        task = progress.add_task("", total=len(rows))
        for done, row in enumerate(rows):
            progress.update(task, description=row.id, completed=done, refresh=True)
            result = run_row(row, args.rounds, left_out, other)
            terminal.print_row(result, args.verbose)
            yield result


def _store(path: Path, document: records.Document, measured: list[Result]) -> None:
    """Rows that have left the catalogue leave the file too."""
    by_id = {result["id"]: result for result in (*document["rows"], *measured)}
    records.save(path, document | {"rows": [by_id[r.id] for r in all_rows() if r.id in by_id]})


def run(args: argparse.Namespace) -> int:
    """The status is 1 if any result was wrong. A missed target is only reported."""
    rows = all_rows(args.pages)
    ids = [row.id for row in rows] + ([] if args.pages or args.against else [import_time.ID])
    ids = [id for id in ids if not args.filters or any(f.search(id) for f in args.filters)]
    if not ids:
        raise UsageError("no row matches; --list shows them all")
    if args.list:
        print("\n".join(ids))
        return 0
    if args.isa:
        gg.cpu.set_isa(args.isa)
    document = records.open_for_update(args.json) if args.json else {}
    other = OtherBuild(args.against) if args.against else None

    machine = records.this_machine()
    terminal.console.print(
        f"{machine['cpu']}, {machine['cores']} cores, {machine['isa']}. "
        f"gg's speed over theirs: median (quartiles) of {args.rounds} rounds."
    )
    measured: list[Result] = []
    try:
        for result in _run([row for row in rows if row.id in ids], args, other):
            measured.append(result)
        if import_time.ID in ids:
            document["import"] = {"seconds": import_time.measure(args.rounds)}
            terminal.print_import_time(document["import"]["seconds"])
    finally:
        # A run that is stopped keeps the rows that it finished.
        terminal.print_summary(measured)
        if args.json:
            _store(args.json, document, measured)
    reasons = [reason for result in measured for reason in result["missing"].values()]
    return int(any(reason.startswith(WRONG) for reason in reasons))
