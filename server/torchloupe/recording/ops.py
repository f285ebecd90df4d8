"""Recording every op, through a dispatch mode. This runs in the program's threads."""

import atexit
import os
import sys
import threading
from collections.abc import Iterable
from typing import Any

import torch

from ..inspection import torch_private
from ..inspection.torch_private import dispatch
from . import nan_tracking
from .callbacks import Callbacks
from .record import MAX_OPS, RECORD, NanOrigin, Op, ThreadCalls
from .sites import site_outside_torch

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_Tensor = torch.Tensor
_storage = torch_private.storage_address
_address = torch_private.implementation_address
_grad_enabled = torch.is_grad_enabled
_graph_task = torch_private.graph_task_id
_schemas: dict[int, tuple[Any, dispatch.Schema]] = {}


class _RecordingMode(dispatch.Mode):
    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # A mode beneath this one is tracing, and its ops are not the program's.
        if RECORD.level != "ops" or dispatch.depth():
            return func(*args, **kwargs)
        sequence = torch_private.next_sequence_number()
        try:
            result = func(*args, **kwargs)
        except BaseException as error:
            # Without the mode, neither this frame nor the operator's `__call__` would be there.
            inner = error.__traceback__ and error.__traceback__.tb_next
            error.__traceback__ = inner and inner.tb_next
            raise
        try:
            with torch_private.without_torch_function():
                schema = (_schemas.get(id(func)) or _learn(func))[1]
                if _is_uneventful(schema, result):
                    return result
                op, origin = _note(schema, args, kwargs, result, sequence)
        except Exception:
            return result
        if origin is not None and RECORD.on_non_finite is not None:
            RECORD.on_non_finite(op, origin, args, result)
        return result


def _learn(func: Any) -> tuple[Any, dispatch.Schema]:
    """Holding the operator keeps its id from reuse."""
    return _schemas.setdefault(id(func), (func, dispatch.schema_of(func)))


def _is_uneventful(schema: dispatch.Schema, result: Any) -> bool:
    """Most ops are a backward's. No later question is about those, but for a NaN."""
    if _grad_enabled() or _graph_task() == -1 or type(result) is not _Tensor or schema.written:
        return False
    RECORD.makers.pop(id(result), None)
    return nan_tracking.has_nothing_to_track(schema, result)


def _note(
    schema: dispatch.Schema, args: Any, kwargs: Any, result: Any, sequence: int
) -> tuple[Op, NanOrigin | None]:
    record, arguments = RECORD, (*args, *kwargs.values()) if kwargs else args
    inputs, written = _tensors(arguments), []
    if schema.written:
        written = _tensors(args[i] if i < len(args) else kwargs.get(n) for i, n in schema.written)
    outputs = [result] if type(result) is torch.Tensor else _tensors([result])

    op = Op()
    op.name, op.time, op.sequence = schema.name, next(record.clock), sequence
    op.thread_calls = thread_calls = getattr(record.local, "thread_calls", None)
    op.call = None if thread_calls is None else thread_calls.current
    op.site = site_outside_torch()
    op.grad = _grad_enabled()
    op.in_backward = _graph_task() != -1
    if op.in_backward and not op.grad:
        for tensor in outputs:
            record.makers.pop(id(tensor), None)
    else:
        _link(op, inputs, outputs, written)
    return op, nan_tracking.track(op, schema, arguments, inputs, outputs, written)


def _link(op: Op, inputs: list[Any], outputs: list[Any], written: list[Any]) -> None:
    makers, writers = RECORD.makers, RECORD.writers
    sources = []
    op.reads_graph = False
    for tensor in inputs:
        op.reads_graph = op.reads_graph or tensor.requires_grad
        if (maker := maker_of(tensor)) is not None:
            sources.append(maker)
        # A write through another view of the same memory.
        writer = writers.get(_storage(tensor)) if writers else None
        if writer is not None and (maker is None or writer > maker):
            sources.append(writer)
    op.sources = tuple(sources)
    op.writes = tuple(filter(None, map(_storage, written))) if written else ()
    for changed in op.writes:
        writers[changed] = op.time
    op.outputs = tuple(map(id, outputs))
    op.discrete = bool(outputs)
    for tensor in outputs:
        if tensor.is_floating_point() or tensor.is_complex():
            op.discrete = False
        makers[id(tensor)] = op.time, _address(tensor)
        storage = _storage(tensor) if writers and not written else None
        if storage in writers and all(_storage(each) != storage for each in inputs):
            del writers[storage]  # New memory at an old address.
    RECORD.ops.append(op)
    if len(makers) > 4 * MAX_OPS:
        makers.clear()
    if written and len(writers) > 4 * MAX_OPS:
        writers.clear()


def maker_of(tensor: torch.Tensor) -> int | None:
    """The time of the op that returned this tensor. Each op overwrites the ids that it reuses."""
    known = RECORD.makers.get(id(tensor))
    return known[0] if known and known[1] == _address(tensor) else None


def _tensors(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        cls = type(value)
        if cls is list or cls is tuple:
            found += [item for item in value if type(item) in _PLAIN]
        elif cls in _PLAIN:
            found.append(value)
    return found


def push_mode(thread_calls: ThreadCalls) -> None:
    """Waits for a moment with no other mode and no backward, either of which would pop ours."""
    if thread_calls.ops is None and not dispatch.depth() and torch_private.graph_task_id() == -1:
        thread_calls.ops = _RecordingMode()
        dispatch.push(thread_calls.ops)
        RECORD.threads_with_mode[threading.get_ident()] = thread_calls


def pop_mode() -> None:
    thread_calls = RECORD.threads_with_mode.get(threading.get_ident())
    if thread_calls and dispatch.top() is thread_calls.ops and torch_private.graph_task_id() == -1:
        dispatch.pop()
        thread_calls.ops = None
        del RECORD.threads_with_mode[threading.get_ident()]


def _release(*_: Any) -> None:
    """For module calls after recording has ended: a thread can only pop its own mode."""
    if RECORD.level != "ops" and not torch_private.is_exporting():
        pop_mode()
        if not any_thread_has_mode() and RECORD.release is not None:
            release, RECORD.release = RECORD.release, None
            release()


def any_thread_has_mode() -> bool:
    for ended in set(RECORD.threads_with_mode) - sys._current_frames().keys():
        RECORD.threads_with_mode.pop(ended, None)
    return bool(RECORD.threads_with_mode)


RELEASE = Callbacks(_release)

atexit.register(pop_mode)
if hasattr(os, "register_at_fork"):
    # A DataLoader worker calls no module, and so stays at full speed.
    os.register_at_fork(after_in_child=pop_mode)
