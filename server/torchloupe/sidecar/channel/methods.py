"""The methods of docs/protocol.md that read the program."""

from collections import Counter
from typing import Any

from torch import nn

from ...inspection.python.objects import is_a, type_name
from ...protocol import SidecarError
from ...queries import QUERIES
from ...views import answers
from ...views.editor import hover
from ...views.rows import finding_rows, outline, panel, rank_rows
from ...views.rows.row import Row
from ...views.scene import Scene
from ..breakpoints import control
from . import cell_places, picture_methods
from .request import Methods, Request


def _query_name(request: Request) -> str:
    name = request.need("query", str)
    if name not in QUERIES:
        raise SidecarError(f"There is no query {name[:80]!r}.")
    return name


def _serialize(request: Request, scene: Scene, rows: list[Row]) -> list[dict[str, Any]]:
    sent, seen = [], Counter[str]()
    for row in rows:
        key = row.key or row.label
        seen[key] += 1
        row.key = key if seen[key] == 1 else f"{key} ({seen[key]})"
        sent.append(
            {
                **row.public_fields(),
                "key": row.key,
                "handle": request.stop.hold(row, scene),
                "expandable": row.children is not None,
                "open": row.open,
                "pending": row.refine is not None,
                "tone": row.tone,
                "actions": row.actions,
            }
        )
    return sent


def _with_title(request: Request, scene: Scene, title: str, rows: list[Row]) -> Any:
    return {"title": title, "rows": _serialize(request, scene, rows)}


def _editors_scene(request: Request) -> Scene:
    scene = request.scene()
    scene.is_in_editor = True
    return scene


def _panel(request: Request) -> Any:
    scene = _editors_scene(request)
    return _with_title(request, scene, panel.title(scene), panel.rows(scene))


def _query(request: Request) -> Any:
    scene, name = _editors_scene(request), _query_name(request)
    target = request.row_target() or request.get("target", str)
    if (text := request.get("text", str)) is not None:
        target = answers.Target(text.strip() if len(text) <= 40 else "the pasted text", text)
    return _with_title(request, scene, *answers.answer(scene, name, target))


def _comparison(request: Request) -> tuple[str, list[Row]]:
    return rank_rows.compare(request.need("target", str), request.need("samples", list))


def _outline(request: Request) -> Any:
    scene, depth = request.scene(), request.get("depth", int)
    name, target = request.need("query", str), request.get("target", str)
    if name == "panel":
        rows = panel.rows(scene)
    elif name == "compare":
        rows = _comparison(request)[1]
    else:
        rows = answers.answer(scene, _query_name(request), target)[1]
    unfolded = outline.unfold(rows, depth, first_level=name in QUERIES and QUERIES[name].unfolds)
    return {"query": name, "target": target, "rows": unfolded}


def _crash(request: Request) -> Any:
    rows, diagnostics = finding_rows.explanation(request.scene())
    return {"rows": outline.unfold(rows, None, first_level=True), "diagnostics": diagnostics}


def _finding(request: Request) -> Any:
    """A row's. Or else the one with that code, or else the gravest that is no note."""
    if request.get("handle", int) is not None:
        rows = [request.held()[0]]
    else:
        scene, code = request.scene(), request.get("code", str)
        found = finding_rows.listed(scene)
        found = [e for e in found if e.code == code] or [e for e in found if e.severity != "note"]
        rows = [finding_rows.finding_row(scene, each) for each in found[:1]]
    return next(iter(outline.unfold(rows, None, first_level=True)), None)


def _children(request: Request) -> Any:
    row, scene = request.held()
    return _serialize(request, scene, row.expand())


def _refine(request: Request) -> Any:
    row, scene = request.held()
    return _serialize(request, scene, [row.refined()])[0]


def _choices(request: Request) -> Any:
    scene = request.scene()
    variables = [name for name in scene.snapshot.scope.visible if type(name) is str]
    return {"choices": answers.choices(scene, _query_name(request)), "variables": variables}


def _cursor(request: Request) -> tuple[Scene, str, bool]:
    return request.scene(), request.need("expression", str), request.get("scope", str) == "global"


def _hints(request: Request) -> Any:
    scene, expressions = request.scene(), request.need("expressions", list)
    return [hover.hint(scene, each) if type(each) is str else None for each in expressions]


def _scope(request: Request) -> Any:
    scope = request.scene().snapshot.scope
    file, first = scope.source.file, scope.frame.f_code.co_firstlineno
    lines = {"firstLine": first, "line": scope.source.line, "above": cell_places.lines_above(file)}
    return {"function": scope.function, "file": file, **lines}


def _identify(request: Request) -> Any:
    row, scene = request.held()
    module = row.subject
    if not is_a(module, nn.Module):
        raise SidecarError("This row stands for no module.")
    name = scene.names.lasting(module) or row.name
    pattern = name.expression if name else type_name(module)
    return {"pattern": pattern, "instance": control.model_breakpoints().identify(module)}


def _matches(request: Request) -> Any:
    frames = [each.frame for each in request.scene().snapshot.stack]
    return control.model_breakpoints().count_matches(request.need("breaks", list), frames)


def _step_module(request: Request) -> None:
    request.scene()  # Refuses a thread that is running.
    control.step_to_next_module()


METHODS: Methods = {
    "panel": _panel,
    "query": _query,
    "outline": _outline,
    "finding": _finding,
    "children": _children,
    "refine": _refine,
    "choices": _choices,
    "classify": lambda request: hover.has_hover(*_cursor(request)),
    "hover": lambda request: hover.markdown(*_cursor(request)),
    "hints": _hints,
    "scope": _scope,
    "cells": cell_places.set_cells,
    "diagnostics": lambda request: finding_rows.diagnostics(request.scene()),
    "crash": _crash,
    "sample": lambda request: rank_rows.sample(request.scene(), request.need("target", str)),
    "compare": lambda request: _with_title(request, request.scene(), *_comparison(request)),
    "identify": _identify,
    "matches": _matches,
    "stepModule": _step_module,
    **picture_methods.METHODS,
}
