"""What stands behind the Python API."""

import copy
import html
import threading
from types import FrameType
from typing import Any

from . import terminal
from .inspection import scopes, thread_state, torch_private
from .inspection.objects import is_atom, type_name
from .inspection.reading import Cancelled, cancellable
from .inspection.snapshot import Snapshot
from .inspection.sources import is_debugger
from .threads import start_hidden
from .views import outline, queries
from .views.scene import Scene


class Answer:
    """A finished tree of rows. It holds nothing of the program's."""

    def __init__(self, title: str, answer: dict[str, Any]) -> None:
        self._title, self._answer = title, answer

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._answer)

    def __repr__(self) -> str:
        rows = self._answer["rows"]
        if self._answer["query"] == "show":
            return "\n".join(terminal.lines(rows))
        return "\n".join([terminal.printable(self._title), *terminal.lines(rows, "  ")])

    def _repr_html_(self) -> str:
        style = "font-family: var(--jp-code-font-family, monospace); white-space: pre-wrap"
        title = "" if self._answer["query"] == "show" else f"<b>{html.escape(self._title)}</b>"
        return f'<div style="{style}">{title}{"".join(map(_html, self._answer["rows"]))}</div>'


def _html(row: dict[str, Any]) -> str:
    line = next(terminal.lines([{**row, "label": "", "kind": "", "children": []}]))
    text = f'{html.escape(row["label"])}  <span style="opacity: 0.7">{html.escape(line)}</span>'
    if not row["children"]:
        return f'<div style="margin-left: 1.1em">{text}</div>'
    inside = f'<div style="margin-left: 1.1em">{"".join(map(_html, row["children"]))}</div>'
    return f"<details open><summary>{text}</summary>{inside}</details>"


def ask(caller: FrameType, query: str, *target: object) -> Answer:
    """Works on a fresh thread, which the caller's autocast, modes and checkpointing do not see."""
    frames = _callers_frames(caller)
    state = thread_state.of_this_thread()
    arguments = [Snapshot(caller, frames, state), query, *target]
    outcome: list[Any] = []
    interrupted = threading.Event()

    def work() -> None:
        try:
            with cancellable(interrupted.is_set), torch_private.quiet():
                outcome.append(_answer(*arguments))
        except Cancelled:
            pass
        except Exception as error:
            outcome.append(error)

    worker = start_hidden("query", work)
    try:
        worker.join()
    finally:  # After Ctrl+C, too, the read ends before the program moves.
        interrupted.set()
        worker.join()
        arguments.clear()
        scopes.release_locals(set(map(id, frames)))
    result = outcome.pop()
    if isinstance(result, Exception):
        raise result
    assert isinstance(result, Answer)
    return result


def _answer(snapshot: Snapshot, query: str, *values: object) -> Answer:
    scene = Scene(snapshot)
    target = None
    for value in values:
        name = None if is_atom(value) else scene.names.best(value)
        target = queries.Target(str(name or f"the given {type_name(value)}"), value, name)
    title, rows = queries.answer(scene, query, target)
    unfolded = outline.unfold(rows, None, first_level=queries.QUERIES[query].unfolds)
    expression = target and target.name and target.name.expression
    return Answer(title, {"query": query, "target": expression, "rows": unfolded})


def _callers_frames(caller: FrameType) -> list[FrameType]:
    """Without the frame that a debugger is stopped in: the caller has its variables already, and
    reading them again would undo what the user assigned at the prompt."""
    frames, callee = [], ""
    for frame in scopes.stack(caller):
        if callee != "trace_dispatch":
            frames.append(frame)
        callee = frame.f_code.co_name if is_debugger(frame.f_code.co_filename) else ""
    return frames
