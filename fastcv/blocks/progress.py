"""A progress bar that appears once work has run for a second, on a terminal or in a notebook."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fastcv.screen import in_notebook, is_watched

_DELAY_SECONDS = 1.0
_REFRESH_SECONDS = 0.2
# Held while a bar is up, so that nested and concurrent calls draw no second one.
_screen = threading.Lock()


class Progress:
    """Counts how many of `total` folds are `done`, for a bar that another thread draws."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.done = 0
        self._started = time.monotonic()
        self._lock = threading.Lock()

    def advance(self, folds: int) -> None:
        """Count this many more folds as done. Any thread may call it."""
        with self._lock:
            self.done = min(self.total, self.done + folds)

    def set_done(self, done: int) -> None:
        """Set the number of folds that are done, whatever was counted before."""
        self.done = min(self.total, done)

    def __str__(self) -> str:
        seconds = time.monotonic() - self._started
        return f"{self.done:,} of {self.total:,} folds, {seconds:.0f} s"


@contextmanager
def show_progress(total: int, wanted: bool) -> Iterator[Progress]:
    """Provide a `Progress` of `total` folds, and draw it until the block ends.

    It is drawn only if it is `wanted`, someone can see it, and no other bar is up.
    """
    progress = Progress(total)
    if not wanted or not is_watched() or not _screen.acquire(blocking=False):
        yield progress
        return
    finished = threading.Event()
    draw = _draw_in_notebook if in_notebook() else _draw_on_terminal

    def draw_unless_quick() -> None:
        if not finished.wait(_DELAY_SECONDS):
            draw(progress, finished)

    painter = threading.Thread(target=draw_unless_quick, daemon=True)
    painter.start()
    try:
        yield progress
    finally:
        finished.set()
        painter.join()
        _screen.release()


def _draw_on_terminal(progress: Progress, finished: threading.Event) -> None:
    """Redraw a bar on standard error until `finished` is set, and then erase it."""
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn
    from rich.progress import Progress as Display

    columns = TextColumn("Cross-validating"), BarColumn(), TextColumn("{task.description}")
    console = Console(stderr=True)
    with Display(*columns, console=console, transient=True, redirect_stdout=False) as display:
        task = display.add_task(str(progress), total=progress.total, completed=progress.done)
        while not finished.wait(_REFRESH_SECONDS):
            display.update(task, completed=progress.done, description=str(progress))


def _draw_in_notebook(progress: Progress, finished: threading.Event) -> None:
    """Redraw a bar in the cell's output until `finished` is set, and then erase it."""
    from IPython.display import HTML, display

    def bar() -> object:
        return HTML(
            f'<progress value="{progress.done}" max="{progress.total}"></progress> {progress}'
        )

    handle = display(bar(), display_id=True)
    while not finished.wait(_REFRESH_SECONDS):
        handle.update(bar())
    handle.update(HTML(""))
