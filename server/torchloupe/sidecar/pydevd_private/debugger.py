"""Observing the debugger's stops, and reaching its frames and threads."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import FrameType
from typing import Any, Protocol

_SUSPENDED = 2
# What runs the user's own code on a stopped thread, and whether it may change variables for good.
_EVALUATIONS = {
    "internal_evaluate_expression_json": False,
    "internal_change_variable_json": True,
    "internal_set_expression_json": True,
}
_LISTING = "internal_get_variable_json"


class Observer(Protocol):
    def stopped(self, thread: str) -> None:
        """On the thread itself, before any client hears of the stop."""

    def resuming(self, thread: str) -> AbstractContextManager[None]:
        """Around the moment at which the thread's frames become unreachable. Then it moves."""

    def evaluating(self, *, changes: bool) -> AbstractContextManager[None]:
        """Around the user's own evaluation."""

    def listing(self) -> AbstractContextManager[None]:
        """Around a request of the Variables pane, which runs the program's properties."""

    def disconnected(self) -> None: ...


@dataclass(frozen=True, eq=False)
class StoppedFrame:
    thread: str
    frame: FrameType
    stack: list[FrameType]


def pydevd_module(name: str) -> Any:
    return sys.modules[f"_pydevd_bundle.{name}"]


def global_debugger() -> Any:
    return pydevd_module("pydevd_constants").get_global_debugger()


def observe(observer: Observer) -> None:
    """Patches classes, not instances, so that it holds for a stop in progress and after a fork."""
    tracker_class = pydevd_module("pydevd_suspended_frames")._FramesTracker
    command_class = pydevd_module("pydevd_comm").InternalThreadCommand
    debugger_class = type(global_debugger())
    track, untrack = tracker_class.track, tracker_class.untrack_all
    run, disconnect = command_class.do_it, debugger_class.on_disconnect

    def on_track(tracker: Any, thread: str, *args: Any, **kwargs: Any) -> None:
        if tracker.get_main_thread_id() is None:
            observer.stopped(thread)
        track(tracker, thread, *args, **kwargs)

    def on_untrack(tracker: Any) -> None:
        with observer.resuming(tracker.get_main_thread_id()):
            untrack(tracker)

    def on_run(command: Any, debugger: Any) -> None:
        name = getattr(command.method, "__name__", "")
        if name == _LISTING:
            with observer.listing():
                run(command, debugger)
            return
        changes = _EVALUATIONS.get(name)
        arguments = command.args[0].arguments if changes is not None else None
        # An evaluation without a frame is a client's own, and may be waiting for a read.
        if changes is None or (not changes and arguments.frameId is None):  # type: ignore[union-attr]
            run(command, debugger)
            return
        with observer.evaluating(changes=changes or arguments.context == "repl"):  # type: ignore[union-attr]
            run(command, debugger)

    def on_disconnect(debugger: Any) -> None:
        disconnect(debugger)
        observer.disconnected()

    tracker_class.track, tracker_class.untrack_all = on_track, on_untrack
    command_class.do_it, debugger_class.on_disconnect = on_run, on_disconnect


def find_frame(dap_id: int) -> StoppedFrame | None:
    """None unless its thread is stopped."""
    schema = pydevd_module("_debug_adapter.pydevd_base_schema").BaseSchema
    frames = global_debugger().suspended_frames_manager
    try:
        frame_id = schema._translate_id_from_dap(dap_id)
    except KeyError:
        return None
    thread = frames.get_thread_id_for_variable_reference(frame_id)
    frame = thread and frames.find_frame(thread, frame_id)
    if not frame or not _is_suspended(thread):
        return None
    return StoppedFrame(thread, frame, list(frames.get_frames_list(thread) or ()))


def _is_suspended(thread_id: str) -> bool:
    thread = pydevd_module("pydevd_thread_lifecycle").pydevd_find_thread_by_id(thread_id)
    return thread is None or bool(thread.additional_info.pydev_state == _SUSPENDED)


def program_threads() -> set[int]:
    threads = global_debugger().threading_active.items()
    return {ident for ident, each in list(threads) if not vars(each).get("is_pydev_daemon_thread")}


def run_on_stopped_thread(thread: str, work: Callable[[], None]) -> None:
    """Returns at once. If the thread resumes first, `work` runs at its next stop."""

    def command(debugger: Any) -> None:
        try:
            work()
        finally:  # pydevd takes one command for each wake-up, and the next would wait 0.2 s.
            debugger.get_internal_queue_and_event(thread)[1].set()

    global_debugger().post_method_as_internal_command(thread, command)


def just_my_code() -> bool:
    return bool(global_debugger().get_use_libraries_filter())


def version() -> str:
    return str(getattr(sys.modules.get("debugpy"), "__version__", "unknown"))


def before_script(prepare: Callable[[str], None]) -> None:
    """Called with the script's path, once debugpy has put its folder on `sys.path`."""
    log, script = sys.modules["debugpy.common.log"], sys.argv[0]
    describe = log.describe_environment  # The last thing that it calls before the script.

    def prepare_once(header: str) -> None:
        vars(log)["describe_environment"] = describe
        prepare(script)
        describe(header)

    vars(log)["describe_environment"] = prepare_once
