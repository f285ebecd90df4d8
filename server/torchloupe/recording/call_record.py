"""What is kept of module calls. It is written on the hot path, so it is plain."""

import weakref
from collections import deque
from collections.abc import Callable
from types import CodeType
from typing import Any

MAX_CALLS = 10_000  # For each thread.

Site = tuple[CodeType, int]  # Code, and the offset of an instruction in it.


class RunCount:
    """How often one module or optimizer has run."""

    __slots__ = ("born", "exact", "last", "owner", "runs", "type_name")

    def __init__(self, owner: "weakref.ref[Any]", type_name: str) -> None:
        self.owner = owner
        self.type_name = type_name
        self.runs = 0
        self.exact = True  # False once it is known to have run uncounted, as under jit.trace.
        self.last = -1  # The time at which it last ran.
        self.born: int | None = None  # The time at which an optimizer was made.


class Call:
    """One call of a module. It made the autograd nodes numbered from `start` up to `end`.

    Under a debugger each assignment is dear, so what is usually the same has a default here.
    """

    log: RunCount
    number: int  # 1 for the module's first call.
    time: int
    thread_calls: "ThreadCalls"
    parent: "Call | None"
    start: int
    end: int | None = None  # None while it runs.
    site: Site
    direct = True  # Whether the instruction at `site` is the call itself.
    args: Any  # These three are as tensor_meta.py describes.
    kwargs: Any = None
    output: Any = None
    grad = True
    mode: Any  # The module's `training` flag.
    in_backward = False
    in_function = False  # In a custom Function's forward, as under reentrant checkpointing.
    raised: str | None = None
    hooked: tuple[int, ...] | None = None  # The forward hooks it began with, if it had any hooks.
    storage: int | None = None  # Of its output, if a hook saw that.
    sample: Any = None  # Its CallSample, if values are kept and this call is one of those sampled.
    is_training: bool  # With a sample: whether the outermost call was in train mode with grad on.
    entry = -1  # Its place in the step's record, or -1.


class ThreadCalls:
    """The recent calls of one thread, in the order in which they began."""

    __slots__ = ("calls", "current", "ended_at", "first", "forgotten", "ident", "ops", "thread")

    def __init__(self, first: int, ident: int) -> None:
        self.ident = ident
        self.thread: Callable[[], object] = lambda: None  # Gives None once the thread has ended.
        self.calls: deque[Call] = deque(maxlen=MAX_CALLS)
        self.current: Call | None = None
        self.first = first  # Nodes numbered below this were made before recording began.
        self.ended_at: list[int] = []  # How many nodes it made, once it has ended.
        self.forgotten = 0  # The most nodes of any thread that left the record as this one came.
        self.ops: Any = None
