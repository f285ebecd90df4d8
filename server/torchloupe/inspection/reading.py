"""How a read fails and how it is cancelled."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

from .garbage_collection import rarely_collecting

T = TypeVar("T")

# Tests set this, so that a fault of ours raises instead of becoming a row.
STRICT = os.environ.get("TORCHLOUPE_STRICT") == "1"

_local = threading.local()


class Unreadable(Exception):
    """One thing cannot be read. The message tells the user why."""


class Cancelled(BaseException):
    """The read must end now. It is no Exception, so nothing mistakes it for an unreadable value."""


@contextmanager
def cancellable(
    is_cancelled: Callable[[], bool],
    pause_others: Callable[[], AbstractContextManager[None]] | None = None,
) -> Iterator[None]:
    _local.is_cancelled, _local.pause_others = is_cancelled, pause_others
    try:
        with rarely_collecting():
            yield
    finally:
        _local.is_cancelled = _local.pause_others = None


def alone() -> AbstractContextManager[None]:
    """No other read runs within the block."""
    return (getattr(_local, "pause_others", None) or nullcontext)()


def check_cancelled() -> None:
    """Long loops call this between blocks: the program waits for it before it moves."""
    is_cancelled = getattr(_local, "is_cancelled", None)
    if is_cancelled is not None and is_cancelled():
        raise Cancelled


def checked(items: Iterable[T]) -> Iterator[T]:
    """The items, with a check for cancellation before each."""
    for item in items:
        check_cancelled()
        yield item


def reach(starts: Iterable[T], onward: Callable[[T], Iterable[T]]) -> set[T]:
    """These, and all that `onward` leads to from them."""
    seen, pending = set[T](), list(starts)
    while pending:
        if (each := pending.pop()) not in seen:
            seen.add(each)
            pending += onward(each)
    check_cancelled()
    return seen


def reason_for(error: Exception) -> str:
    """What to tell the user about a failed read."""
    if isinstance(error, Unreadable):
        return str(error)
    if STRICT:
        raise error
    return f"Torchloupe could not read this ({first_line(error)})"


def first_line(error: BaseException) -> str:
    """An exception's type and message, without calling a `__str__` of the program's."""
    arguments = vars(BaseException)["args"].__get__(error)
    text = next((part for part in arguments if type(part) is str), "").strip().partition("\n")[0]
    name: str = vars(type)["__name__"].__get__(type(error))
    return f"{name}: {text[:300]}" if text else name
