"""Turning recording on and off."""

import sys
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType

from .. import import_watch
from ..inspection import modes_at_raise, strides, torch_private
from ..inspection.devices import backends
from ..inspection.nn import optimizers
from ..inspection.python import members, objects, sources
from ..inspection.reading import Unreadable
from ..inspection.tensors import finite, metadata, projection
from . import (
    constructors,
    hook_firings,
    loading,
    loss_calls,
    mode_exits,
    module_calls,
    ops,
    optimizer_logs,
    registrations,
    training_events,
    weights,
)
from .instrument import instrument
from .record import LEVELS, RECORD
from .runs.step_recorder import StepRecorder

# Debuggers neither trace nor list "<frozen " files. `warnings` and `logging` step over a file whose
# name holds "importlib" and "_bootstrap", so that a stacklevel means what it did without our frame.
_HIDDEN_FILE = "<frozen torchloupe: skipped like importlib._bootstrap>"

_MODULE_CALL = "torch.nn.modules.module", "Module._call_impl"
_INSTRUMENTED = [
    (*_MODULE_CALL, module_calls.CALLBACKS),
    ("torch.nn.modules.module", "Module.register_parameter", registrations.CALLBACKS),
    # A helper of `backward` and `grad` that is given their roots, just before they run.
    ("torch.autograd", "_make_grads", module_calls.BEFORE_BACKWARD),
    *constructors.INSTRUMENTED,
    *mode_exits.INSTRUMENTED,
    *hook_firings.INSTRUMENTED,
    *loading.INSTRUMENTED,
    *loss_calls.INSTRUMENTED,
    *optimizer_logs.INSTRUMENTED,
    *training_events.INSTRUMENTED,
    *weights.INSTRUMENTED,
]


def choose_level(level: str) -> str | None:
    """For the program's own call, which outranks a debugger's setting. Returns any limit."""
    if level in LEVELS and RECORD.step_followers:  # A run that is being saved would be lost.
        level = max(level, "values", key=LEVELS.index)
    _set_level(level, late=_has_made_nodes())
    record_ops_in_this_thread()
    RECORD.chosen_by_program = True
    return RECORD.limit


def _has_made_nodes() -> bool:
    return "modules" in torch_private.LACKING or torch_private.next_sequence_number() > 0


def suggest_level(level: str, *, late: bool) -> None:
    """For a debugger. Unless `late`, this is the program's thread, and it has just imported torch.

    Other threads take up op recording at their next module call or backward.
    """
    if RECORD.chosen_by_program:
        level = RECORD.level
    _set_level(level, late=late)
    if not late:
        record_ops_in_this_thread()


def record_ops_in_this_thread() -> None:
    if RECORD.level == "ops":
        ops.push_mode(module_calls.calls_of_this_thread())


def _set_level(level: str, *, late: bool) -> None:
    if level not in LEVELS:
        raise ValueError(f"the level must be one of {', '.join(LEVELS)}, not {level!r}")
    level, RECORD.limit = _supported(level)
    if level != RECORD.level:
        _change_level(level, late)
    if not RECORD.keeps_values:
        RECORD.step_recorder = None
        return
    recorder = RECORD.step_recorder = RECORD.step_recorder or StepRecorder()
    recorder.on_step = recorder.on_entry = None
    for follow in RECORD.step_followers:
        follow(recorder)


def _change_level(level: str, late: bool) -> None:
    if RECORD.release is not None:
        RECORD.release()
        RECORD.release = None
    RECORD.keeps_values = level in ("values", "ops")
    if level == "off":
        RECORD.level = level
        while RECORD.undo:
            RECORD.undo.pop()()
        RECORD.clear()
    elif RECORD.level == "off":
        RECORD.late = late
        RECORD.compilations = torch_private.compilations()
        RECORD.undo.append(module_calls.watch_threads())
        for module, name, callbacks in _INSTRUMENTED:
            if undo := instrument(module, name, callbacks):
                RECORD.undo.append(undo)
            else:
                RECORD.uninstrumented.add(name)
    RECORD.level = level
    if level != "ops":
        RECORD.clear_ops()
        ops.pop_mode()
        if ops.any_thread_has_mode() and level == "off":
            RECORD.release = instrument(*_MODULE_CALL, ops.RELEASE)


def _supported(level: str) -> tuple[str, str | None]:
    """The highest level up to this one that works on this torch, and why it is no higher."""
    if level != "off" and RECORD.level == "off":
        try:
            _hide_helpers()
        except Unreadable:
            torch_private.LACKING.setdefault("modules", "way to keep torch.compile out of a frame")
    for below, each in pairwise(LEVELS[: LEVELS.index(level) + 1]):
        if lacking := torch_private.LACKING.get(each):
            version = import_watch.torch_version()
            return below, f"recording is at `{below}`, since torch {version} has no {lacking}"
    return level, None


def _hide_helpers() -> None:
    """Keeps debuggers and torch.compile out of all that may run in the program's threads."""
    packages = f"{__package__}.", f"{torch_private.__name__}."
    inside = [n for n in list(sys.modules) if n.startswith(packages) and n != __name__]
    for module in (
        backends,
        objects,
        members,
        sources,
        optimizers,
        finite,
        metadata,
        projection,
        strides,
        modes_at_raise,
        *map(sys.modules.__getitem__, inside),
    ):
        for function in _functions(module):
            function.__code__ = _hidden(function.__code__)


def _hidden(code: CodeType) -> CodeType:
    inner = tuple(_hidden(part) if type(part) is CodeType else part for part in code.co_consts)
    file = code.co_filename if code.co_filename.startswith("<frozen ") else _HIDDEN_FILE
    code = code.replace(co_filename=file, co_consts=inner)
    torch_private.never_compile(code)
    return code


def _functions(module: ModuleType) -> Iterator[FunctionType]:
    for value in list(vars(module).values()):
        for member in vars(value).values() if type(value) is type else [value]:
            member = member.fget if type(member) is property else member
            if type(member) is FunctionType and member.__globals__ is vars(module):
                yield member
