"""The `torchloupe` command, run as a user runs it."""

import json
import subprocess
import sys
import textwrap
from dataclasses import dataclass

from .debuggee import PATIENCE, stop_lines

COMMAND = (sys.executable, "-m", "torchloupe")


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def stops(self):
        """With `--json`."""
        return [json.loads(line) for line in self.out.splitlines()]


def run_cli(*arguments, command=COMMAND, **options):
    words = [*command, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, encoding="utf-8", **pipes, **options) as process:
        try:
            out, err = process.communicate(timeout=PATIENCE)
        finally:
            process.terminate()  # Unlike kill, this lets it end the program.
    return Finished(process.returncode, out, err)


def write_program(directory, source, name="program.py"):
    path = directory / name
    path.write_text(textwrap.dedent(source), encoding="utf-8")
    return path


def breaks(path):
    """The options that stop at each line that ends in `# stop`."""
    return [word for line in stop_lines(path) for word in ("--break", f"{path}:{line}")]
