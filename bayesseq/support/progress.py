"""Progress bars on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

__all__ = ["progress_bar"]


@contextmanager
def progress_bar(
    description: str, total: int, show: bool | None = None
) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the amount done. By default only terminals show the bar."""
    console = Console(stderr=True)
    if not (console.is_terminal if show is None else show):
        yield lambda done: None
        return
    with Progress(console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=total)
        yield lambda done: progress.update(task, completed=done)
