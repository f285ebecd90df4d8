"""From request frames to reply frames, on threads of our own."""

import queue
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from ... import wire
from ...inspection import torch_private
from ...inspection.reading import Cancelled, Unreadable, cancellable, check_cancelled, first_line
from ...protocol import SidecarError
from ...queries import QUERIES
from ...threads import start_hidden
from ..stop_state import StopState
from .cell_places import as_shown
from .methods import METHODS
from .request import Methods, Request

# Each worker is a thread with a queue, so that no slow request holds up a click.
_WORKERS = {
    **dict.fromkeys(("figures", "firstNonFinite"), "figures"),
    **dict.fromkeys(("plan", "tile", "numbers", "cell", "layerMap"), "pictures"),
    **dict.fromkeys(("diagnostics", "diagram", "finding"), "findings"),
    "hover": "hover",
    "query": "queries",
}
_REFINING_WORKERS = {"section": "findings", "module": "norms"}  # By the kind of row.
_SLOW_QUERIES = [name for name, query in QUERIES.items() if query.slow]


class Dispatcher:
    """One client's requests, whichever transport brings them."""

    def __init__(self, stop: StopState, control: Methods, send: Callable[[bytes], None]) -> None:
        """`control` are the methods that work while the program runs."""
        self._stop, self._control, self._send = stop, control, send
        self._decoder = wire.Decoder()
        self._pending: dict[int, Request] = {}
        self._workers: dict[str, queue.SimpleQueue[Request | None]] = {}

    @property
    def idle(self) -> bool:
        return not self._pending

    def receive(self, data: bytes) -> bool:
        """False if the stream is beyond repair."""
        self._decoder.feed(data)
        while True:
            try:
                message = self._decoder.take()
            except wire.BrokenFrame as error:
                self._send(_error(None, "protocol", str(error)))
                if error.fatal:
                    return False
                continue
            if message is None:
                return True
            self._accept(message)

    def close(self) -> None:
        for request in list(self._pending.values()):
            request.read.cancelled = True
        for worker in self._workers.values():
            worker.put(None)

    def _accept(self, message: wire.Message) -> None:
        number, method, params = message.get("id"), message.get("method"), message.get("params", {})
        if method == "cancel" and type(params) is dict and type(params.get("id")) is int:
            if (request := self._pending.get(params["id"])) is not None:
                request.read.cancelled = True
        elif type(number) is not int or type(method) is not str or type(params) is not dict:
            text = "A request needs an integer id, a method and a map of parameters."
            self._send(_error(number if type(number) is int else None, "protocol", text))
        elif method not in METHODS and method not in self._control:
            self._send(_error(number, "protocol", f"There is no method {method[:80]!r}."))
        else:
            self._replace_stuck_threads()
            worker = self._worker_of(method, params)
            request = self._pending[number] = Request(number, method, params, self._stop, worker)
            self._worker(worker).put(request)

    def _worker_of(self, method: str, params: dict[str, Any]) -> str:
        handle = params.get("handle")
        if method == "refine" and type(handle) is int:
            return _REFINING_WORKERS.get(self._stop.kind_of(handle), "figures")
        if method == "query" and params.get("query") in _SLOW_QUERIES:
            return str(params["query"])
        return _WORKERS.get(method, "rows")

    def _replace_stuck_threads(self) -> None:
        for request in [each for each in list(self._pending.values()) if each.read.abandoned]:
            self._pending.pop(request.id, None)
            self._send(_error(request.id, "cancelled", "The read never ended, so it was given up."))
            start_hidden(request.worker, partial(self._work, self._workers[request.worker]))

    def _worker(self, name: str) -> "queue.SimpleQueue[Request | None]":
        if name not in self._workers:
            worker = self._workers[name] = queue.SimpleQueue()
            start_hidden(name, lambda: self._work(worker))
        return self._workers[name]

    def _work(self, worker: "queue.SimpleQueue[Request | None]") -> None:
        while (request := worker.get()) is not None:
            reply = self._reply(request)
            if request.read.abandoned:
                return
            self._send(reply)
            self._pending.pop(request.id, None)

    def _reply(self, request: Request) -> bytes:
        if request.method in self._control:
            return _attempt(request, lambda: self._control[request.method](request)) or b""
        lock = self._stop.lock
        pause_others = partial(lock.exclusive, cancel=False, keep=request.read)
        while not request.read.cancelled:
            try:
                # Nothing of the program's leaves this block, not even in a traceback.
                with lock.reading(request.read), cancellable(request.read.must_end, pause_others):
                    reply = _attempt(request, lambda: _read(request))
            except SidecarError as busy:
                return _error(request.id, busy.code, str(busy))
            if reply is not None:
                return reply
        reason = "The request was cancelled, or the program moved on."
        return _error(request.id, "cancelled", reason)


def _read(request: Request) -> Any:
    check_cancelled()
    with torch_private.quiet():
        return as_shown(METHODS[request.method](request))


def _attempt(request: Request, work: Callable[[], Any]) -> bytes | None:
    try:
        return wire.encode({"id": request.id, "result": work()})
    except Cancelled:
        return None
    except SidecarError as refusal:
        return _error(request.id, refusal.code, str(refusal))
    except Unreadable as error:
        return _error(request.id, "protocol", str(error))
    except BaseException as error:  # Whatever it is, the worker must live on.
        place = traceback.extract_tb(error.__traceback__)[-1]
        text = f"Torchloupe failed: {first_line(error)}, at {place.filename}:{place.lineno}."
        return _error(request.id, "internal", f"{text} Please report it.")


def _error(number: int | None, code: str, message: str) -> bytes:
    return wire.encode({"id": number, "error": {"code": code, "message": message}})
