"""What the sessions of a program's processes share."""

import threading
from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .options import Options
from .report import Report


class Job:
    def __init__(self, options: Options, report: Report) -> None:
        self.options, self.report = options, report
        self.breakpoints = options.breakpoints
        # Ranks that are compared report in turn, so that the last report is the complete one.
        compares = any(query == "compare" for query, _ in options.queries)
        self.turn: AbstractContextManager[object] = threading.Lock() if compares else nullcontext()
        self._samples: dict[tuple[str, int], dict[int | None, Any]] = defaultdict(dict)

    def samples_with(self, sample: Any, target: str, stop: int, rank: int | None) -> list[Any]:
        """This rank's sample of an expression, and those from the other ranks' same stop.

        No rank is kept waiting for another, which may never stop, so the last one sees them all.
        """
        samples = self._samples[target, stop]
        samples[rank] = sample
        return [{"rank": rank, "sample": each} for rank, each in samples.items()]
