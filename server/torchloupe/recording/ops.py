"""Recording every op."""

from .record import Tape


def watch_this_thread(tape: Tape) -> None:
    pass


def unwatch_this_thread() -> None:
    pass
