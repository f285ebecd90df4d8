"""The methods behind the tensor viewer and the lineage graph."""

import math
from typing import Any

from ...protocol import SidecarError
from ...views.pictures import diagram, layer_map, viewer
from ...views.scene import Scene
from .request import Methods, Request


def _subject(request: Request) -> tuple[Scene, str, Any]:
    scene = request.scene()
    if (of_row := request.row_target()) is not None:
        return scene, of_row.label, of_row.value
    target = request.need("target", str)
    # One picture takes many requests, and the expression may run code.
    return scene, target, scene.memo(f"picture of {target}", lambda: scene.evaluate(target)[0])


def _view(request: Request) -> tuple[Scene, Any, viewer.View]:
    mode, layout = request.get("mode", str), request.get("layout", str)
    for name, given, known in (("mode", mode, viewer.MODES), ("layout", layout, viewer.LAYOUTS)):
        if given is not None and given not in known:
            raise SidecarError(f"The {name} must be one of {', '.join(known)}.")
    scene, _, value = _subject(request)
    gradient, text = request.get("gradient", bool), request.get("slice", str)
    return scene, value, viewer.View(bool(gradient), text or "", mode, layout)


def _integers(request: Request, name: str, count: int, least: int) -> list[int]:
    given = request.need(name, list)
    if len(given) != count or any(type(n) is not int or not least <= n < 2**53 for n in given):
        raise SidecarError(f"The parameter {name} must be {count} integers from {least} up.")
    return given


def _tile(request: Request) -> Any:
    window, room = _integers(request, "window", 4, 0), _integers(request, "room", 2, 1)
    return viewer.tile(*_view(request), window, room)


def _cell(request: Request) -> Any:
    panel, window = request.need("panel", int), _integers(request, "window", 4, 0)
    return viewer.cell(*_view(request), panel, window)


def _figures(request: Request) -> Any:
    if (span := request.get("range", list)) is None:
        return viewer.figures(*_view(request))
    numbers = [each for each in span if type(each) in (int, float) and math.isfinite(each)]
    if len(span) != 2 or numbers != span or span[0] > span[1]:
        raise SidecarError("A range is two finite numbers, the lower first.")
    return viewer.figures(*_view(request), (span[0], span[1]))


def _diagram(request: Request) -> Any:
    return diagram.diagram(*_subject(request), request.get("open", dict) or {})


def _layer_map(request: Request) -> Any:
    scene, _, model = _subject(request)
    return layer_map.layer_map(scene, model)


METHODS: Methods = {
    "plan": lambda request: viewer.plan(*_view(request)),
    "tile": _tile,
    "numbers": lambda request: viewer.numbers(*_view(request), _integers(request, "window", 4, 0)),
    "cell": _cell,
    "figures": _figures,
    "firstNonFinite": lambda request: viewer.first_non_finite(*_view(request)),
    "diagram": _diagram,
    "layerMap": _layer_map,
}
