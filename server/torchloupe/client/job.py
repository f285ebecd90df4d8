"""What to do in each process of a program, and what their sessions share."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from .dap import Body
from .statements import LineBreak, StatementLines


@dataclass
class Job:
    # Takes a `stop` of the command line's JSON, and whether its files are on this machine.
    report: Callable[[Body, bool], None]
    warn: Callable[[str], None]
    progress: Callable[[str], AbstractContextManager[object]]  # Around work that may take long.
    breakpoints: Sequence[LineBreak]
    model_breaks: list[dict[str, str]]
    record: str
    stops: int
    queries: Sequence[tuple[str, str | None]]
    depth: int | None
    attaches: bool
    ignored: Sequence[str] = ()  # Codes of findings.
    unfolds_findings: bool = False  # Whether the panel's findings come with their evidence.
    skips: int = 0  # Stops of each process that are not reported.
    exits: bool = False  # Whether the program is ended after the last report.

    def __post_init__(self) -> None:
        self.placed: list[tuple[LineBreak, StatementLines]] = []
        self.failure: str | None = None  # Of a breakpoint's condition.
        # Ranks that are compared report in turn, so that the last report is the complete one.
        compares = any(query == "compare" for query, _ in self.queries)
        self.lock: AbstractContextManager[object] = threading.Lock() if compares else nullcontext()
        self._samples: dict[tuple[str, int], dict[int | None, Any]] = defaultdict(dict)

    def add_sample(self, sample: Any, target: str, stop: int, rank: int | None) -> list[Any]:
        """This rank's sample of an expression, and those from the other ranks' same stop.

        No rank is kept waiting for another, which may never stop, so the last one sees them all.
        """
        samples = self._samples[target, stop]
        samples[rank] = sample
        return [{"rank": rank, "sample": each} for rank, each in samples.items()]
