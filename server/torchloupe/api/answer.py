"""Answering a query about the caller's own objects."""

import json
import sys
from functools import partial
from types import FrameType
from typing import Any

from .. import terminal
from ..inspection import thread_state
from ..inspection.names.qualified import Name
from ..inspection.own_thread import read_aside
from ..inspection.python import errors, scopes
from ..inspection.python.objects import brief, is_a, is_atom, type_name
from ..inspection.python.sources import is_debugger
from ..inspection.snapshot import Snapshot
from ..queries import QUERIES
from ..views import answers
from ..views.rows import outline
from ..views.rows.values import object_rows
from ..views.scene import Scene
from . import notebook


class Answer:
    """A finished tree of rows. It holds nothing of the program's."""

    def __init__(self, title: str, answer: dict[str, Any], browsable: list[Any]) -> None:
        # As text, so that keeping an answer leaves no small objects for a freed id to land on.
        self._json = json.dumps(answer)
        title = "" if answer["query"] == "show" else terminal.printable(title)
        lines = terminal.lines(answer["rows"], "  " if title else "")
        self._text = "\n".join(filter(None, [title, *lines]))
        self._html = notebook.html(title, browsable)

    def to_dict(self) -> dict[str, Any]:
        return dict(json.loads(self._json))

    def __repr__(self) -> str:
        return terminal.encodable(self._text)

    def _repr_html_(self) -> str:
        return self._html


def ask(caller: FrameType, query: str, *target: object) -> Answer:
    frames = _callers_frames(caller)
    return _ask(query, [(Snapshot(caller, frames, thread_state.of_this_thread()), target)], frames)


def ask_about_error(caller: FrameType, error: object) -> Answer:
    if error is not None and not is_a(error, BaseException):
        raise TypeError(f"explain() takes an exception or nothing, not {brief(error)}")
    frames, current = _callers_frames(caller), errors.current()
    if error is None:
        error = current[0] if current else errors.last_at_prompt()
    is_past = not any(error is each for outer in current for each in errors.chain(outer))
    # Where it was raised, modules may have names that the caller does not see.
    others = [frame for each in errors.chain(error) for frame, _ in errors.frames(each)][::-1]
    thread = thread_state.of_this_thread()
    snapshot = partial(Snapshot, caller, frames, thread, others, error=error, error_is_past=is_past)
    return _ask("explain", [(snapshot(), ())], frames)


def _ask(
    query: str, inputs: list[tuple[Snapshot, tuple[object, ...]]], frames: list[FrameType]
) -> Answer:
    """`inputs` is emptied, so that nothing outlives the work."""
    return read_aside(lambda: _answer(query, *inputs.pop()), frames)


def _answer(query: str, snapshot: Snapshot, values: tuple[object, ...]) -> Answer:
    scene = Scene(snapshot)
    target = _target(scene, *values) if values else None
    title, rows = answers.answer(scene, query, target)
    first_level = QUERIES[query].unfolds
    shown, browsable = outline.for_browsing(rows, first_level, deep="ipykernel" in sys.modules)
    expression = target and target.name and target.name.expression
    return Answer(title, {"query": query, "target": expression, "rows": shown}, browsable)


def _target(scene: Scene, value: object) -> answers.Target:
    name = object_rows.name_of(scene, value)
    if name is not None:
        return answers.Target(str(name), value, name)
    if type(value) is tuple and len(value) == 2 and all(map(scene.names.best, value)):
        pair = Name(", ".join(map(scene.names.short, value)))
        return answers.Target(pair.expression, value, Name(f"({pair})"))
    if is_atom(value) and len(brief(value)) <= 40:
        return answers.Target(brief(value), value)
    return answers.Target(f"the given {'text' if type(value) is str else type_name(value)}", value)


def _callers_frames(caller: FrameType) -> list[FrameType]:
    """Without the frame that a debugger is stopped in: the caller has its variables already, and
    reading them again would undo what the user assigned at the prompt."""
    frames, callee = [], ""
    for frame in scopes.stack(caller):
        if callee != "trace_dispatch":
            frames.append(frame)
        callee = frame.f_code.co_name if is_debugger(frame.f_code.co_filename) else ""
    return frames
