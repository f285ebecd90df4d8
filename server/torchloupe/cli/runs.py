"""`torchloupe record` and `torchloupe diff`."""

import json
import os
import sys
from argparse import Namespace
from typing import Any

from .. import terminal, wording
from ..client import checked_program
from ..comparison.runs import two_files
from ..comparison.runs.run_file import BadRunFile
from ..terminal import JsonRow
from . import progress
from .screen import write

DIFFERENT, WRONG_CALL = 1, 2
_MOST_PRINTED = 20  # Rows of one list. The JSON has them all.


def record(options: Namespace) -> int:
    reports: list[dict[str, Any]] = []
    settings = {"steps": options.steps, "output": os.path.abspath(options.output)}
    status = checked_program.run([options.python, *options.program], settings, None, reports.append)
    failures = [each["failure"] for each in reports if "failure" in each]
    for failure in failures:
        _say(failure)
    files = {each["target"]: each for each in reports if "target" in each}
    for target, last in sorted(files.items()):
        written, kept = last["written"], ""
        if written != target and not status and not failures:
            os.replace(written, target)
            written = target
        elif written != target:
            kept = f"; the run failed, so the earlier {os.path.basename(target)} was kept"
        steps = (
            "the whole steps" if last["saved"] is None else wording.counted(last["saved"], "step")
        )
        _say(f"wrote {steps} to {written} ({wording.byte_size(os.path.getsize(written))}){kept}")
    if not files and not failures:
        _say("nothing was recorded: the program called no torch module, or ended in its first step")
    return status or (WRONG_CALL if failures or not files else 0)


def diff(options: Namespace) -> int:
    first, second = options.files
    try:
        with progress.showing("comparing") as show:
            agree, rows = two_files.compare((first, second), lambda n: show(f"reading step {n:,}"))
    except BadRunFile as error:
        _say(str(error))
        return WRONG_CALL
    if options.json:
        write(json.dumps({"query": "diff", "target": f"{first}, {second}", "rows": rows}))
    else:
        write("\n".join(terminal.lines(list(map(_printed, rows)))))
    return 0 if agree else DIFFERENT


def _printed(row: JsonRow) -> JsonRow:
    children = [] if row["data"].get("folded") else row["children"]
    if len(children) > _MOST_PRINTED:
        rest = f"{len(children) - _MOST_PRINTED:,} more"
        last = {**row, "label": rest, "detail": "--json lists them", "children": []}
        children = [*children[:_MOST_PRINTED], last]
    return {**row, "children": children}


def _say(text: str) -> None:
    print(f"torchloupe: {terminal.printable(text)}", file=sys.stderr)
