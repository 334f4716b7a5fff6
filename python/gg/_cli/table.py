"""Plain-text tables of names from files: no markup, no wrapping, and one line to grep per row."""

from collections.abc import Iterable, Iterator, Sequence

from gg.checkpoint._common.messages import abridged, printable

# A longer cell sticks out, so that one absurd name doesn't pad every row.
_WIDEST_COLUMN = 100
_LONGEST_CELL = 1000


def table_lines(
    headings: Sequence[str], alignments: str, rows: Iterable[Sequence[str]]
) -> Iterator[str]:
    """`alignments` has a "<" or a ">" for each column."""
    cells = [
        [printable(abridged(cell, _LONGEST_CELL)) for cell in row] for row in (headings, *rows)
    ]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(alignments, widths, strict=True)]
    for row in cells:
        yield "  ".join(map(format, row, formats)).rstrip()
