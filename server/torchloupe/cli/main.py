"""The `torchloupe` command."""

import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import closing

from . import launch
from .dap import Body, DapClient, DebuggerError
from .options import Options, parse
from .report import Report
from .session import Session

WRONG_CALL, NEVER_STOPPED, INTERRUPTED = 2, 3, 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(sys.argv[1:] if arguments is None else list(arguments))
    report = Report(as_json=options.json)
    # So that `kill` ends the program and the adapter too.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        status = _attach(options, report) if options.address else _run(options, report)
    except KeyboardInterrupt:
        return INTERRUPTED
    except (DebuggerError, OSError) as error:
        report.warn(f"could not debug the program: {error}")
        return WRONG_CALL
    if status == 0 and not report.stops:
        report.warn("the program never stopped; pass --break with a line that runs")
        return NEVER_STOPPED
    return status


def _run(options: Options, report: Report) -> int:
    programs: list[subprocess.Popen[bytes]] = []
    with closing(launch.start_adapter()) as dap:

        def start(server: Body) -> None:
            output = sys.stderr if options.json else None
            programs.append(
                launch.start_program(options.python, options.program, server, stdout=output)
            )
            threading.Thread(target=watch, daemon=True).start()

        def watch() -> None:  # A program that dies before it connects ends no session.
            programs[0].wait()
            dap.events.put(("terminated", {}))

        session = Session(dap, options, report)
        try:
            session.run({**launch.LISTEN, **_configuration(options)}, start)
            if not programs:
                raise DebuggerError("debugpy's adapter did not start")
            status = programs[0].wait()
            for child in session.children:
                child.join()
        finally:
            for program in programs:
                launch.end(program, patience=0.5)
    if not session.configured:
        raise DebuggerError(
            f"{options.python} could not start debugpy; it needs Python 3.10 or later"
        )
    return 128 - status if status < 0 else status


def _attach(options: Options, report: Report) -> int:
    assert options.address is not None
    host, port = options.address
    try:
        dap = DapClient.connect(host, port)
    except OSError as error:
        raise DebuggerError(
            f"nothing answers at {host}:{port} ({error.strerror or error}); "
            f"start the program with `python -m debugpy --listen {port}`"
        ) from None
    with closing(dap):
        session = Session(dap, options, report)
        session.run({"connect": {"host": host, "port": port}, **_configuration(options)})
        for child in session.children:
            child.join()
    if not session.configured:
        raise DebuggerError(f"what answers at {host}:{port} is not debugpy")
    return 0


def _configuration(options: Options) -> Body:
    # With justMyCode, debugpy ignores breakpoints in libraries.
    return {"justMyCode": not any("-packages" in file for file in options.breakpoints)}
