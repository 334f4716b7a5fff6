"""Time gg beside its peers, and say which targets it meets."""

import argparse
import re
from pathlib import Path

import gg.cpu
from bench import import_time, records, terminal
from bench.contest import Row
from bench.libraries import PEERS
from bench.records import Result
from bench.rows import all_rows
from bench.runner import WRONG, run_row
from gg._cli.bench import add_arguments as add_rounds_argument
from gg._cli.timing_progress import progress_bar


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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("filters", nargs="*", type=_pattern, help="run the rows that match any of these regexes")
    add("--list", action="store_true", help="print the rows' ids and stop")
    add_rounds_argument(parser)
    add("--isa", choices=gg.cpu.available_isas(), help="gg's instruction set (default: the best)")
    add("--peers", type=_peer_names, default=PEERS, help=f"some of {','.join(PEERS)}, or none")
    add("--json", type=Path, metavar="FILE", help="store the rows in FILE, keeping its others")
    add("-v", "--verbose", action="store_true", help="show every entry, with its code and error")
    return parser


def _run(rows: list[Row], args: argparse.Namespace) -> list[Result]:
    left_out = set(PEERS) - set(args.peers)
    measured: list[Result] = []
    with progress_bar(terminal.console) as progress:
        task = progress.add_task("", total=len(rows))
        for row in rows:
            progress.update(task, description=row.id, completed=len(measured), refresh=True)
            measured.append(run_row(row, args.rounds, left_out))
            terminal.print_row(measured[-1], args.verbose)
    return measured


def _merged(old: list[Result], new: list[Result]) -> list[Result]:
    """In the catalogue's order, without rows that have left it."""
    by_id = {result["id"]: result for result in (*old, *new)}
    return [by_id[row.id] for row in all_rows() if row.id in by_id]


def main() -> int:
    """The status is 1 if any result was wrong. A missed target is only reported."""
    parser = _parser()
    args = parser.parse_args()
    ids = [*(row.id for row in all_rows()), import_time.ID]
    ids = [id for id in ids if not args.filters or any(f.search(id) for f in args.filters)]
    if not ids:
        parser.error("no row matches; --list shows them all")
    if args.list:
        print("\n".join(ids))
        return 0
    if args.isa:
        gg.cpu.set_isa(args.isa)
    try:
        document = records.open_for_update(args.json) if args.json else {}
    except (ValueError, OSError) as error:
        parser.error(str(error))

    machine = records.this_machine()
    terminal.console.print(
        f"{machine['cpu']}, {machine['cores']} cores, {machine['isa']}. "
        f"gg's speed over theirs: median (quartiles) of {args.rounds} rounds."
    )
    try:
        measured = _run([row for row in all_rows() if row.id in ids], args)
        if import_time.ID in ids:
            document["import"] = {"seconds": import_time.measure(args.rounds)}
            terminal.print_import_time(document["import"]["seconds"])
    except KeyboardInterrupt:
        return 130
    terminal.print_summary(measured)
    if args.json:
        records.save(args.json, document | {"rows": _merged(document.get("rows", []), measured)})
    reasons = [reason for result in measured for reason in result["missing"].values()]
    return int(any(reason.startswith(WRONG) for reason in reasons))
