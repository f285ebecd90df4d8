"""What the recorder keeps. It is bounded, holds modules weakly, and holds no tensor or node.

These classes are written on the program's hot path, so they are slotted and not frozen.
"""

import itertools
import threading
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..process import shared
from .call_record import MAX_CALLS as MAX_CALLS
from .call_record import Call as Call
from .call_record import RunCount
from .call_record import Site as Site
from .call_record import ThreadCalls as ThreadCalls
from .optimizer_record import Gradients, OptimizerLog, SchedulerLog
from .series import Series
from .value_record import LossCall, ModuleValues, OptimizerValues
from .weight_record import Apply, Initialization, Load, StateDict

LEVELS = ("off", "modules", "values", "ops")  # Each records all that those before it do.
MAX_OPS = 50_000
MAX_STEPS = 64
MAX_SHARED = 256
MAX_FINISHED_THREADS = 16
# How many are kept of each kind, so that frequent events never push out rare ones.
MAX_EVENTS = {
    **dict.fromkeys(("backward", "step"), MAX_STEPS),
    **dict.fromkeys(("zero_grad", "clip", "scheduler_step", "load_state_dict"), 256),
    **dict.fromkeys(("scale", "unscale", "scaler_step", "scaler_update", "train", "eval"), 256),
}


@dataclass(slots=True, eq=False)
class HookRecord:
    """Where a hook was registered and how often it has fired."""

    site: Site | None = None  # None if it was registered before recording, or copied.
    time: int | None = None
    compilations: int = 0  # Graphs that torch.compile made before it was registered do not hold it.
    fired: int = 0
    exact: bool = True


@dataclass(eq=False)
class Event:
    """One outermost call in a training loop. A step is timed as it ends, the rest as they begin."""

    kind: str
    time: int
    sequence: int  # The number that the thread's next autograd node would get.
    site: Site
    _owner: "weakref.ref[Any] | None"
    outcome: str | None = None  # "returned" or "raised", once it has.
    idle: frozenset[int] = frozenset()  # Of a step: the ids of its parameters without a gradient.
    cleared: frozenset[int] = frozenset()  # Of a zero_grad: the ids of those that had one.
    to_none: bool = False  # Of a zero_grad.
    caller: Site | None = None  # The nearest site outside all libraries.
    before: Gradients | None = None  # Of a backward.
    after: Gradients | None = None  # Of a backward or a step.
    in_closure: bool = False  # Of a backward: whether an optimizer's step called it.
    given: float | None = None  # The limit of a clip; the number that a scheduler's step was given.

    def owner(self) -> Any:
        """The optimizer, module, scheduler or scaler, if there is one and it still lives."""
        return None if self._owner is None else self._owner()


@dataclass(slots=True, eq=False)
class Registration:
    module: "weakref.ref[Any]"
    name: str
    time: int
    site: Site


@dataclass(slots=True, eq=False)
class SharedParameter:
    """Two places that were given one parameter."""

    first: Registration
    second: Registration


@dataclass(slots=True, eq=False, init=False)
class Op:
    """One op, as the dispatcher saw it."""

    name: str
    time: int
    sequence: int  # The thread's counter. If the op made a node, that has the number before.
    thread_calls: ThreadCalls | None
    call: Call | None
    site: Site
    grad: bool
    in_backward: bool
    sources: tuple[int, ...]  # The times of the ops that made its inputs, or wrote to them.
    outputs: tuple[int, ...]  # Ids, which may have been reused since.
    writes: tuple[int, ...]  # The storages that it changed in place.
    reads_graph: bool  # Whether an input requires grad.
    discrete: bool  # Whether its results are integers or booleans.


@dataclass(slots=True, eq=False)
class NanOrigin:
    """An op whose result held a NaN or an Inf that its inputs did not."""

    op: Op
    value: str  # "NaN" or "Inf".
    deliberate: bool = False  # The program asked for it, as a mask does.
    imported: bool = False  # It came in with data that no recorded op made.
    from_inf: bool = False  # A NaN from an input with Inf, whose origin is `cause`.
    cause: "NanOrigin | None" = None
    node: tuple[str, int] | None = None  # In backward: its name and sequence number.


