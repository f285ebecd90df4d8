"""The client's end of the channel, over whichever transport works."""

import base64
import itertools
import json
import socket
from contextlib import suppress
from typing import Any

from .. import wire
from ..protocol import SidecarError
from .dap import DapClient, DebuggerError, Disconnected
from .payload import ENTRY, boot_module, load_expression, sidecar_module


def load_sidecar(dap: DapClient, settings: dict[str, Any]) -> None:
    _require(evaluate(dap, load_expression(settings)), "loaded")


def like_python(dap: DapClient, call: str) -> None:
    """A call of sidecar/boot/like_python.py, unless Python is too old for the sidecar."""
    with suppress(SidecarError):
        evaluate(dap, f"{boot_module('like_python')}.{call}")


def end_program(dap: DapClient) -> None:
    with suppress(SidecarError):
        evaluate(dap, f"{sidecar_module('ending')}.end_now(0)")


class Channel:
    def __init__(self, dap: DapClient, *, use_socket: bool = True) -> None:
        """Raises SidecarError if the program has no torch, or one that is not supported."""
        self._dap = dap
        self._decoder = wire.Decoder()
        self._numbers = itertools.count(1)
        self._replies: dict[int | None, wire.Message] = {}
        path = _require(evaluate(dap, f"{ENTRY}.connect()"), "ready")["socket"]
        self._socket = _connect_socket(path) if path and use_socket else None

    @property
    def is_local(self) -> bool:
        return self._socket is not None

    def ask(self, method: str, **params: Any) -> Any:
        return self.result(self.send(method, **params))

    def send(self, method: str, **params: Any) -> int:
        number = next(self._numbers)
        self.send_bytes(wire.encode({"id": number, "method": method, "params": params}))
        return number

    def send_bytes(self, data: bytes) -> None:
        if self._socket is None:
            reply = evaluate(self._dap, f'{ENTRY}.exchange("{base64.b64encode(data).decode()}")')
            self._decoder.feed(base64.b64decode(reply))
        else:
            try:
                self._socket.sendall(data)
            except OSError:
                raise Disconnected from None

    def result(self, number: int | None) -> Any:
        while number not in self._replies:
            message = self._decoder.take()
            if message is None:
                self._receive()
            else:
                self._replies[message["id"]] = message
        message = self._replies.pop(number)
        if "error" in message:
            raise SidecarError(**message["error"])
        return message["result"]

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()

    def _receive(self) -> None:
        if self._socket is None:
            self.send_bytes(b"")
            return
        try:
            data = self._socket.recv(1 << 20)
        except OSError:
            data = b""
        if not data:
            raise Disconnected
        self._decoder.feed(data)


def _connect_socket(path: str) -> socket.socket | None:
    if not hasattr(socket, "AF_UNIX"):
        return None
    link = socket.socket(socket.AF_UNIX)
    try:
        link.connect(path)
    except OSError:  # The program is on another machine, or in a container.
        link.close()
        return None
    return link


def evaluate(dap: DapClient, expression: str) -> str:
    try:
        return str(dap.request("evaluate", expression=expression, context="repl")["result"])
    except Disconnected:
        raise
    except DebuggerError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise SidecarError(f"Torchloupe failed in the program: {cause}", "internal") from None


def _require(text: str, state: str) -> dict[str, Any]:
    reply: dict[str, Any] = json.loads(text)
    if reply["state"] != state:
        raise SidecarError(reply["message"], reply["state"])
    return reply
