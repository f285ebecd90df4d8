"""Getting at a device while the program is stopped: in turn, and without ever hanging."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from ... import threads
from ...process import shared
from .. import strides, torch_private
from ..python import scopes
from ..python.sources import is_debugger, is_standard_library
from ..reading import Unreadable, check_cancelled, first_line
from . import backends
from .backends import Backend

PATIENCE = 5.0  # Seconds, for all the reads of one stop together.
_POLL = 0.002
_WORKSPACE = 24 << 20  # Bytes that a read needs on a device.
_ALWAYS_COPIED = 1 << 16  # Elements. One transfer is quicker than a few kernels and their waits.
_MOST_COPIED = 1 << 24  # Of a whole tensor. A larger one goes block by block.

_turn = shared("device_turn_1", threading.RLock)
_busy_since: dict[torch.device, float] = {}
_full: set[torch.device] = set()


@dataclass(frozen=True)
class DeviceState:
    """What the stopped thread had on its devices."""

    streams: dict[torch.device, Any] = field(default_factory=dict)
    capturing: bool = False
    failure: str | None = None
    in_backward: bool = False
    patience: float | None = None  # If less than PATIENCE.


def of_this_thread() -> DeviceState:
    streams, capturing = dict[torch.device, Any](), False
    try:
        for backend in backends.in_use():
            own = backend.current_streams()
            streams |= own
            capturing |= bool(own) and backend.is_capturing()
    except RuntimeError as error:  # After a device-side assert, even these raise.
        return DeviceState(failure=_failed(error))
    except Unreadable as reason:
        return DeviceState(failure=str(reason))
    return DeviceState(streams, capturing, in_backward=torch_private.is_in_backward())


def begin_stop() -> None:
    _busy_since.clear()
    _full.clear()


def needs_turns() -> bool:
    """Whether no read may run while any of the program's code does."""
    return any(each.is_single_threaded for each in backends.in_use())


@contextmanager
def reading(tensor: torch.Tensor, state: DeviceState | None) -> Iterator[None]:
    """Within the block, its device may be used. Without a `state`, only the CPU can be."""
    backend = backends.of(tensor)
    if backend is not None and backend.is_host:
        yield
        return
    device = tensor.device
    if backend is None:
        raise Unreadable(f"reading values on {device.type} could run or change pending work")
    if state is None:
        raise Unreadable("the program's stream is not known, so the values may be unfinished")
    if state.failure is not None:
        raise Unreadable(state.failure)
    if state.capturing:
        raise Unreadable("a CUDA graph is being captured, and a read would break the capture")
    stream = state.streams.get(device)
    with ExitStack() as held:
        if backend.is_single_threaded:
            while not _turn.acquire(timeout=_POLL):
                check_cancelled()
            held.callback(_turn.release)
            _wait(device, state, lambda: _other_thread_at_work(state))
        _wait(device, state, lambda: _work_pending(backend, device, stream))
        _busy_since.pop(device, None)
        if tensor.numel() > _ALWAYS_COPIED and not backend.has_room(device, _WORKSPACE):
            _full.add(device)
        held.enter_context(backend.working_on(device, stream))
        yield


def computable(array: torch.Tensor) -> torch.Tensor:
    """Within `reading`: the array, or a copy on the host if that is better and small enough."""
    backend = backends.of(array)
    if backend is None or backend.is_host or not array.numel():
        return array
    must_move = needs_host(array)
    span = strides.span(array)
    if span <= (_MOST_COPIED if must_move else _ALWAYS_COPIED):
        # As one stretch of memory, which needs no temporary on the device.
        memory = backend.to_host(array.as_strided((span,), (1,)))
        return memory.as_strided(array.shape, array.stride())
    return backend.to_host(array) if must_move and array.numel() <= _MOST_COPIED else array


def needs_host(array: torch.Tensor) -> bool:
    """Within `reading`: whether no kernel may run on it where it is."""
    backend = backends.of(array)
    is_on_device = backend is not None and not backend.is_host
    return is_on_device and (array.device in _full or not (backend and backend.computes_exactly))


def _wait(device: torch.device, state: DeviceState, hindrance: Callable[[], str | None]) -> None:
    """Polls, because a stream that waits for another rank would never synchronise."""
    while (reason := hindrance()) is not None:
        check_cancelled()
        now = time.monotonic()
        if now - _busy_since.setdefault(device, now) >= (state.patience or PATIENCE):
            raise Unreadable(reason)
        time.sleep(_POLL)


def _work_pending(backend: Backend, device: torch.device, stream: Any) -> str | None:
    try:
        is_idle = backend.is_idle(device, stream)
    except RuntimeError as error:
        raise Unreadable(_failed(error)) from None
    return None if is_idle else "its stream is still busy, perhaps waiting for another rank"


def _failed(error: RuntimeError) -> str:
    cause = first_line(error).partition(": ")[2]
    return f"the device has failed ({cause}), and its values are lost"


def _other_thread_at_work(state: DeviceState) -> str | None:
    """A debugger cannot stop a thread in the middle of an op."""
    for ident, top in sys._current_frames().items():
        serves_us = state.in_backward and top.f_code.co_name == torch_private.RUN_BACKWARD
        if not serves_us and not threads.is_hidden(ident) and _may_run_an_op(top):
            place = f"{os.path.basename(top.f_code.co_filename)}:{top.f_lineno}"
            return f"another thread is at {place}, and two at once can crash this device"
    return None


def _may_run_an_op(top: FrameType) -> bool:
    file = top.f_code.co_filename
    if is_standard_library(file) or is_debugger(file):
        return False
    return any("torch" in each.f_globals for each in scopes.stack(top))
