"""Setting the `--break` lines in one process, whose files may be on another machine."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from ..protocol import SidecarError
from . import remote
from .connection import evaluate
from .dap import Body, DapClient
from .job import Job
from .payload import boot_module
from .statements import LineBreak, StatementLines, statement_at

_MODULE = boot_module("line_breaks")


def place(dap: DapClient, job: Job) -> list[tuple[LineBreak, StatementLines]]:
    """For the first process. Its children have the same files."""
    placed = []
    for asked in job.breakpoints:
        asked = remote.locate(dap, asked) if job.attaches else asked
        source = remote.read(dap, asked.file) if job.attaches else Path(asked.file).read_bytes()
        found = statement_at(source, asked)
        if found.first > asked.line:
            job.warn(f"{asked.file}:{asked.line} has no code; using line {found.first}")
        placed.append((asked, found))
    return placed


def arm(dap: DapClient, job: Job) -> None:
    """A statement may begin to run on any of its lines, so each has a breakpoint."""
    breaks = [{**asdict(asked), **asdict(found)} for asked, found in job.placed]
    if breaks or job.skips:
        evaluate(dap, f"{_MODULE}.configure({remote.quoted(json.dumps([breaks, job.skips]))})")
    for file in {asked.file for asked, _ in job.placed}:
        own = {n: found for n, (asked, found) in enumerate(job.placed) if asked.file == file}
        lines = sorted({line for each in own.values() for line in range(each.first, each.last + 1)})
        # One for all, since debugpy moves a breakpoint without code onto the line before.
        condition = f"{_MODULE}.is_hit({', '.join(map(str, own))})"
        wanted = [{"line": line, "condition": condition} for line in lines]
        reply = dap.request("setBreakpoints", source={"path": file}, breakpoints=wanted)
        for line, result in zip(lines, reply["breakpoints"], strict=False):
            if not result.get("verified"):
                job.warn(f"no breakpoint at {file}:{line}: {result.get('message')}")


def outcome(dap: DapClient, job: Job) -> Body:
    """Whether this stop is `skipped`, and the `failure` of a condition."""
    if job.skips or any(each.condition for each in job.breakpoints):
        with suppress(SidecarError):
            return dict(json.loads(evaluate(dap, f"{_MODULE}.outcome()")))
    return {}
