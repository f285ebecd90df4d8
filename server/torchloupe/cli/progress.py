"""A line on standard error that says what is taking long, if that is a terminal."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from ..terminal import printable

PATIENCE = 1.0  # Seconds. Quicker work shows nothing.

_line = threading.Lock()  # Ranks work side by side, and there is one line.


@contextmanager
def showing(work: str) -> Iterator[Callable[[str], None]]:
    """Gives the function that changes the text."""
    columns = SpinnerColumn("line"), TextColumn("{task.description}", markup=False)
    progress = Progress(
        *columns,
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = progress.add_task(printable(f"torchloupe: {work}"))
    done = threading.Event()

    def show() -> None:
        if sys.stderr.isatty() and not done.wait(PATIENCE) and _line.acquire(blocking=False):
            with progress:
                done.wait()
            _line.release()

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield lambda text: progress.update(task, description=printable(f"torchloupe: {text}"))
    finally:
        done.set()
        thread.join()
