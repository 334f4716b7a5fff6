"""A bar for work on model files, shown only on a terminal."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

_SECONDS_BETWEEN_DRAWS = 0.1
_showing = threading.Lock()


@contextmanager
def progress_bar(total: int, *, counts_bytes: bool = True) -> Iterator[Callable[[float], None]]:
    """Yields the function that advances it."""
    if not sys.stderr.isatty() or _showing.locked():  # The outer of two bars is the one to show.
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
    bar = progress.Progress(*columns, console=console, transient=True, auto_refresh=False)
    with _showing, bar:
        task = bar.add_task("", total=total)

        def advance(amount: float) -> None:
            nonlocal drawn
            bar.advance(task, amount)
            if (now := time.monotonic()) - drawn > _SECONDS_BETWEEN_DRAWS:
                drawn = now
                bar.refresh()

        yield advance


def share_bar() -> AbstractContextManager[Callable[[float], None]]:
    """For work that tells of itself in shares of the whole."""
    return progress_bar(1, counts_bytes=False)
