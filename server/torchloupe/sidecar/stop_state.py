"""All that the sidecar holds of the program, which is nothing unless it is stopped."""

import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from ..comparison import stops
from ..inspection import thread_state
from ..inspection.devices.access import DeviceState
from ..inspection.python import scopes
from ..inspection.reading import Unreadable, alone, check_cancelled, first_line
from ..inspection.thread_state import ThreadState
from ..protocol import SidecarError
from ..recording.breakpoint_hits import HITS, WarningHit
from .pydevd_private import debugger
from .read_lock import EVALUATION_TIMEOUT, ReadLock
from .silenced import SILENCED

if TYPE_CHECKING:
    from ..views.rows.row import Row
    from ..views.scene import Scene

T = TypeVar("T")


class StopState:
    def __init__(self) -> None:
        self.lock = ReadLock()
        self._numbers = itertools.count(1)
        self._held: dict[int, tuple[Row, Scene]] = {}
        self._scenes: dict[int, Scene] = {}
        self._threads: dict[str, ThreadState] = {}
        self._frames_read: set[int] = set()
        self._in_this_stop: set[str] = set()

    def stopped(self, thread: str) -> None:
        # All threads stop together, and one may stop again before another has woken.
        if thread in self._in_this_stop or not self._threads:
            self._in_this_stop.clear()
            stops.begin()
        self._in_this_stop.add(thread)
        try:
            self._threads[thread] = thread_state.of_this_thread()
        except Exception:
            self._threads[thread] = ThreadState(threading.get_ident())

    @contextmanager
    def resuming(self, thread: str) -> Iterator[None]:
        with self.lock.exclusive(cancel=True):
            self._forget()
            self._threads.pop(thread, None)
            scopes.release_locals(self._frames_read)
            if not self._threads:
                self._frames_read.clear()
                stops.end()
            yield

    @contextmanager
    def evaluating(self, *, changes: bool) -> Iterator[None]:
        with self.lock.exclusive(cancel=False):
            if changes:
                self._forget()
            yield

    def _forget(self) -> None:
        self._held.clear()
        self._scenes.clear()

    def hold(self, row: "Row", scene: "Scene") -> int:
        handle = next(self._numbers)
        self._held[handle] = row, scene
        return handle

    def held(self, handle: int) -> "tuple[Row, Scene]":
        found = self._held.get(handle)
        if found is None:
            reason = "This row is from before the program last moved. Ask again."
            raise SidecarError(reason, "stale")
        return found

    def kind_of(self, handle: int) -> str:
        found = self._held.get(handle)
        return "" if found is None else found[0].kind

    def scene(self, frame_id: int) -> "Scene":
        # Imported here so that a program that never stops never pays for the views.
        from ..inspection.snapshot import Snapshot
        from ..views.scene import Scene

        found = debugger.find_frame(frame_id)
        if found is None:
            raise SidecarError("This thread is running, or is waiting in native code.", "running")
        if frame_id not in self._scenes:
            state = self._state_of(found.thread)
            state = replace(state, devices=state.devices and self.with_captures(state.devices))
            others = debugger.program_threads() - {state.ident}
            tops = [frame for ident, frame in sys._current_frames().items() if ident in others]
            elsewhere = [frame for top in tops for frame in scopes.stack(top)]
            self._frames_read.update(map(id, found.stack + elsewhere))
            own = debugger.just_my_code()
            hit = HITS.get(state.ident)
            snapshot = Snapshot(
                found.frame,
                found.stack,
                state,
                elsewhere,
                prefer_own_code=own,
                about_to_differentiate=hit.roots if isinstance(hit, WarningHit) else (),
            )
            scene = Scene(snapshot, lambda text: self._run_code(found, text), SILENCED)
            self._scenes.setdefault(frame_id, scene)
        return self._scenes[frame_id]

    def with_captures(self, devices: DeviceState) -> DeviceState:
        """A CUDA call from any thread breaks another's capture."""
        states = (each.devices for each in list(self._threads.values()))
        return replace(devices, capturing=any(e and e.capturing for e in [devices, *states]))

    def _state_of(self, thread: str) -> ThreadState:
        if thread not in self._threads:  # The sidecar arrived during this stop.
            try:
                self._on_stopped_thread(thread, lambda: self.stopped(thread))
            except Unreadable:
                return ThreadState()
            self._threads[thread] = replace(self._threads[thread], exits_recorded=False)
        return self._threads[thread]

    def _run_code(self, stopped: debugger.StoppedFrame, expression: str) -> Any:
        # Made here, since only this thread knows which read it serves.
        other_reads_paused = alone()

        def run() -> Any:
            with other_reads_paused:
                # A copy, so that `:=` cannot write to the frame.
                return eval(expression, {**stopped.frame.f_globals, **stopped.frame.f_locals})

        return self._on_stopped_thread(stopped.thread, run)

    def _on_stopped_thread(self, thread: str, work: Callable[[], T]) -> T:
        pending, results, errors = [work], list[T](), list[str]()
        done = threading.Event()

        def run() -> None:
            try:
                results.extend(each() for each in pending[:1])
            except BaseException as error:
                errors.append(f"evaluating it raised {first_line(error)}")
            done.set()

        debugger.run_on_stopped_thread(thread, run)
        deadline = time.monotonic() + EVALUATION_TIMEOUT
        try:
            while not done.wait(0.005):
                check_cancelled()
                if time.monotonic() > deadline:
                    raise Unreadable(
                        f"the program is still evaluating after {EVALUATION_TIMEOUT:.0f} s"
                    )
        finally:
            pending.clear()
        if errors:
            raise Unreadable(errors[0])
        return results.pop()