class Record:
    def __init__(self) -> None:
        self.level = "off"
        self.limit: str | None = None  # Why the level is lower than was asked for.
        self.keeps_values = False  # From the level.
        self.late = False  # Whether the program may have used torch before recording began.
        self.chosen_by_program = False  # Then a debugger neither changes the level nor ends it.
        self.undo: list[Callable[[], None]] = []
        self.clock = itertools.count()
        self.threads_with_mode: dict[int, ThreadCalls] = {}  # By ident.
        self.release: Callable[[], None] | None = None  # To call once no thread has the mode.
        # For a debugger: what sees each module call, each backward's roots, and each op whose
        # result holds a NaN or an Inf (the op, its origin, its arguments and its result).
        self.call_listener: Any = None
        self.on_backward: Callable[[Any], None] | None = None
        self.on_non_finite: Callable[[Op, NanOrigin, Any, Any], None] | None = None
        self.on_moment: Callable[..., None] | None = None  # For monitor/looks.py.
        # Each is given the StepRecorder when there is one. With any, or if asked, none is sampled.
        self.step_followers: list[Callable[[Any], None]] = []
        self.wants_every_step = False
        self.clear()

    @property
    def keeps_every_step(self) -> bool:
        return self.wants_every_step or bool(self.step_followers)

    def clear(self) -> None:
        self.step_recorder: Any = None  # At the `values` level.
        self.local = threading.local()
        self.threads: dict[int, ThreadCalls] = {}
        self.logs: dict[int, RunCount] = {}  # By id; an entry goes when its owner does.
        # By the id of a hook dictionary, then by the id of the hook's handle.
        self.hook_records: dict[int, tuple[weakref.ref[Any], dict[int, HookRecord]]] = {}
        self.events = {kind: deque[Event](maxlen=most) for kind, most in MAX_EVENTS.items()}
        # By the id of a module, optimizer or DataLoader: the stack outwards, as code, offset, code…
        self.built: dict[int, tuple[weakref.ref[Any], tuple[Any, ...]]] = {}
        self.state_dicts: deque[StateDict] = deque(maxlen=64)
        # Sent to a DataLoader's workers: the iterator's id, the batch's number and its indices.
        self.batches: deque[tuple[int, int, tuple[int, ...]]] = deque(maxlen=256)
        self.loads: deque[Load] = deque(maxlen=32)
        self.applies: deque[Apply] = deque(maxlen=32)
        # The latest of each tensor: by a parameter's id, and by its storage, which `.data` shares.
        self.initializations: dict[int | None, Initialization] = {}
        self.registrations: dict[int, Registration] = {}  # By the parameter's id.
        self.registrations_limit = 1024
        self.shared_parameters: deque[SharedParameter] = deque(maxlen=MAX_SHARED)
        self.compilations = 0  # As recording began.
        self.uninstrumented: set[str] = set()  # Functions of torch whose calls go unseen.
        self.steps = 0  # Of all optimizers.
        self.optimizers: deque[OptimizerLog] = deque(maxlen=32)
        self.schedulers: deque[SchedulerLog] = deque(maxlen=32)
        # Both by a site's code and offset, the function's name, and grad mode.
        self.loss_calls: dict[tuple[Any, ...], Series[LossCall]] = {}
        self.latest_losses: dict[tuple[Any, ...], LossCall] = {}
        self.module_values: dict[int, ModuleValues] = {}  # By id, as is the next.
        self.optimizer_values: dict[int, OptimizerValues] = {}
        self.is_loss_finite = True  # The latest, as far as is known.
        # Since the latest optimizer was made, and before any scaling by a GradScaler.
        self.loss_values: dict[tuple[int, int], tuple[Site, Series[tuple[int, Any]]]] = {}
        self.clear_ops()

    def clear_ops(self) -> None:
        self.ops: deque[Op] = deque(maxlen=MAX_OPS)
        self.makers: dict[int, tuple[int, int]] = {}  # By a tensor's id: a time, and its _cdata.
        self.writers: dict[int | None, int] = {}  # By storage: the time of the last write.
        self.nan_origins: dict[int | None, NanOrigin] = {}  # By storage.
        self.nodes_named = (-1, 0)  # A backward, and how many of its nodes were asked for.


# The number changes with the attributes of any class here, since another release may share it.
RECORD = shared("record_5", Record)
