"""Arming model breakpoints, and recording what they need. They load only once one is used."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...protocol import SidecarError
from ...recording import recorder
from ...recording.record import LEVELS, RECORD
from .. import engine_threads

if TYPE_CHECKING:
    from ...monitor.run_saving import RunSaver
    from .model_breakpoints import ModelBreakpoints

_level = "off"  # As the settings have it.
_loaded: "ModelBreakpoints | None" = None
_saver: "RunSaver | None" = None


def model_breakpoints() -> "ModelBreakpoints":
    global _loaded
    if _loaded is None:
        from .model_breakpoints import ModelBreakpoints

        _loaded = ModelBreakpoints()
    return _loaded


def configure(level: str | None, entries: list[Any] | None, *, late: bool) -> None:
    """Arms these breakpoints alone, and records at least what they need. None changes nothing."""
    global _level
    if entries or (entries is not None and _loaded is not None):
        model_breakpoints().arm(entries)
    if level is not None:
        _level = level
        if _loaded is not None:
            _loaded.has_stepped = False
    _apply(late)


def save_run(path: str | None, *, is_child: bool) -> None:
    """From the next `configure` on."""
    global _saver
    if path is None and _saver is not None:
        _saver.close()
        _saver = None
    elif path is not None and _saver is None:
        from ...monitor.run_saving import RunSaver

        _saver = RunSaver(path, _say, spares_earlier=False, is_child=is_child)


def _say(report: dict[str, Any]) -> None:
    if "failure" in report:
        print(f"torchloupe: {report['failure']}", file=sys.stderr)


def step_to_next_module() -> None:
    breakpoints = model_breakpoints()
    breakpoints.stepping = breakpoints.has_stepped = True
    _apply(late=True)
    if RECORD.level == "off":
        stopped()
        raise SidecarError("The program has turned recording off, and this needs it.")


def stopped() -> None:
    if _loaded is not None and _loaded.stepping:
        _loaded.stepping = False
        _loaded.connect()


def resumed() -> None:
    if _loaded is not None:
        _loaded.resumed()


def _apply(late: bool) -> None:
    followers = [_saver, None if _loaded is None else _loaded.differences]
    RECORD.step_followers = [each.follow for each in followers if each is not None]
    needed = [
        "off" if _loaded is None else _loaded.level,
        "values" if RECORD.keeps_every_step else "off",
    ]
    recorder.suggest_level(max(_level, *needed, key=LEVELS.index), late=late)
    RECORD.on_backward = None if RECORD.level == "off" else _before_backward
    if _loaded is not None:
        _loaded.connect()


def _before_backward(roots: Sequence[Any]) -> None:
    if _loaded is not None:
        _loaded.backward_begins(roots)
    engine_threads.prepare(roots)
