"""A bar for work on model files, shown only on a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_DRAWS = 0.1


@contextmanager
def progress_bar(total: int, *, counts_bytes: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields the function that advances it."""
    if not sys.stderr.isatty():
        yield lambda amount: None
        return

    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        *([progress.DownloadColumn(binary_units=True)] if counts_bytes else []),
        progress.TimeRemainingColumn(),
    )
    # rich's own refreshing needs a thread, which the system may refuse.
    console, drawn = Console(stderr=True), time.monotonic()
    with progress.Progress(*columns, console=console, transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", total=total)

        def advance(amount: int) -> None:
            nonlocal drawn
            bar.advance(task, amount)
            if (now := time.monotonic()) - drawn > _SECONDS_BETWEEN_DRAWS:
                drawn = now
                bar.refresh()

        yield advance
