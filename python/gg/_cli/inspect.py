"""`gg inspect`: list the tensors of a checkpoint, or its metadata."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from gg._cli.json_output import print_json

if TYPE_CHECKING:
    from gg.checkpoint._survey.listing import Listing, TensorFacts

HELP = "list the tensors or the metadata of a safetensors file, a model folder or a GGUF file"

_HEADINGS = ("tensor", "type", "shape", "size")
_STATS_HEADINGS = ("min", "max", "NaN", "inf", "fits fp16")
_LONGEST_TEXT = 120
_ITEMS_SHOWN = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a file, a model folder or a shard index")
    parser.add_argument(
        "--stats",
        action="store_true",
        help="read every tensor, and add its range, its NaN count and whether it fits fp16",
    )
    parser.add_argument(
        "--metadata",
        action="store_true",
        help="list the metadata in place of the tensors, or above them with --stats",
    )
    parser.add_argument(
        "--json", action="store_true", help="print the tensors and the whole metadata as JSON"
    )


def run(args: argparse.Namespace) -> int:
    from gg.checkpoint._survey.listing import make_listing

    listing = make_listing(args.path, with_stats=args.stats)
    for warning in listing["warnings"]:
        print(f"gg inspect: warning: {warning}", file=sys.stderr)
    if args.json:
        print_json(listing)
        return 0
    lines = [*_metadata_lines(listing["metadata"]), ""] if args.metadata else []
    if args.stats or not args.metadata:
        lines += [*_tensor_lines(listing["tensors"], args.stats), ""]
    for line in (*lines, *_totals(listing)):
        print(line)
    return 0


def _metadata_lines(metadata: dict[str, Any]) -> Iterator[str]:
    from gg._cli.table import table_lines

    if not metadata:
        return iter(["No metadata."])
    rows = [(key, _abridged(value)) for key, value in metadata.items()]
    return table_lines(("key", "value"), "<<", rows)


def _abridged(value: object, *, is_item: bool = False) -> str:
    """A value on one line of modest length. A vocabulary would fill thousands."""
    from gg.checkpoint._common.messages import abridged

    if isinstance(value, list):
        shown = 0 if is_item else _ITEMS_SHOWN
        items = [_abridged(item, is_item=True) for item in value[:shown]]
        if len(value) > shown:
            return f"[{', '.join([*items, '...'])}] ({len(value):,} values)"
        return f"[{', '.join(items)}]"
    if isinstance(value, str):
        text = abridged(value, _LONGEST_TEXT // 4 if is_item else _LONGEST_TEXT)
        return f'"{text}"' if is_item or not text else text
    if isinstance(value, bool):
        return str(value).lower()
    return _shortest(value) if isinstance(value, float) else str(value)


def _shortest(value: float) -> str:
    """Nearly all are float32, whose 1e-05 would otherwise read 9.999999747378752e-06."""
    import numpy as np

    with np.errstate(over="ignore"):
        narrow = np.float32(value)
    return repr(float(str(narrow)) if float(narrow) == value else float(value))


def _tensor_lines(tensors: list[TensorFacts], with_stats: bool) -> Iterator[str]:
    from gg._cli.table import table_lines

    headings = _HEADINGS + (_STATS_HEADINGS if with_stats else ())
    rows = [_description(each) + (_statistics(each) if with_stats else ()) for each in tensors]
    return table_lines(headings, "<<<".ljust(len(headings), ">"), rows)


def _description(tensor: TensorFacts) -> tuple[str, ...]:
    from gg.checkpoint._common.messages import readable_size

    size = "unknown" if tensor["bytes"] is None else readable_size(tensor["bytes"])
    return tensor["name"], tensor["type"], str(tensor["shape"]), size


def _statistics(tensor: TensorFacts) -> tuple[str, ...]:
    if (stats := tensor["stats"]) is None:
        return ("-",) * len(_STATS_HEADINGS)
    return (
        _bound(stats["min"]),
        _bound(stats["max"]),
        f"{stats['nans']:,}",
        f"{stats['infinities']:,}",
        "yes" if stats["fits_fp16"] else "no",
    )


def _bound(value: float | None) -> str:
    if value is None:
        return "-"
    return str(value) if isinstance(value, int) else f"{value:.6g}"


def _totals(listing: Listing) -> Iterator[str]:
    from gg.checkpoint._common.messages import abridged, counted, printable, readable_size

    tensors = listing["tensors"]
    size = readable_size(sum(tensor["bytes"] or 0 for tensor in tensors))
    if unsized := sum(tensor["bytes"] is None for tensor in tensors):
        sized = f"{size} and {counted(unsized, 'tensor')} of " if unsized < len(tensors) else ""
        size = f"{sized}unknown size"
    yield (
        f"{counted(len(tensors), 'tensor')} in {counted(len(listing['files']), 'file')}: "
        f"{counted(listing['values'], 'value')}, {size}"
    )
    if types := Counter(tensor["type"] for tensor in tensors).most_common():
        names = (f"{count:,} {abridged(name, _LONGEST_TEXT)}" for name, count in types)
        yield printable(", ".join(names))
