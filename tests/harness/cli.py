"""The `torchloupe` command, run as a user runs it."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass

from .debuggee import HAS_SOCKET, PATIENCE, stop_lines
from .fork_server.interpreter import python_for

_AS_ON_WINDOWS = (
    "import runpy, socket; del socket.AF_UNIX; runpy.run_module('torchloupe', None, '__main__')"
)
COMMAND = (sys.executable, *(("-m", "torchloupe") if HAS_SOCKET else ("-c", _AS_ON_WINDOWS)))


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def stops(self):
        """With `--json`."""
        return [json.loads(line) for line in self.out.splitlines()]


def run_cli(*arguments, command=COMMAND, fresh=False, **options):
    """A script that is the last argument of `run` may be forked, unless `fresh`."""
    words = list(map(str, arguments))
    plain = command is COMMAND and words[0] == "run" and not {"--python", "-m"} & set(words)
    if plain and not fresh and words[-1].endswith(".py") and os.path.isfile(words[-1]):
        python = python_for(words[-1], options.get("env", os.environ))
        words[1:1] = [] if python == sys.executable else ["--python", python]
    words = [*command, *words]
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
