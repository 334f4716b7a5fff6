"""The progress bar of the benchmarks."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn


def progress_bar(console: Console) -> Progress:
    """It redraws only when told to: a refreshing thread would take the GIL during a turn."""
    return Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        "{task.description}",
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    )
