"""Queries about very large programs, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from .measuring import duration, megabytes, ratio, table, target

ROOT = Path(__file__).parent.parent
PROGRAM = Path(__file__).with_name("programs") / "large.py"
RELEASE = "c0079bb"


def run() -> str:
    rows = [_findings(), _growth("lineage"), _growth("hooks"), _memory()]
    return table("Scaling", ["Work", "Time", "Against", "Ratio"], rows)


def _measured(query: str, size: int, root: Path = ROOT) -> list[float]:
    environment = {**os.environ, "PYTHONPATH": str(root / "server")}
    printed = subprocess.check_output([sys.executable, PROGRAM, query, str(size)], env=environment)
    return list(map(float, printed.split()))


def _row(work: str, taken: float, other: str, others: float, most: float) -> list[str]:
    cost = taken / others
    verdict = f"{ratio(cost)} ({target(cost, most)})"
    return [work, duration(taken), f"{other}: {duration(others)}", verdict]


def _findings() -> list[str]:
    with TemporaryDirectory() as directory:
        archive = subprocess.check_output(["git", "archive", RELEASE, "server"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
        (before,) = _measured("findings", 15_000, Path(directory))
    (now,) = _measured("findings", 15_000)
    return _row("Findings, 15,000 parameters", now, f"release {RELEASE}", before, 0.25)


def _growth(query: str) -> list[str]:
    (few,), (many,) = _measured(query, 2_000), _measured(query, 20_000)
    return _row(f"{query.capitalize()}, 20,000 modules", many, "2,000", few, 12)


def _memory() -> list[str]:
    taken, bare, grown = _measured("memory", 1_000_000)
    work = f"Memory, 10⁶ tensors; it takes {megabytes(grown)} (≤ 100 MB)"
    return _row(work, taken, "a bare loop over their sizes", bare, 10)
