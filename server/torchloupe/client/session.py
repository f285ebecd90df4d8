"""The debug session of one process: set it up, report its stops, and follow its children."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from ..protocol import SidecarError
from ..queries import QUERIES
from . import line_breakpoints, remote
from .connection import end_program, like_python, load_sidecar
from .dap import Body, DapClient, DebuggerError, Disconnected, begin, set_breakpoints
from .job import Job
from .stop_report import REQUEST_ERRORS, StopReporter, exception_of, reason_of

EXEC_WAIT = 0.5  # Seconds.
_NO_CRASH = ("SystemExit", "KeyboardInterrupt")


class Session:
    def __init__(self, dap: DapClient, job: Job, parent: "Session | None" = None) -> None:
        self.configured = False
        self._dap, self._job, self._parent = dap, job, parent
        self._children: list[Session] = []  # Those that are still being debugged.
        self._threads: list[threading.Thread] = []
        self._root: Session = self if parent is None else parent._root
        self._reporter = StopReporter(dap, job)
        self._is_finished = False  # Whether all the stops that were asked for have been reported.
        self._errors: set[str] = set()  # The reasons of the crashes that were reported.

    def run(self, configuration: Body, start: Callable[[Body], None] | None = None) -> None:
        """Returns when the session is over.

        `start` starts the program, given where it is to connect, and later posts "programEnded".
        """
        try:
            with suppress(Disconnected):
                self._serve(begin(self._dap, configuration), start)
        finally:
            self._reporter.close()

    def wait_for_children(self, timeout: float | None = None) -> None:
        """Those that still run after `timeout` seconds go on without a debugger."""
        if timeout is not None:
            deadline = time.monotonic() + timeout
            for thread in self._threads:
                thread.join(max(0, deadline - time.monotonic()))
            self._detach_descendants()
        for thread in self._threads:
            thread.join()

    def _detach_descendants(self) -> None:
        for child in list(self._children):
            child._detach_descendants()
            child._dap.events.put(("detach", {}))

    def _serve(self, attached: "Future[Body]", start: Callable[[Body], None] | None) -> None:
        started, deadline = False, math.inf
        while (message := self._dap.next_event(deadline)) is not None:
            event, body = message
            if event == "programEnded":
                return
            if event == "terminated" and not started:
                # After `exec`, debugpy may announce the new program just after the old one's end.
                deadline = time.monotonic() + EXEC_WAIT * self.configured
            elif event == "refused":
                attached.result()
            elif event == "debugpyWaitingForServer" and start is not None:
                start(body)
                started = True
            elif event == "initialized":
                self._configure()
            elif event == "process":
                self._reporter.pid = body.get("systemProcessId")
            elif event == "debugpyAttach":
                self._follow(body)
            elif event == "stopped":
                self._stopped(body)
            elif event == "childDetached" and self._is_finished_launcher(body["rank"]):
                self._dap.events.put(("detach", {}))
            elif event == "detach":
                self.wait_for_children(timeout=0)
                return

    def _configure(self) -> None:
        job = self._job
        if self._parent is None:
            job.placed = line_breakpoints.place(self._dap, job)
        try:
            settings = {"record": job.record, "breaks": job.model_breaks, "silence": job.ignored}
            every_step = any(QUERIES[query].needs_every_step for query, _ in job.queries)
            load_sidecar(self._dap, {**settings, "everyStep": every_step})
            line_breakpoints.arm(self._dap, job)
        except SidecarError as error:
            self._reporter.unavailable = error
            if self._parent is None:
                job.warn(str(error))
        if not job.attaches and self._parent is None:
            like_python(self._dap, "correct_import_path()")
            like_python(self._dap, "shorten_tracebacks()")  # A syntax error is no stop.
        self._dap.request("setExceptionBreakpoints", filters=["uncaught"])
        self._dap.request("configurationDone")
        self.configured = True

    def _follow(self, configuration: Body) -> None:
        try:
            dap = DapClient.connect(**configuration["connect"])
        except OSError as error:
            self._job.warn(f"could not follow a child process: {error.strerror or error}")
            return
        child = Session(dap, self._job, self)

        def run() -> None:
            # A short-lived child may be gone before we reach it.
            with suppress(OSError, DebuggerError, SidecarError):
                child.run(configuration)
            dap.disconnect()
            child.wait_for_children()
            self._children.remove(child)
            if self._job.attaches:
                self._dap.events.put(("childDetached", {"rank": child._reporter.rank}))

        self._children.append(child)
        self._threads = [each for each in self._threads if each.is_alive()]
        self._threads.append(threading.Thread(target=run, daemon=True))
        self._threads[-1].start()

    def _is_finished_launcher(self, child_rank: int | None) -> bool:
        """Whether this process only started ranks, and all of them have been reported."""
        if child_rank is None or self._reporter.status().get("rank") is not None:
            return False
        return not any(each._may_yet_stop() for each in list(self._children))

    def _stopped(self, event: Body) -> None:
        # The debugger refuses these if the program dies meanwhile, and then ends the session.
        with suppress(DebuggerError):
            if exception_of(event) is None:
                self._at_breakpoint(event)
            elif exception_of(event) not in _NO_CRASH:
                self._at_crash(event)
        self._dap.send("continue", threadId=event["threadId"])

    def _at_breakpoint(self, event: Body) -> None:
        job, outcome = self._job, line_breakpoints.outcome(self._dap, self._job)
        if outcome.get("failure"):
            job.failure = outcome["failure"]
            self._clear_breakpoints()
            if not job.attaches:
                self._root._end_program()
        elif not outcome.get("skipped") and not self._is_finished:
            self._report(event)
            if job.exits and self._is_finished and self._is_last_to_finish():
                self._root._end_program()

    def _at_crash(self, event: Body) -> None:
        if not self._is_finished or reason_of(event) not in self._errors:
            self._errors.add(reason_of(event))
            like_python(self._dap, "shorten_tracebacks()")  # The program may have set its own hook.
            self._report(event)

    def _report(self, event: Body) -> None:
        with self._job.lock:
            self._reporter.report(event)
        if self._reporter.count == self._job.stops:
            self._is_finished = True
            self._clear_breakpoints()

    def _clear_breakpoints(self) -> None:
        for file in {asked.file for asked, _ in self._job.placed}:
            set_breakpoints(self._dap, file, [])
        if self._job.model_breaks:
            with suppress(*REQUEST_ERRORS):
                self._reporter.ask("configure", breaks=[])
        if self._job.attaches:
            self._dap.events.put(("detach", {}))

    def _is_last_to_finish(self) -> bool:
        """A rank waits for the others that its launcher has started."""
        if self._parent is None or self._reporter.rank is None:
            return True
        return not any(each._may_yet_stop() for each in list(self._parent._children))

    def _may_yet_stop(self) -> bool:
        with suppress(*REQUEST_ERRORS):
            return not self._is_finished and (not self.configured or remote.has_torch(self._dap))
        return False

    def _end_program(self) -> None:
        """Parents first, so that no launcher reports or restarts its ranks."""
        children = list(self._children)
        with suppress(DebuggerError):
            end_program(self._dap)
        for child in children:
            child._end_program()
