"""Makes the debugger's own Variables, Watch and hover safe for torch's objects."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import torch
from torch import nn

from ..inspection import torch_private
from ..inspection.devices.access import DeviceState
from ..inspection.python.objects import class_attribute, class_module, class_name, is_atom
from ..inspection.thread_state import ThreadState
from ..process import is_ours
from ..threads import run_hidden
from .pydevd_private import providers

T = TypeVar("T")

_PATIENCE = 1.5  # Seconds. After three, pydevd lets the other threads run.
_TORCH_CLASSES = (torch.Tensor, nn.Module, *torch_private.STORAGES)
_PLAIN_REPRS = [vars(cls)["__repr__"] for cls in (object, type, ModuleType, FunctionType)]

_undo: list[Callable[[], None]] = []
_switching = threading.RLock()


def enable(wanted: bool, devices: Callable[[], DeviceState]) -> None:
    """`devices` gives those of the calling thread."""
    with _switching:
        if wanted and not _undo:
            _undo.append(providers.install(_Presenter(devices)))
        elif _undo and not wanted:
            _undo.pop()()


class _Presenter:
    """pydevd calls this on the stopped thread. The views load when it first needs them."""

    def __init__(self, devices: Callable[[], DeviceState]) -> None:
        self._devices = devices

    def _read(self, read: Callable[[ThreadState], T]) -> T:
        thread = ThreadState(devices=replace(self._devices(), patience=_PATIENCE))
        return run_hidden(partial(torch_private.quiet()(read), thread))

    def owns(self, cls: type) -> bool:
        return (
            issubclass(cls, _TORCH_CLASSES)
            or torch_private.is_node_class(cls)
            or (class_name(cls) == "Attributes" and is_ours(class_module(cls)))
        )

    def children(self, value: Any) -> list[Any]:
        from ..views.editor import variables

        return self._read(partial(variables.children, value))

    def text(self, value: Any, *, nested: bool, prefer_repr: bool) -> str | None:
        cls = type(value)
        if not self.owns(cls):
            method = class_attribute(cls, "__repr__")
            has_plain_repr = any(method is plain for plain in _PLAIN_REPRS)
            if is_atom(value) or issubclass(cls, str) or has_plain_repr:
                return None
        from ..views.editor import variables

        return self._read(partial(variables.line, value, nested=nested, prefer_repr=prefer_repr))
