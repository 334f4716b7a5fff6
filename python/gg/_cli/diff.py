"""`gg diff`: compare the tensors of two checkpoints."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gg._cli.json_output import print_json
from gg._progress import progress_bar

if TYPE_CHECKING:
    from gg.checkpoint._survey.diff import Comparison, Difference, ValueDifference

HELP = "compare the tensors of two checkpoints; the status is 0 if equal, 1 if not, 2 on trouble"
# As for diff and cmp, whose 1 is an answer.
FAILURE_STATUS = 2

_HEADINGS = ("tensor", "type", "shape", "differs", "largest", "RMS", "relative")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="a file, a model folder or a shard index")
    parser.add_argument(
        "b", metavar="B", help="another, in any format, such as the GGUF of that folder"
    )
    parser.add_argument("--json", action="store_true", help="print the comparison as JSON")


def run(args: argparse.Namespace) -> int:
    from gg.checkpoint._common.messages import counted, some_of
    from gg.checkpoint._survey.diff import Diff

    diff = Diff(args.a, args.b)
    with progress_bar(diff.values, counts_bytes=False) as advance:
        comparison = diff.run(advance)
    for warning in comparison["warnings"]:
        print(f"gg diff: warning: {warning}", file=sys.stderr)
    if args.json:
        print_json(comparison)
    else:
        for line in (*_table(comparison), _summary(comparison)):
            print(line)
    if names := [row["name"] for row in comparison["unreadable"]]:
        raise ValueError(
            f"{counted(len(names), 'tensor')} not compared, as gg can't decode the type: "
            f"{some_of(names)}"
        )
    return 0 if comparison["equal"] else 1


def _table(comparison: Comparison) -> Iterator[str]:
    from gg._cli.table import table_lines

    rows = [
        *(_row(each, "only in A" if each["a"] else "only in B") for each in comparison["missing"]),
        *(_row(each, "in shape") for each in comparison["reshaped"]),
        *(_row(each, "unknown") for each in comparison["unreadable"]),
        *map(_measured_row, comparison["changed"]),
        *(_row(each, "in type alone") for each in comparison["retyped"]),
    ]
    if rows:
        yield from table_lines(_HEADINGS, "<<<>>>>", rows)
        yield ""


def _row(row: Difference, how: str, sizes: tuple[str, ...] = ("-", "-", "-")) -> tuple[str, ...]:
    sides = [side for side in (row["a"], row["b"]) if side]
    types = dict.fromkeys(side["type"] for side in sides)
    shapes = dict.fromkeys(str(side["shape"]) for side in sides)
    return row["name"], " -> ".join(types), " -> ".join(shapes), how, *sizes


def _measured_row(row: ValueDifference) -> tuple[str, ...]:
    how = f"{row['changed']:,}"
    if row["non_finite"]:
        how += f" ({row['non_finite']:,} NaN or inf)"
    sizes = (row["largest"], row["rms"], row["relative_rms"])
    return _row(row, how, tuple(f"{size:.3g}" for size in sizes))


def _summary(comparison: Comparison) -> str:
    from gg.checkpoint._common.messages import counted

    only_in_a = sum(row["a"] is not None for row in comparison["missing"])
    only_in_b = len(comparison["missing"]) - only_in_a
    counts = {
        "equal": comparison["tensors_equal"],
        "with other values": len(comparison["changed"]),
        "with another shape": len(comparison["reshaped"]),
        "only in A": only_in_a,
        "only in B": only_in_b,
        "not compared": len(comparison["unreadable"]),
    }
    parts = [f"{count:,} {label}" for label, count in counts.items() if count]
    line = f"{counted(comparison['tensors'], 'tensor')}: {', '.join(parts) or 'equal'}"
    if only_in_a and only_in_b and only_in_a + only_in_b == comparison["tensors"]:
        line += ". Tensors are matched by name, and these have none in common"
    return line
