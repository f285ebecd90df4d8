"""`torchloupe record` against plain `python`, and `torchloupe diff` of two long runs."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from .measuring import duration, megabytes, ratio, table, target

PROGRAM = str(Path(__file__).with_name("programs") / "recorded_run.py")
TORCHLOUPE = [sys.executable, "-m", "torchloupe"]
STEPS, LONG = "10", "1000"


def run() -> str:
    with TemporaryDirectory() as directory:
        first, second = (os.path.join(directory, name) for name in ("a.loupe", "b.loupe"))
        commands = [sys.executable], [*TORCHLOUPE, "record", "-o", first]
        rounds = [[_step([*each, PROGRAM, "full", STEPS]) for each in commands] for _ in range(2)]
        cost = median(recorded / plain for plain, recorded in rounds)
        rows = [["`record`, a step of distilgpt2", f"{ratio(cost)} ({target(cost, 1.1)})"]]
        for file, attention in ((first, "eager"), (second, "sdpa")):
            _step([*TORCHLOUPE, "record", "-o", file, PROGRAM, attention, LONG])
        size = os.path.getsize(first) / int(LONG)
        rows.append(["The file, for each step", f"{size / 1e3:.0f} kB"])
        for label, other in (("identical", first), ("differing by rounding", second)):
            taken, memory = _diff(first, other)
            result = f"{duration(taken)} (< 5 s), {megabytes(memory)} (< 300 MB)"
            rows.append([f"`diff` of 1,000 steps, {label}", result])
    return table("Runs", ["Work", "Cost"], rows)


def _step(command: list[str]) -> float:
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


def _diff(first: str, second: str) -> tuple[float, int]:
    """The whole process's wall time and peak resident size, as Linux counts it."""
    start = time.monotonic()
    process = subprocess.Popen([*TORCHLOUPE, "diff", first, second], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in (0, 1)
    return time.monotonic() - start, usage.ru_maxrss * 1024
