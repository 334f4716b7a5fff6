"""Markdown tables, and the marked places in a page that they go to."""

import re
from collections.abc import Iterable, Mapping, Sequence

MISSING = "missing"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """Columns after the first `text_columns` hold figures, and are set right."""
    rule = ["---" if i < text_columns else "--:" for i in range(len(header))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def outcome(text: str) -> str:
    return f"**{text}**" if text == "missed" else text


def marked_names(page: str) -> list[str]:
    return re.findall(r"<!-- bench:([\w-]+) -->", page)


def fill(page: str, sections: Mapping[str, str]) -> str:
    """Replace what stands between each `<!-- bench:name -->` and its `<!-- /bench:name -->`."""
    for name in marked_names(page):
        opening, closing = f"<!-- bench:{name} -->", f"<!-- /bench:{name} -->"
        before, _, rest = page.partition(opening)
        _, found, after = rest.partition(closing)
        if not found:
            raise ValueError(f"{opening} has no {closing}")
        if name not in sections:
            raise ValueError(f"{opening} is not one of {', '.join(sections)}")
        page = f"{before}{opening}\n\n{sections[name]}\n\n{closing}{after}"
    return page
