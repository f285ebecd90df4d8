"""A client of the Debug Adapter Protocol."""

import itertools
import json
import queue
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import IO, Any

Body = dict[str, Any]

INITIALIZE_TIMEOUT = 30  # Seconds. What listens on a wrong port may never answer.
DISCONNECT_TIMEOUT = 10.0
_NO_PROGRAM = "No more messages"  # What the adapter answers once the program has gone.


class DebuggerError(Exception):
    """The debugger refused a request."""


class Disconnected(DebuggerError):
    def __init__(self) -> None:
        super().__init__("the program ended before it answered")


class DapClient:
    def __init__(
        self, reader: IO[bytes], writer: IO[bytes], close_link: Callable[[], None]
    ) -> None:
        self.events: queue.SimpleQueue[tuple[str, Body]] = queue.SimpleQueue()
        self._reader, self._writer, self._close_link = reader, writer, close_link
        self._numbers = itertools.count(1)
        self._waiting: dict[int, Future[Body]] = {}
        self._lock = threading.Lock()
        self._open = True
        self._disconnected = threading.Event()
        threading.Thread(target=self._read, daemon=True).start()

    @classmethod
    def connect(cls, host: str, port: int) -> "DapClient":
        link = socket.create_connection((host, port), timeout=10)
        link.settimeout(None)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def close_link() -> None:
            with link:
                link.shutdown(socket.SHUT_RDWR)

        return cls(link.makefile("rb"), link.makefile("wb"), close_link)

    def request(self, command: str, **arguments: Any) -> Body:
        return self.send(command, **arguments).result()

    def send(self, command: str, **arguments: Any) -> "Future[Body]":
        future: Future[Body] = Future()
        with self._lock:
            number = next(self._numbers)
            message = {"seq": number, "type": "request", "command": command, "arguments": arguments}
            body = json.dumps(message).encode()
            try:
                if not self._open:
                    raise BrokenPipeError
                self._waiting[number] = future
                self._writer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
                self._writer.flush()
            except (OSError, ValueError):
                self._waiting.pop(number, None)
                future.set_exception(Disconnected())
        return future

    def next_event(self, deadline: float) -> tuple[str, Body] | None:
        while (left := deadline - time.monotonic()) > 0:
            with suppress(queue.Empty):  # In short waits, which Ctrl+C on Windows cannot interrupt.
                return self.events.get(timeout=min(left, 0.5))
        return None

    def disconnect(self) -> None:
        """Leaves the program running. Unlike `close`, it lets the adapter finish its replies: one
        that it cannot deliver ends it, and with it the sessions of all the other processes."""
        self.send("disconnect", terminateDebuggee=False)
        self._disconnected.wait(DISCONNECT_TIMEOUT)
        self.close()

    def close(self) -> None:
        with suppress(OSError):
            self._writer.close()
        with suppress(OSError):
            self._close_link()

    def _read(self) -> None:
        with suppress(OSError, ValueError, KeyError, TypeError), self._reader:
            while (message := self._next_message()) is not None:
                if message["type"] == "event":
                    self.events.put((message["event"], message.get("body") or {}))
                    if message["event"] == "terminated":
                        self._fail_waiting(keep_open=True)
                elif message.get("command") == "disconnect":
                    self._disconnected.set()
                elif future := self._waiting.pop(message.get("request_seq", 0), None):
                    if message["success"]:
                        future.set_result(message.get("body") or {})
                    else:
                        reason = message.get("message", "no reason given")
                        has_ended = reason == _NO_PROGRAM
                        future.set_exception(Disconnected() if has_ended else DebuggerError(reason))
        self._fail_waiting(keep_open=False)
        self._disconnected.set()
        self.events.put(("terminated", {}))

    def _fail_waiting(self, *, keep_open: bool) -> None:
        with self._lock:
            self._open = keep_open
            while self._waiting:
                self._waiting.popitem()[1].set_exception(Disconnected())

    def _next_message(self) -> Body | None:
        length = None
        while line := self._reader.readline().strip():
            name, _, value = line.partition(b":")
            if name.lower() == b"content-length":
                length = int(value)
        return None if length is None else dict(json.loads(self._reader.read(length)))


def begin(dap: DapClient, configuration: Body) -> "Future[Body]":
    """`attach` is answered only after `configurationDone`, so a refusal also posts an event."""
    initialized = dap.send(
        "initialize",
        clientID="torchloupe",
        adapterID="debugpy",
        pathFormat="path",
        linesStartAt1=True,
        columnsStartAt1=True,
    )
    if not wait([initialized], INITIALIZE_TIMEOUT).done:
        raise DebuggerError(f"no debugger answered within {INITIALIZE_TIMEOUT} s")
    initialized.result()
    attached = dap.send("attach", **configuration)
    attached.add_done_callback(
        lambda done: dap.events.put(("refused", {})) if done.exception() else None
    )
    return attached


def set_breakpoints(dap: DapClient, file: str, lines: list[int]) -> list[Any]:
    wanted = [{"line": line} for line in lines]
    reply = dap.request("setBreakpoints", source={"path": file}, breakpoints=wanted)
    return list(reply["breakpoints"])
