"""Debugging a program to its end: one that is started here, or one that listens already."""

import subprocess
import threading
from collections.abc import Sequence
from typing import TextIO

from . import launch, signals
from .dap import Body, DapClient, DebuggerError
from .job import Job
from .session import Session


def run(job: Job, python: str, words: Sequence[str], output: TextIO | None) -> tuple[int, bool]:
    """`words` are a script or `-m MODULE`, then its arguments. Returns its exit status, and whether
    it was sent a signal."""
    programs: list[subprocess.Popen[bytes]] = []
    dap = launch.start_adapter()

    def start(server: Body) -> None:
        programs.append(launch.start_program(python, words, server, stdout=output))
        threading.Thread(target=watch, daemon=True).start()

    def watch() -> None:
        programs[0].wait()
        dap.events.put(("programEnded", {}))

    session = Session(dap, job)
    try:
        with signals.passed_on(programs) as received:
            session.run({**launch.LISTEN, **_configuration(job)}, start)
            if not programs:
                raise DebuggerError("debugpy's adapter did not start")
            status = signals.exit_status(programs[0])
            session.wait_for_children(timeout=2)
    finally:
        for program in programs:
            program.terminate()  # Not killed at once, so that a launcher ends its ranks.
        dap.close()
        for program in programs:
            launch.end(program, timeout=launch.EXIT_TIMEOUT)
    if not session.configured and not received:
        raise DebuggerError(f"{python} could not start debugpy; it needs Python 3.10 or later")
    return status, bool(received)


def attach(job: Job, host: str, port: int) -> int:
    try:
        dap = DapClient.connect(host, port)
    except (OSError, UnicodeError) as error:
        raise DebuggerError(
            f"nothing answers at {host}:{port} ({getattr(error, 'strerror', None) or error}); "
            f"start the program with `python -m debugpy --listen {port}`"
        ) from None
    session = Session(dap, job)
    try:
        session.run({"connect": {"host": host, "port": port}, **_configuration(job)})
        session.wait_for_children()
    finally:
        session.wait_for_children(timeout=0)
        dap.disconnect()
    if not session.configured:
        raise DebuggerError(f"what answers at {host}:{port} is not debugpy")
    return 0


def _configuration(job: Job) -> Body:
    # With justMyCode, debugpy ignores breakpoints in libraries.
    return {"justMyCode": not any("-packages" in each.file for each in job.breakpoints)}
