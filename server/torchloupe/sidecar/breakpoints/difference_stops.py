"""Stops at the first difference from a recorded run that rounding does not explain."""

import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ...comparison.runs import difference_report
from ...comparison.runs.first_difference import RunComparison
from ...comparison.runs.run_file import BadRunFile, RunReader
from ...inspection.nn import distributed
from ...inspection.python import scopes
from ...monitor import model_names, run_saving
from ...recording.breakpoint_hits import DifferenceHit
from ...recording.call_record import Call
from ...recording.runs.step_record import StepRecord
from ...recording.runs.step_recorder import StepRecorder
from ..pydevd_private import suspending
from . import stopping


class DifferenceStops:
    def __init__(self, path: str, stop: Callable[[DifferenceHit, Call | None], None]) -> None:
        """`stop` is given the call that has just returned, if the difference is in its output."""
        self.path, self.is_over = path, False
        self._stop = stop
        self._steps: Iterator[StepRecord] | None = None
        self._own: StepRecord | None = None
        self._recorded: StepRecord | None = StepRecord(-1, "")

    def follow(self, recorder: StepRecorder) -> None:
        self._layers, recorder.on_entry = recorder.table.layers, self._on_entry
        recorder.table.name_of = model_names.of

    def _on_entry(self, step: StepRecord, call: Call | None, tensor: Any) -> None:
        if self.is_over or distributed.worker() is not None or not suspending.can_suspend():
            return
        try:
            if step is not self._own:
                self._begin(step)
        except BadRunFile as error:
            self.is_over = True
            return self._stop(DifferenceHit(f"cannot compare: {error}", [], []), None)
        if self._recorded is None or self._recorded.number != step.number:
            return
        comparison, place, entry = self._comparison, len(step.entries) - 1, step.entries[-1]
        if (partner := comparison.pairing.partner(place, entry)) is not None:
            comparison.add_entry(partner, place)
        if comparison.cause is not None:
            self.is_over = True
            row = difference_report.difference(
                comparison, comparison.cause, "cause", True, named_by=1
            )
            message = f"{row['label']}, {row['detail'].replace('  ', ': ')}"
            has_returned = entry.kind == "output"
            label = entry.key if entry.kind in ("weights", "update") else entry.kind
            values = [*(_arguments() if has_returned else []), (label, tensor)]
            self._stop(DifferenceHit(message, [row], values), call if has_returned else None)

    def _begin(self, step: StepRecord) -> None:
        if self._steps is None:
            own = run_saving.own_file(self.path)
            reader = RunReader(own if os.path.exists(own) else self.path)
            self._steps, self._comparison = (
                reader.steps(),
                RunComparison(reader.layers, self._layers),
            )
        self._own = step
        while self._recorded is not None and self._recorded.number < step.number:
            self._recorded = next(self._steps, None)
        self.is_over = self._recorded is None or self._comparison.is_over
        if self._recorded is not None:
            self._comparison.pairing.begin(self._recorded)
            self._comparison.begin_step(self._recorded, step)


def _arguments() -> list[tuple[str, Any]]:
    """Of the module call that this thread is in."""
    frame = next(f for f in scopes.stack(sys._getframe()) if f.f_code.co_name == "_call_impl")
    given = frame.f_locals
    return [*stopping.numbered("input", given["args"]), *given["kwargs"].items()]
