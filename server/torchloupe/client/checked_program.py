"""Running a program without a debugger, and following the looks that it reports."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from . import signals
from .launch import package_directory

POLL = 0.05  # Seconds.
_START = Path(__file__).parent.parent / "monitor" / "start.py"


def run(
    command: Sequence[str],
    settings: dict[str, Any],
    output: TextIO | None,
    report: Callable[[dict[str, Any]], None],
) -> int:
    """`command` is the interpreter, then a script or `-m MODULE`. Returns its exit status."""
    with tempfile.TemporaryDirectory(prefix="torchloupe-") as folder:
        path = os.path.join(folder, "looks")
        given = json.dumps({**settings, "file": path, "msgpack": package_directory("msgpack")})
        programs: list[subprocess.Popen[bytes]] = []
        with open(path, "w+b") as looks, signals.passed_on(programs):
            words = [command[0], str(_START), given, *command[1:]]
            programs.append(subprocess.Popen(words, stdout=output))
            status, unfinished = None, b""
            while status is None:
                with suppress(subprocess.TimeoutExpired):
                    status = programs[0].wait(POLL)
                *lines, unfinished = (unfinished + looks.read()).split(b"\n")
                for line in lines:
                    report(json.loads(line))
    return signals.exit_status(programs[0])
