"""Making breakpoints stop on the autograd engine's threads, which the debugger does not trace.

A hook can be the first Python code to run on such a thread, and no patch can precede a hook. So a
hook of ours gets there first, and hands the thread to the debugger.
"""

import sys
import threading
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from types import FrameType
from typing import Any

import torch

from ..inspection import torch_private
from ..inspection.autograd.graph import history_holder
from ..inspection.devices import access, backends
from ..inspection.python import scopes
from ..inspection.python.objects import is_a
from ..recording.module_calls import tell
from ..threads import run_hidden
from .pydevd_private import suspending

# The engine moves a backward to a new thread once it is nested 60 deep.
_NESTING = 48
_WITHOUT_THREADS = ("cpu", "meta", "lazy")
_KEY = -1  # No handle has this id.

_traced_devices: set[torch.device] = set()


def prepare(roots: Sequence[Any]) -> None:
    """Just before a backward from these roots."""
    with torch_private.without_torch_function():
        if torch_private.graph_task_id() == -1:
            for device in _devices(roots) - _traced_devices:
                _traced_devices.add(device)
                with suspending.Untraced():
                    run_hidden(partial(_trace_device_thread, device))
        elif sum(map(waits_for_engine, scopes.stack(sys._getframe()))) >= _NESTING:
            for root in roots:
                _prepend_hook(root)


def waits_for_engine(frame: FrameType) -> bool:
    return frame.f_code.co_name == torch_private.RUN_BACKWARD


def _devices(roots: Sequence[Any]) -> set[torch.device]:
    # A subclass may only claim its device, as a fake tensor does.
    found = {root.device for root in roots if type(root) is torch.Tensor and not root.is_cpu}
    if not found and not backends.in_use():
        return found
    state = access.of_this_thread()
    if state.capturing or state.failure:
        return set()
    found.update(state.streams)
    return {device for device in found if device.type not in _WITHOUT_THREADS}


def _trace_device_thread(device: torch.device) -> None:
    """Each device has one thread for good. An empty backward of our own reaches it."""
    leaf: Any = torch.empty(0, device=device, requires_grad=True)
    leaf._backward_hooks = OrderedDict({_KEY: partial(tell, _trace, threading.get_ident())})
    getattr(torch.autograd.graph, torch_private.RUN_BACKWARD)(
        (leaf,), (torch.empty(0, device=device),), False, False, (leaf,), accumulate_grad=False
    )


def _prepend_hook(root: Any) -> None:
    """A root's own hooks run before its node's, and in the order of their dictionary."""
    is_tensor = is_a(root, torch.Tensor)
    hooks = torch_private.tensor_hooks(root, "_backward_hooks") if is_tensor else None
    if not hooks:
        if is_tensor and history_holder(root) is not root:
            return
        node = torch_private.field(root, "grad_fn") if is_tensor else root.node
        hooks = torch_private.node_hook_registry(node, "register_prehook")
    others = dict(dict.items(hooks))
    hooks.clear()
    hooks.update({_KEY: partial(tell, _trace_once, hooks, threading.get_ident()), **others})


def _trace_once(hooks: dict[int, Any], caller: int, gradients: Any) -> None:
    hooks.pop(_KEY, None)
    _trace(caller, gradients)


def _trace(caller: int, gradients: Any) -> None:
    if threading.get_ident() != caller:
        suspending.trace_this_thread()
