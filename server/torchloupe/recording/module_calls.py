"""Recording module calls. All of this runs in the program's threads, and must never raise.

It never reads `grad_fn`: that would wrap the node, and a long recurrence would then segfault.
Under a debugger each Python call is dear, so the usual module call makes as few as it can.
"""

import os
import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

import torch

from ..inspection import torch_private
from ..inspection.python.objects import type_name
from ..inspection.reading import STRICT
from ..inspection.torch_private import TORCH_DIRECTORY
from ..threads import is_interruption
from . import hook_firings, module_values, ops
from .call_record import Call, RunCount, Site, ThreadCalls
from .callbacks import Callbacks, after, guarded
from .record import MAX_FINISHED_THREADS, RECORD
from .sites import NOT_A_SITE
from .tensor_meta import meta_of

_Tensor = torch.Tensor
_frame = sys._getframe
_intercepted = torch.overrides.has_torch_function_unary
_transform_level = torch_private.functorch_level
_exporting = torch_private.is_exporting
_next_sequence = torch_private.next_sequence_number
_graph_task = torch_private.graph_task_id
_tracing_state = torch_private.tracing_state
_grad_enabled = torch.is_grad_enabled
_inference_mode = torch.is_inference_mode_enabled
_forward_grad_enabled = torch_private.forward_grad_enabled
_set_eval_frame = torch_private.set_eval_frame
_CHECKPOINT = os.path.join(TORCH_DIRECTORY, "utils", "checkpoint.py")
_LOSS = torch.nn.MSELoss.__mro__[1]
_SEQUENTIAL = torch.nn.Sequential.forward.__code__
_GLOBAL_PRE_HOOKS = torch_private.global_state("_global_forward_pre_hooks")
_GLOBAL_HOOKS = torch_private.global_state("_global_forward_hooks")


def tell(listener: Callable[..., None], *arguments: Any) -> None:
    """Runs a debugger's listener where torch.compile does not see it, and lets nothing escape."""
    compiler = _set_eval_frame(None)
    try:
        listener(*arguments)
    except Exception as error:
        if STRICT or is_interruption(error):
            raise
    finally:
        _set_eval_frame(compiler)


