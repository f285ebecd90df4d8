"""The sidecar of a program that has imported torch: attaching, settings, forks and leaving."""

import os
import platform
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import torch

from .. import child_errors
from ..inspection.devices import access
from ..inspection.nn import distributed
from ..protocol import SidecarError
from ..recording.record import LEVELS, RECORD
from . import console_import, variables_pane
from .breakpoints import control
from .pydevd_private import debugger, suspending
from .silenced import SILENCED
from .stop_state import StopState

if TYPE_CHECKING:
    from .channel.dispatcher import Dispatcher
    from .channel.request import Methods, Request
    from .channel.transports import EvaluateTransport, SocketTransport


class Sidecar:
    def __init__(self) -> None:
        self._stop = StopState()
        self._transport: SocketTransport | EvaluateTransport | None = None
        debugger.observe(self)
        if child_errors.is_child():
            child_errors.watch(suspending.stop_as_uncaught)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forked)

    def attach(self, settings: dict[str, Any], *, late: bool) -> None:
        self._configure({"record": "modules", "variables": True, "silence": [], **settings}, late)

    def connect(self) -> dict[str, Any]:
        # The channel and the views are imported at the first stop.
        from .channel.transports import SocketTransport

        self._close_transport()
        path = None
        with suppress(OSError):
            self._transport = SocketTransport(self._dispatcher)
            path = self._transport.path
        return {"socket": path, **status()}

    def exchange(self, frames: bytes) -> bytes:
        from .channel.transports import EvaluateTransport

        if not isinstance(self._transport, EvaluateTransport):
            self._close_transport()
            self._transport = EvaluateTransport(self._dispatcher)
        return self._transport.exchange(frames)

    def stopped(self, thread: str) -> None:
        self._stop.stopped(thread)
        control.stopped()

    @contextmanager
    def resuming(self, thread: str) -> Iterator[None]:
        with self._stop.resuming(thread):
            yield
        control.resumed()

    @contextmanager
    def evaluating(self, *, changes: bool) -> Iterator[None]:
        with self._stop.evaluating(changes=changes), console_import.importable():
            yield

    def listing(self) -> AbstractContextManager[None]:
        return self._stop.lock.exclusive(cancel=False) if access.needs_turns() else nullcontext()

    def disconnected(self) -> None:
        self._close_transport()
        nothing = {"breaks": [], "everyStep": False, "saveTo": ""}
        self._configure({"record": "off", "variables": False, **nothing}, late=True)

    def _dispatcher(self, send: Callable[[bytes], None]) -> "Dispatcher":
        from .channel.dispatcher import Dispatcher

        methods: Methods = {"configure": self._on_configure, "status": lambda request: status()}
        return Dispatcher(self._stop, methods, send)

    def _on_configure(self, request: "Request") -> None:
        kinds = {"record": str, "variables": bool, "silence": list, "breaks": list}
        kinds |= {"everyStep": bool, "saveTo": str, "isChild": bool}
        given = {name: request.get(name, kind) for name, kind in kinds.items()}
        with self._stop.lock.exclusive(cancel=False):
            self._configure({k: v for k, v in given.items() if v is not None}, late=True)

    def _configure(self, settings: dict[str, Any], late: bool) -> None:
        if settings.get("record", "off") not in LEVELS:
            raise SidecarError(f"The recording level must be one of {', '.join(LEVELS)}.")
        RECORD.wants_every_step = settings.get("everyStep", RECORD.wants_every_step)
        if "saveTo" in settings:
            control.save_run(settings["saveTo"] or None, is_child=bool(settings.get("isChild")))
        control.configure(settings.get("record"), settings.get("breaks"), late=late)
        if "variables" in settings:
            variables_pane.enable(settings["variables"] is True, self._devices)
        if "silence" in settings:
            SILENCED.clear()
            SILENCED.update(map(str, settings["silence"]))

    def _devices(self) -> access.DeviceState:
        return self._stop.with_captures(access.of_this_thread())

    def _close_transport(self) -> None:
        transport, self._transport = self._transport, None
        if transport is not None:
            transport.close()

    def _forked(self) -> None:
        """The child has none of our threads, and may have inherited a lock that one held."""
        self._stop = StopState()
        child_errors.watch(suspending.stop_as_uncaught)
        self._close_transport()


def status() -> dict[str, Any]:
    return {
        "record": RECORD.level,
        "limit": RECORD.limit,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "debugpy": debugger.version(),
        "pid": os.getpid(),
        "rank": distributed.rank(),
    }
