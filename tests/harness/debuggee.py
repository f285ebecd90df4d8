"""A real program under real debugpy, driven as the editor drives it."""

import os
import socket
import sys
import textwrap
from pathlib import Path

from torchloupe.client import launch
from torchloupe.client.connection import Channel, load_sidecar
from torchloupe.client.dap import begin, set_breakpoints

from .fork_server.interpreter import python_for

CASES = Path(__file__).parent.parent / "cases"
PATIENCE = 200
HAS_SOCKET = os.environ.get("TORCHLOUPE_TEST_TRANSPORT") != "evaluate"

# pydevd sends a header and a body apart, and by default TCP then holds the body back for 40 ms.
_NO_DELAY = (
    "__import__('pydevd').get_global_debugger().writer.sock"
    f".setsockopt({socket.IPPROTO_TCP:d}, {socket.TCP_NODELAY:d}, 1)"
)


def stop_lines(path):
    lines = Path(path).read_text(encoding="utf-8").splitlines()
    return [number for number, line in enumerate(lines, 1) if line.endswith("# stop")]


class Debuggee:
    """Has a breakpoint on each line that ends in `# stop`. Call `wait()` for the first.

    Most programs are forked, and `process` then only stands in for theirs: it ends as they do, and
    they with it. Pass `fresh=True` to test start-up, signals or exit, or to use `process.pid`.
    """

    def __init__(
        self,
        program,
        directory,
        *,
        settings=None,
        sidecar=True,
        use_socket=HAS_SOCKET,
        fresh=False,
        python=None,
        arguments=(),
        configuration=None,
        exceptions=("uncaught",),
    ):
        directory.mkdir(parents=True, exist_ok=True)
        self.path = program
        if isinstance(program, str):
            self.path = directory / "program.py"
            self.path.write_text(textwrap.dedent(program))
        forked = False
        if python is None:
            python = sys.executable if fresh or not sidecar else python_for(self.path)
            forked = python != sys.executable
        self.frames = []
        self._use_socket, self._channel, self.process = use_socket, None, None
        self._log = directory / "output.txt"
        self.dap = launch.start_adapter()
        try:
            begin(self.dap, {**launch.LISTEN, "subProcess": False, **(configuration or {})})
            server = self.event("debugpyWaitingForServer")
            with self._log.open("w") as log:
                command = [str(self.path), *arguments]
                self.process = launch.start_program(python, command, server, stdout=log, stderr=log)
            self.event("initialized")
            if forked:
                self.dap.request("evaluate", expression=_NO_DELAY, context="repl")
            if sidecar:
                load_sidecar(self.dap, settings or {})
            set_breakpoints(self.dap, str(self.path), stop_lines(self.path))
            self.dap.request("setExceptionBreakpoints", filters=list(exceptions))
            self.dap.request("configurationDone")
        except BaseException:
            self.close()
            raise

    def event(self, name):
        while True:
            event, body = self.dap.events.get(timeout=PATIENCE)
            if event == name:
                return body
            assert event != "terminated", f"ended while waiting for {name}:\n{self.output}"

    def wait(self):
        self.stopped = self.event("stopped")
        self.thread = self.stopped["threadId"]
        self.frames = self.dap.request("stackTrace", threadId=self.thread)["stackFrames"]
        return self

    @property
    def frame(self):
        return self.frames[0]["id"]

    @property
    def channel(self):
        self._channel = self._channel or Channel(self.dap, use_socket=self._use_socket)
        return self._channel

    @property
    def output(self):
        return self._log.read_text() if self._log.exists() else ""

    def ask(self, query="panel", target=None, depth=None):
        params = {"frame": self.frame, "query": query, "target": target, "depth": depth}
        return self.channel.ask("outline", **params)["rows"]

    def evaluate(self, expression, context="repl"):
        arguments = {"expression": expression, "frameId": self.frame, "context": context}
        return self.dap.request("evaluate", **arguments)

    def step(self, command="continue"):
        """Or `next`, `stepIn`, `stepOut`. Waits for the next stop."""
        self.dap.request(command, threadId=self.thread)
        return self.wait()

    def finish(self, status=0):
        """Runs to the end without breakpoints, checks the exit status and returns the output."""
        set_breakpoints(self.dap, str(self.path), [])
        self.dap.request("setExceptionBreakpoints", filters=[])
        self.dap.send("continue", threadId=self.thread)
        assert self.process.wait(PATIENCE) == status, self.output
        return self.output

    def close(self):
        if self._channel is not None:
            self._channel.close()
        if self.process is not None:
            launch.end(self.process, timeout=0)
        self.dap.close()
