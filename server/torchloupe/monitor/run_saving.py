"""Writing this process's steps to a file, for `torchloupe record` and for the editor."""

import atexit
import multiprocessing
import os
import platform
import sys
from collections.abc import Callable
from typing import Any

import torch

from ..comparison.runs.run_file import RunWriter, of_process
from ..inspection.nn import distributed
from ..recording.runs.step_record import StepRecord
from ..recording.runs.step_recorder import StepRecorder
from . import model_names


class RunSaver:
    """The file is made at the first whole step, so a program that fails sooner costs nothing."""

    def __init__(
        self,
        path: str,
        report: Callable[[dict[str, Any]], None],
        *,
        spares_earlier: bool,
        is_child: bool = False,
    ) -> None:
        """With `spares_earlier`, a file that exists is left for `report`'s reader to replace."""
        self._path, self._report, self._spares_earlier = path, report, spares_earlier
        self._is_child, self._earlier_error = is_child, id(_uncaught())
        self._recorder: StepRecorder | None = None
        self._writer: RunWriter | None = None
        self._pid, self._files, self._has_ended = os.getpid(), dict[str, str](), False
        atexit.register(self.close)

    def follow(self, recorder: StepRecorder) -> None:
        self._recorder, recorder.on_step = recorder, self._write
        recorder.table.name_of = model_names.of

    def close(self) -> None:
        """What followed the last optimizer step, such as a final evaluation, is one more step,
        unless an error cut it short."""
        has_failed = isinstance(_uncaught(), Exception) and id(_uncaught()) != self._earlier_error
        if self._recorder is not None and not (self._has_ended or has_failed):
            self._recorder.end_step()
        if self._writer is not None and not self._has_ended and self._pid == os.getpid():
            self._has_ended = True
            self._writer.close(is_whole=not has_failed)
            self._report({**self._files, "saved": self._writer.steps})

    def _write(self, step: StepRecord) -> None:
        assert self._recorder is not None
        if self._has_ended or distributed.worker() is not None:
            return
        try:
            if self._writer is None or self._pid != os.getpid():
                self._writer, self._pid = self._open(), os.getpid()
            self._writer.write(step, self._recorder.table.layers)
        except OSError as error:
            self._has_ended = True
            self._report({"failure": f"cannot write {self._files['written']} ({error.strerror})"})

    def _open(self) -> RunWriter:
        path = own_file(self._path, is_child=self._is_child)
        is_spared = self._spares_earlier and os.path.exists(path)
        self._files = {"target": path, "written": of_process(path, "new") if is_spared else path}
        about = {"torch": str(torch.__version__), "Python": platform.python_version()}
        writer = RunWriter(
            self._files["written"], {**about, "threads": str(torch.get_num_threads())}
        )
        self._report({**self._files, "saved": None})
        return writer


def _uncaught() -> object:
    return getattr(sys, "last_value", None)


def own_file(path: str, *, is_child: bool = False) -> str:
    """Each rank has one, and so has any other child."""
    if (rank := distributed.rank()) is not None:
        return of_process(path, f"rank{rank}")
    if (local := os.environ.get("LOCAL_RANK", "")).isdecimal():
        path, is_child = of_process(path, f"rank{local}"), False
    if multiprocessing.parent_process() is not None:
        return of_process(path, multiprocessing.current_process().name)
    return of_process(path, f"pid{os.getpid()}") if is_child else path
