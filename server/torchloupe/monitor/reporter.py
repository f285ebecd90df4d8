"""What `torchloupe check` and `record` do once the program has imported torch.

Each look adds a line of JSON to a file that the command follows, which any child can do as well.
"""

import json
import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from types import FrameType
from typing import TYPE_CHECKING, Any

from ..ending import end_now
from ..inspection.nn import distributed
from ..inspection.python import errors, scopes
from ..inspection.reading import first_line, reason_for
from ..recording import recorder
from ..recording.record import RECORD
from ..threads import is_interruption, run_hidden

if TYPE_CHECKING:
    from .looks import Monitor
    from .run_saving import RunSaver

Look = dict[str, Any]
_REASONS = {
    "backward": "before backward",
    "step": "after an optimizer step",
    "evaluation": "in evaluation",
    "end": "at the end",
}


class Reporter:
    def __init__(self, settings: dict[str, Any], *, late: bool) -> None:
        self._file, self._steps = settings["file"], settings["steps"]
        self._ignored = settings.get("ignore", ())
        self._has_ended = False
        self._saver: RunSaver | None = None
        if "output" in settings:
            from . import run_saving

            self._saver = run_saving.RunSaver(settings["output"], self._write, spares_earlier=True)
            RECORD.step_followers = [self._saver.follow]
        recorder.suggest_level("values", late=late)
        if RECORD.limit is not None and self._saver is not None:
            self._write({"failure": RECORD.limit})
        RECORD.on_moment = self._at_moment

    @cached_property
    def _monitor(self) -> "Monitor[Look]":
        """The rules load at the first look, so that the program starts without them."""
        return run_hidden(self._new_monitor)

    def _new_monitor(self) -> "Monitor[Look]":
        from .look_data import describe
        from .looks import Monitor

        return Monitor(describe, self._ignored)

    def _at_moment(self, moment: str, roots: Sequence[Any] = ()) -> None:
        if not self._has_ended:
            self._report(_REASONS[moment], lambda: self._monitor.at_moment(moment, roots))
        if moment == "step" and self._steps is not None and RECORD.steps >= self._steps:
            was_caught = self._has_ended
            self.at_end(list(scopes.stack(sys._getframe())))
            if not was_caught and threading.current_thread() is threading.main_thread():
                raise SystemExit
            end_now(0)

    def at_end(self, stack: list[FrameType]) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._report(_REASONS["end"], lambda: self._monitor.look(stack))
            if self._saver is not None:
                self._saver.close()

    def at_error(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            self._report(first_line(error), lambda: self._monitor.at_crash(error))
        else:
            self.at_end([frame for frame, _ in errors.frames(error)][::-1])

    def _report(self, reason: str, look: Callable[[], Look | None]) -> None:
        if self._saver is not None:  # `record` runs no rules.
            return
        try:
            found = look()
        except Exception as failure:
            if is_interruption(failure):
                raise
            found = {"failure": f"could not look {reason}: {reason_for(failure)}"}
        if found is not None:
            process = {"pid": os.getpid(), "rank": distributed.rank(), "reason": reason}
            self._write({**found, **process, "steps": RECORD.steps})

    def _write(self, line: Look) -> None:
        # One write, so that lines never mix. A child may outlive the command and its file.
        with suppress(OSError), open(self._file, "ab", buffering=0) as file:
            file.write(json.dumps(line).encode() + b"\n")
