"""Keeping Python's garbage collector out of a read.

A read makes many small objects and no cycles. Each collection that they set off walks the program's
whole heap, which takes up to half of the read's time, and runs its finalizers on a thread of ours.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

from ..process import shared

# Unlike `gc.disable()`, an odd threshold shows whether a thread of the program has since set one.
_THRESHOLD = 1_000_003

_readers: list[None] = shared("collector_readers_1", list)
_programs_own: list[int] = shared("collector_threshold_1", lambda: [0])


@contextmanager
def rarely_collecting() -> Iterator[None]:
    _readers.append(None)
    if (own := gc.get_threshold()[0]) and own < _THRESHOLD:
        _programs_own[0] = own
        gc.set_threshold(_THRESHOLD)
    try:
        yield
    finally:
        del _readers[:1]
        _restore()


def _restore() -> None:
    if not _readers and gc.get_threshold()[0] == _THRESHOLD:
        gc.set_threshold(_programs_own[0] or _THRESHOLD)


def _forked() -> None:
    _readers.clear()
    _restore()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forked)