def _begin(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
    record = RECORD
    try:
        # Under jit.trace, reading a shape adds a node to the trace.
        if _exporting() or _tracing_state() is not None:
            _miss(module)
            return None
        if (record.level != "modules" or record.threads_with_mode) and not _follow_level():
            return None
        call, state = Call(), module.__dict__
        try:
            thread_calls, log = record.local.thread_calls, record.logs[id(module)]
        except (AttributeError, KeyError):
            thread_calls, log = calls_of_this_thread(), log_of(module)
        call.log, call.thread_calls, call.parent = log, thread_calls, thread_calls.current
        match args:
            case (x,) if type(x) is _Tensor and not (
                _intercepted(x) or _transform_level() or x.is_nested
            ):
                version = None if x.is_inference() else x._version
                call.args = id(x), x.shape, x.dtype, x.requires_grad, version
            case _:
                call.args = meta_of(args)
        if kwargs:
            call.kwargs = meta_of(kwargs)
        if not _grad_enabled():
            call.grad = False
            # A custom Function's forward turns off both modes, as otherwise only inference does.
            call.in_function = not (_forward_grad_enabled() or _inference_mode())
        if _graph_task() != -1:
            call.in_backward = True
        call.mode = state.get("training")
        frame = _frame(2).f_back or _frame(2)
        code = frame.f_code
        if code is _SEQUENTIAL or not (
            code.co_name == "__call__" or code.co_filename.startswith(TORCH_DIRECTORY)
        ):
            call.site = code, frame.f_lasti
        else:
            call.site, call.direct = _site_of_call(frame), False
        if (
            state["_forward_pre_hooks"]
            or state["_forward_hooks"]
            or _GLOBAL_PRE_HOOKS
            or _GLOBAL_HOOKS
        ):
            call.hooked = hook_firings.before_forward(state)
        call.number = log.runs = log.runs + 1
        call.time = log.last = next(record.clock)
        call.start = _next_sequence()
        thread_calls.calls.append(call)
        thread_calls.current = call
    except Exception:
        try:  # noqa: SIM105  Near the recursion limit, `suppress` would itself raise.
            _miss(module)
        except Exception:
            pass
        return None
    if record.keeps_values:
        if call.parent is None or call.parent.sample is not None:
            tell(module_values.begin, call, module, args, kwargs)
        if record.step_recorder is not None and (call.parent is None or call.parent.entry >= 0):
            tell(record.step_recorder.begins, call, module, args, kwargs)
    if record.call_listener is not None:
        tell(record.call_listener.begins, call, module, args, kwargs)
    return call


def _follow_level() -> bool:
    """Whether recording is on. A thread can only push and pop its own mode."""
    if RECORD.level == "ops":
        ops.push_mode(calls_of_this_thread())
    elif RECORD.threads_with_mode and RECORD.level != "off":
        ops.pop_mode()
    return RECORD.level != "off"


def _miss(module: Any) -> None:
    if RECORD.level != "off":
        log_of(module).exact = False
        hook_firings.miss_forward(module.__dict__)


def _finish(call: Call | None, module: Any, x: Any) -> Any:
    if call is None:
        return x
    try:
        call.end = _next_sequence()
        call.thread_calls.current = call.parent
        if type(x) is _Tensor and not (_intercepted(x) or _transform_level() or x.is_nested):
            version = None if x.is_inference() else x._version
            call.output = id(x), x.shape, x.dtype, x.requires_grad, version
        else:
            call.output = meta_of(x)
        if call.hooked is not None or module.__dict__["_forward_hooks"] or _GLOBAL_HOOKS:
            hook_firings.after_forward(module.__dict__, call.hooked or ())
            if type(x) is _Tensor:
                call.storage = torch_private.storage_address(x)
    except Exception:
        call.output = "unknown"
    if call.sample is not None or call.entry >= 0:
        _finish_values(call, module, x)
    if RECORD.call_listener is not None:
        tell(RECORD.call_listener.ends, call, x)
    return x


def _finish_values(call: Call, module: Any, result: Any) -> None:
    if call.entry >= 0 and RECORD.step_recorder is not None:
        tell(RECORD.step_recorder.ends, call, module, result)
    if call.sample is not None:
        tell(module_values.finish, call, module, result)
        is_model = call.parent is None and not issubclass(type(module), _LOSS)
        if is_model and not call.is_training and RECORD.on_moment is not None:
            tell(RECORD.on_moment, "evaluation")


def _fail(call: Call | None, module: Any) -> None:
    if call is None:
        return
    try:
        _, error, traceback = sys.exc_info()
        call.end = _next_sequence()
        call.thread_calls.current = call.parent
        call.raised = type_name(error)
        if call.hooked is not None:
            caught = issubclass(type(error), Exception)
            hook_firings.after_failure(module.__dict__, traceback, caught)
        if RECORD.call_listener is not None:
            tell(RECORD.call_listener.ends, call, None)
    except Exception:
        pass


def _announce_backward(roots: Any, *_: Any) -> None:
    if RECORD.on_backward is not None:
        tell(RECORD.on_backward, roots)


# For `Module._call_impl`. Hooks would do, but they turn off the transformer fast path.
CALLBACKS = Callbacks(_begin, _finish, _fail)
BEFORE_BACKWARD = after(_announce_backward)


def _site_of_call(frame: FrameType) -> Site:
    """Skips what only passes a call on, such as checkpoint or an overridden `__call__`."""
    while frame.f_back is not None:
        code = frame.f_code
        if code.co_name == "forward" and code.co_filename != _CHECKPOINT:
            break
        if code.co_name != "__call__" and not code.co_filename.startswith(NOT_A_SITE):
            break
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


def log_of(owner: Any) -> RunCount:
    log = RECORD.logs.get(id(owner))
    if log is None:
        # The callback is no Python function, so no debugger or compiler ever sees it run.
        reference = weakref.ref(owner, partial(RECORD.logs.pop, id(owner)))
        log = RECORD.logs[id(owner)] = RunCount(reference, type_name(owner))
    return log


def calls_of_this_thread() -> ThreadCalls:
    record = RECORD
    thread_calls: ThreadCalls | None = getattr(record.local, "thread_calls", None)
    if thread_calls is None:
        first = _next_sequence() if record.late else 0
        thread_calls = record.local.thread_calls = ThreadCalls(first, threading.get_ident())
        record.local.lifetime = lifetime = set[None]()  # It dies with the thread's storage.
        # This runs as the thread ends. It is no Python function, so no debugger sees it.
        note_end = partial(next, map(thread_calls.ended_at.append, iter(_next_sequence, None)))
        thread_calls.thread = weakref.ref(lifetime, note_end)
        # No lock: one that a fork or a breakpoint caught held would hang the program.
        record.threads[id(thread_calls)] = thread_calls
        ended = [each for each in list(record.threads.values()) if each.ended_at]
        ended.sort(key=lambda each: bool(each.calls or each.ended_at[0]))
        for each in ended[:-MAX_FINISHED_THREADS]:
            thread_calls.forgotten = max(thread_calls.forgotten, each.forgotten, *each.ended_at)
            record.threads.pop(id(each), None)
    return thread_calls


def watch_threads() -> Callable[[], None]:
    """Records each new thread, since one that calls no module still numbers its nodes as those
    that do. Returns what undoes it."""
    thread: Any = threading.Thread
    original = thread._set_ident  # The first thing that a new thread runs.

    def _set_ident(self: threading.Thread) -> None:
        original(self)
        guarded(calls_of_this_thread)

    thread._set_ident = _set_ident
    return partial(setattr, thread, "_set_ident", original)
