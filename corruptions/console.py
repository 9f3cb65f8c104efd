"""Progress and notes for people. They go to standard error, so standard output can hold JSON alone."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def note(message: str) -> None:
    console.print(message, soft_wrap=True)


def progress_bar() -> Progress:
    """A bar that shows only on a terminal and disappears when done."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        disable=not console.is_terminal,
    )
