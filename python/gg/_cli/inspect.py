"""`gg inspect`: list the tensors of a checkpoint."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gg.checkpoint._files import TensorFile
    from gg.checkpoint._header import TensorEntry

HELP = "list the tensors of a safetensors file, a model folder or a GGUF file"

_HEADINGS = ("tensor", "type", "shape", "size")
_STATS_HEADINGS = ("min", "max", "NaN", "inf", "fits fp16")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a file, a model folder or a shard index")
    parser.add_argument(
        "--stats",
        action="store_true",
        help="read every tensor, and add its range, its NaN count and whether it fits fp16",
    )


def run(args: argparse.Namespace) -> int:
    from gg.checkpoint._mapping import load_weights
    from gg.checkpoint._table import table_lines

    files = load_weights(args.path).files
    rows = [
        _description(entry) + (_statistics(file, entry) if args.stats else ())
        for file in files
        for entry in file.header.tensors
    ]
    headings = _HEADINGS + (_STATS_HEADINGS if args.stats else ())
    for line in (*table_lines(headings, "<<<".ljust(len(headings), ">"), rows), *_totals(files)):
        print(line)
    return 0


def _description(entry: TensorEntry) -> tuple[str, ...]:
    from gg.checkpoint._messages import readable_size

    size = readable_size(entry.nbytes) if entry.type.is_known or entry.nbytes else "?"
    return entry.name, entry.type.name, str(list(entry.shape)), size


def _statistics(file: TensorFile, entry: TensorEntry) -> tuple[str, ...]:
    from gg.checkpoint._mapping import is_readable, map_tensor
    from gg.checkpoint._stats import tensor_stats

    if not is_readable(file.header, entry.type) or entry.type.dtype == "complex64":
        return ("-",) * len(_STATS_HEADINGS)
    stats = tensor_stats(map_tensor(file, entry))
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


def _totals(files: list[TensorFile]) -> Iterator[str]:
    from gg.checkpoint._messages import counted, printable, readable_size

    entries = [entry for file in files for entry in file.header.tensors]
    types = Counter(entry.type.name for entry in entries).most_common()
    yield ""
    yield (
        f"{counted(len(entries), 'tensor')} in {counted(len(files), 'file')}: "
        f"{counted(sum(entry.size for entry in entries), 'value')}, "
        f"{readable_size(sum(entry.nbytes for entry in entries))}"
    )
    if types:
        yield ", ".join(f"{count:,} {printable(name)}" for name, count in types)
