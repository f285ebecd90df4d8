"""What torch keeps for each thread, and so can only be read on the stopped one."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from . import modes_at_raise, torch_private
from .devices import access
from .devices.access import DeviceState
from .python import errors
from .reading import Unreadable
from .tensors.metadata import dtype_name


@dataclass(frozen=True)
class ThreadState:
    ident: int = 0
    known: bool = False
    modes_known: bool = False  # The next three.
    grad_enabled: bool = True
    inference: bool = False
    autocast: tuple[tuple[str, str], ...] = ()  # Device types and their dtypes.
    exits_recorded: bool = False  # Whether an error that left a mode would have been noted.
    next_sequence: int | None = None
    running_node: Any = None
    saved_tensor_hooks: tuple[Any, Any] | None = None
    saved_tensor_hooks_unknown: str | None = None
    devices: DeviceState | None = None


def of_this_thread() -> ThreadState:
    pair = unknown = None
    try:
        pair = torch_private.saved_tensor_hooks()
    except Unreadable as error:
        unknown = str(error)
    access.begin_stop()
    state = ThreadState(
        ident=threading.get_ident(),
        known=True,
        exits_recorded=modes_at_raise.are_recorded(),
        next_sequence=_if_exposed(torch_private.next_sequence_number),
        running_node=_if_exposed(torch_private.running_node),
        saved_tensor_hooks=pair,
        saved_tensor_hooks_unknown=unknown,
        devices=access.of_this_thread(),
    )
    return _with_modes(state, modes_at_raise.present())


def _if_exposed(read: Callable[[], Any]) -> Any:
    with suppress(Unreadable):
        return read()
    return None


def at_raise(state: ThreadState, error: BaseException, *, is_past: bool) -> ThreadState:
    """An error that has left no mode, and is still on its way, was raised in the present ones."""
    for each in reversed(list(errors.chain(error))):
        if modes := modes_at_raise.noted(each):
            return _with_modes(state, modes)
    if state.exits_recorded and not is_past and not _is_in_custom_function(error):
        return state
    return replace(state, modes_known=False, grad_enabled=True, inference=False, autocast=())


def _is_in_custom_function(error: BaseException) -> bool:
    """Torch sets the grad mode for its forward and backward in C++."""
    file = torch.autograd.function.__file__
    return any(frame.f_code.co_filename == file for frame, _ in errors.frames(error)[:-1])


def _with_modes(state: ThreadState, modes: modes_at_raise.Modes) -> ThreadState:
    grad, inference, dtypes = modes
    autocast = tuple((device, dtype_name(dtype)) for device, dtype in dtypes)
    return replace(
        state, modes_known=True, grad_enabled=grad, inference=inference, autocast=autocast
    )
