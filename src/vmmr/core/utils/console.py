"""Log messages and progress bars. They go to stderr, so that stdout contains only results."""

from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from vmmr.core.utils.distributed import IS_MAIN_PROCESS

# Markup and emoji codes are disabled because messages contain arbitrary file and class names.
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, quiet=not IS_MAIN_PROCESS)


def log_info(message: str) -> None:
    """Print `message` to stderr. Under torchrun, only the main process prints."""
    stderr.print(message, soft_wrap=True)


def log_warning(message: str) -> None:
    """Print `message` to stderr in yellow."""
    stderr.print(message, style="yellow", soft_wrap=True)


def create_progress_bar() -> Progress:
    """Return a progress display on stderr with counts, elapsed time and remaining time."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("left"),
        TimeRemainingColumn(),
        console=stderr,
        redirect_stdout=False,
        refresh_per_second=4,
    )


def iterate_with_progress[T](
    items: Iterable[T], description: str, total: int | None = None
) -> Iterator[T]:
    """Yield `items` while showing a progress bar. Pass `total` if `items` has no length."""
    with create_progress_bar() as progress_bar:
        yield from progress_bar.track(items, total=total, description=description)
