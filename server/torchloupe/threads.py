"""Threads that the debugger neither traces, lists nor suspends."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from .process import shared

T = TypeVar("T")

# From Python 3.12, a hidden thread whose object is freed as it ends leaves a dummy in `threading`.
# pydevd lists that dummy, and suspends the next thread that gets its ident. So each is kept here.
_started: list[threading.Thread] = shared("hidden_threads_1", list)
_local = threading.local()


def start_hidden(name: str, work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=f"torchloupe-{name}", daemon=True)
    # sys.settrace dispatch checks the first mark and sys.monitoring the second, once, at the start.
    vars(thread).update(pydev_do_not_trace=True, is_pydev_daemon_thread=True)
    thread.start()
    for ended in [each for each in _started if not each.is_alive()]:
        with suppress(ValueError):  # Another thread has removed it.
            _started.remove(ended)
    _started.append(thread)
    return thread


def is_hidden(ident: int) -> bool:
    """Whether some copy of Torchloupe started this thread."""
    return any(each.ident == ident and each.is_alive() for each in list(_started))


def run_hidden(work: Callable[[], T], cancel: Callable[[], None] | None = None) -> T:
    """On a fresh thread, which sees none of the caller's autocast, modes or checkpointing."""
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    thread = start_hidden("read", run)
    try:
        thread.join()
    except BaseException as error:  # After Ctrl+C, too, the read ends before the program moves.
        _local.interruption = id(error), type(error)
        if cancel is not None:
            cancel()
            thread.join()
            errors.clear()
        raise
    if errors:
        raise errors.pop()
    return results.pop()


def is_interruption(error: BaseException) -> bool:
    """Whether a signal handler raised it during `run_hidden`. Then it is the program's own."""
    return vars(_local).get("interruption") == (id(error), type(error))
