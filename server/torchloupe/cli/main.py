"""The `torchloupe` command."""

import signal
import sys
from collections.abc import Sequence

from .. import wording
from ..client import program
from ..client.dap import DebuggerError
from ..client.job import Job
from ..protocol import SidecarError
from . import progress, runs
from .check import check
from .explain import explanation
from .options import parse
from .printer import Printer
from .screen import write

WRONG_CALL, NEVER_STOPPED, INTERRUPTED = 2, 3, 130
_WITHOUT_DEBUGGER = {"check": check, "record": runs.record, "diff": runs.diff}


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(sys.argv[1:] if arguments is None else arguments)
    if options.command == "explain":
        write(explanation(options.rule))
        return 0
    if options.command in _WITHOUT_DEBUGGER:
        return _WITHOUT_DEBUGGER[options.command](options)
    printer = Printer(as_json=options.json, shares_screen=options.command == "run")
    job = Job(
        report=printer.stop,
        warn=printer.warn,
        progress=progress.showing,
        breakpoints=options.breakpoints,
        model_breaks=options.model_breaks,
        record=options.record,
        ignored=options.ignored,
        stops=options.stops,
        queries=options.queries,
        depth=options.depth,
        attaches=options.command == "attach",
        unfolds_findings=not options.json and options.depth is None,
        skips=options.skip,
        exits=options.exit,
    )
    if options.stops == 1 and ("changes", None) in options.queries:
        printer.warn("--changes compares a stop with the one before, so pass --stops 2 or more")
    try:
        if job.attaches:
            # So that `kill` leaves the program running, and not stopped.
            signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
            status, signalled = program.attach(job, *options.address), False
        else:
            output = sys.stderr if options.json else None
            status, signalled = program.run(job, options.python, options.program, output)
    except KeyboardInterrupt:
        return INTERRUPTED
    except (DebuggerError, SidecarError, OSError) as error:
        printer.warn(f"could not debug the program: {error}")
        return WRONG_CALL
    finally:
        printer.finish()
    if job.failure is not None:
        printer.warn(f"{job.failure}; correct the condition of --break")
        return WRONG_CALL
    if status == 0 and not printer.stops and not signalled:
        printer.warn(f"the program never stopped; {_why_no_stop(job)}")
        return NEVER_STOPPED
    return status


def _why_no_stop(job: Job) -> str:
    kinds = {each["on"] for each in job.model_breaks}
    if job.skips:
        return f"it did not get past the {wording.counted(job.skips, 'stop')} of --skip"
    conditional = " with its condition true" * any(each.condition for each in job.breakpoints)
    reasons = [
        f"no --break line ran{conditional}" if job.breakpoints else "",
        "no module that was called matched --break-module" if "module" in kinds else "",
        "no NaN or Inf was made" if "nan" in kinds else "",
        "nothing differed from the recorded run beyond rounding" if "difference" in kinds else "",
        "no rule gave a warning" if "warning" in kinds else "",
    ]
    return ", and ".join(filter(None, reasons)) or "pass --break with a line that runs"
