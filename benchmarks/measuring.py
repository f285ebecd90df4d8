"""Timing, and tables of the results."""

import importlib
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median
from types import ModuleType

MISSING_PEER = "not installed"


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    start = clock()
    work()
    return clock() - start


def interleaved(works: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The median CPU time of each. They take turns, so that a slow spell falls on all alike."""
    times = [{name: seconds(work) for name, work in works.items()} for _ in range(rounds)]
    return medians(times)


def medians(rounds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: median(each[name] for each in rounds) for name in rounds[0]}


def peer(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def duration(time: float) -> str:
    return f"{time:.3g} s" if time >= 0.9995 else f"{time * 1000:.3g} ms"


def ratio(value: float) -> str:
    return f"{value:.0f}×" if value >= 10 else f"{value:.2f}×"


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB" if count >= 1e7 else f"{count / 1e6:.1f} MB"


def target(value: float, most: float) -> str:
    return f"≤ {most:g}×{'' if value <= most else ', missed'}"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))
    return "\n".join([f"## {title}", "", *lines, ""])
