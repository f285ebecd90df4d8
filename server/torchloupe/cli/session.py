"""The debug session of one process: set it up, report its stops, and follow its children."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from .. import wire
from .channel import Channel, SidecarError, load_sidecar
from .dap import Body, DapClient, DebuggerError, Disconnected
from .options import Options
from .report import Report


class Session:
    def __init__(self, dap: DapClient, options: Options, report: Report) -> None:
        self.children: list[threading.Thread] = []
        self.configured = False
        self._dap, self._options, self._report = dap, options, report
        self._channel: Channel | None = None
        self._unavailable: SidecarError | None = None
        self._stops = 0
        self._pid: int | None = None

    def run(self, configuration: Body, start: Callable[[Body], None] | None = None) -> None:
        """Returns when the session is over. `start` starts the program, given where to connect."""
        try:
            attached = begin(self._dap, configuration)
            while True:
                event, body = self._dap.events.get()
                if event == "terminated":
                    break
                if event == "refused":
                    attached.result()
                elif event == "debugpyWaitingForServer" and start is not None:
                    start(body)
                elif event == "initialized":
                    self._configure()
                elif event == "process":
                    self._pid = body.get("systemProcessId")
                elif event == "debugpyAttach":
                    self._follow(body)
                elif event == "stopped" and not self._stopped(body):
                    break
        except Disconnected:
            pass
        finally:
            if self._channel is not None:
                self._channel.close()

    def _configure(self) -> None:
        try:
            load_sidecar(self._dap, {"record": self._options.record})
        except SidecarError as error:
            self._unavailable = error
        for file, lines in self._options.breakpoints.items():
            for line, placed in zip(lines, set_breakpoints(self._dap, file, lines), strict=False):
                if not placed.get("verified"):
                    self._report.warn(f"no breakpoint at {file}:{line}: {placed.get('message')}")
                elif placed.get("line", line) != line:
                    self._report.warn(f"{file}:{line} has no code; using line {placed['line']}")
        self._dap.request("setExceptionBreakpoints", filters=["uncaught"])
        self._dap.request("configurationDone")
        self.configured = True

    def _follow(self, configuration: Body) -> None:
        def run() -> None:
            # A short-lived child may be gone before we reach it.
            with suppress(OSError, DebuggerError):
                dap = DapClient.connect(**configuration["connect"])
                try:
                    child = Session(dap, self._options, self._report)
                    child.run(configuration)
                    for grandchild in child.children:
                        grandchild.join()
                finally:
                    dap.close()

        self.children.append(threading.Thread(target=run, daemon=True))
        self.children[-1].start()

    def _stopped(self, event: Body) -> bool:
        """Whether the session goes on."""
        exits = event.get("reason") == "exception" and event.get("text") == "SystemExit"
        if self._stops < self._options.stops and not exits:
            self._stops += 1
            self._report_stop(event)
            if self._stops == self._options.stops:
                if self._options.address is not None and not self.children:
                    self._dap.request("disconnect", terminateDebuggee=False)
                    return False
                for file in self._options.breakpoints:
                    set_breakpoints(self._dap, file, [])
        self._dap.request("continue", threadId=event["threadId"])
        return True

    def _report_stop(self, event: Body) -> None:
        frame = self._dap.request("stackTrace", threadId=event["threadId"])["stackFrames"][0]
        queries = self._options.queries or [("panel", None)]
        answers = [self._answer(frame["id"], *query) for query in queries]
        status: Body = {}
        with suppress(SidecarError, Disconnected):
            status = self._channel.ask("status") if self._channel else {}
        stop = {
            "version": 1,
            "file": frame.get("source", {}).get("path"),
            "line": frame["line"],
            "function": frame["name"],
            "pid": status.get("pid", self._pid),
            "rank": status.get("rank"),
            "answers": answers,
        }
        raised = event.get("reason") == "exception"
        self._report.stop(
            stop, f"{event.get('text')}: {event.get('description')}" if raised else None
        )

    def _answer(self, frame: int, query: str, target: str | None) -> Body:
        try:
            if self._unavailable is not None:
                raise self._unavailable
            self._channel = self._channel or Channel(self._dap)
            depth = self._options.depth
            return dict(
                self._channel.ask("outline", frame=frame, query=query, target=target, depth=depth)
            )
        except (SidecarError, DebuggerError, wire.BrokenFrame) as error:
            reason = str(error)
        row: Body = {"kind": "error", "label": target or query, "detail": reason, "source": None}
        rows = [{**row, "data": {"reason": reason}, "children": []}]
        return {"query": query, "target": target, "rows": rows}


def begin(dap: DapClient, configuration: Body) -> "Future[Body]":
    """`attach` is answered only after `configurationDone`, so a refusal also posts an event."""
    dap.request(
        "initialize",
        clientID="torchloupe",
        adapterID="debugpy",
        pathFormat="path",
        linesStartAt1=True,
        columnsStartAt1=True,
    )
    attached = dap.send("attach", **configuration)
    attached.add_done_callback(
        lambda done: dap.events.put(("refused", {})) if done.exception() else None
    )
    return attached


def set_breakpoints(dap: DapClient, file: str, lines: list[int]) -> list[Any]:
    wanted = [{"line": line} for line in lines]
    return list(
        dap.request("setBreakpoints", source={"path": file}, breakpoints=wanted)["breakpoints"]
    )
