"""Threads that the debugger neither traces, lists nor suspends."""

import threading
from collections.abc import Callable


def start_hidden(name: str, work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=f"torchloupe-{name}", daemon=True)
    # sys.settrace dispatch checks the first mark and sys.monitoring the second, once, at the start.
    vars(thread).update(pydev_do_not_trace=True, is_pydev_daemon_thread=True)
    thread.start()
    return thread
