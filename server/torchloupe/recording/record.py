"""What the recorder keeps. It is bounded, holds modules weakly, and holds no tensor or node.

These classes are written on the program's hot path, so they are plain and slotted.
"""

import itertools
import threading
import weakref
from collections import deque
from collections.abc import Callable
from types import CodeType
from typing import Any

from ..process import shared

LEVELS = ("off", "modules", "ops")
MAX_CALLS = 10_000  # For each thread.
MAX_STEPS = 64
MAX_FINISHED_THREADS = 16

Site = tuple[CodeType, int]  # Code, and the offset of an instruction in it.


class Log:
    """How often one module or optimizer has run."""

    __slots__ = ("last", "owner", "runs", "type_name")

    def __init__(self, owner: "weakref.ref[Any]", type_name: str) -> None:
        self.owner = owner
        self.type_name = type_name
        self.runs = 0
        self.last = -1  # The time at which it last ran.


class Call:
    """One call of a module. It made the autograd nodes numbered from `start` up to `end`."""

    __slots__ = (
        *("log", "number", "time", "tape", "parent", "start", "end", "site", "direct"),
        *("args", "kwargs", "output", "grad", "in_backward", "raised", "hooked", "storage"),
    )
    log: Log
    number: int  # 1 for the module's first call.
    time: int
    tape: "Tape"
    parent: "Call | None"
    start: int
    end: int | None  # None while it runs.
    site: Site
    direct: bool  # Whether the instruction at `site` is the call itself.
    args: Any  # These three are sketches.
    kwargs: Any
    output: Any
    grad: bool
    in_backward: bool
    raised: str | None
    hooked: tuple[int, ...] | None  # The forward hooks it began with, if it had any hooks.
    storage: int | None  # Of its output, if a hook saw that.


class Tape:
    """The recent calls of one thread, in the order in which they began."""

    __slots__ = ("calls", "current", "first", "ident", "ops", "thread")

    def __init__(self, first: int) -> None:
        self.ident = threading.get_ident()
        self.thread: Callable[[], object] = lambda: None  # Gives None once the thread has ended.
        self.calls: deque[Call] = deque(maxlen=MAX_CALLS)
        self.current: Call | None = None
        self.first = first  # Nodes numbered below this were made before recording began.
        self.ops: Any = None


class Story:
    """Where a hook was registered and how often it has fired."""

    __slots__ = ("compilations", "exact", "fired", "site", "time")

    def __init__(self, site: Site | None, time: int, compilations: int) -> None:
        self.site = site  # None if it was registered before recording, or copied.
        self.time = time
        self.compilations = compilations
        self.fired = 0
        self.exact = True


class Step:
    """One completed step of an optimizer."""

    __slots__ = ("log", "sequence", "site", "time")

    def __init__(self, log: Log, time: int, sequence: int, site: Site) -> None:
        self.log, self.time, self.sequence, self.site = log, time, sequence, site


class Backward:
    """One call of backward, as it began."""

    __slots__ = ("sequence", "site", "time")

    def __init__(self, time: int, sequence: int, site: Site) -> None:
        self.time, self.sequence, self.site = time, sequence, site


class Record:
    def __init__(self) -> None:
        self.level = "off"
        self.late = False  # Whether the program may have used torch before recording began.
        self.chosen_by_program = False  # Then a debugger neither changes the level nor ends it.
        self.undo: list[Callable[[], None]] = []
        self.clock = itertools.count()
        self.clear()

    def clear(self) -> None:
        self.local = threading.local()
        self.tapes: dict[int, Tape] = {}
        self.logs: dict[int, Log] = {}  # By id; an entry goes when its owner does.
        # By the id of a hook dictionary, then by the id of the hook's handle.
        self.stories: dict[int, tuple[weakref.ref[Any], dict[int, Story]]] = {}
        self.steps: deque[Step] = deque(maxlen=MAX_STEPS)
        self.backwards: deque[Backward] = deque(maxlen=MAX_STEPS)
        self.compilations = 0


RECORD = shared("record", Record)
