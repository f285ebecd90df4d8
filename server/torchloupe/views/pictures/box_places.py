"""Where a box of the lineage graph leads: to its module's call, construction and definition."""

from typing import Any

from ...history.attribution import enclosing
from ...history.history import source_of
from ...inspection.python import callables
from ...inspection.python.objects import class_attribute
from ...inspection.python.sources import Source, is_library, is_torch
from ...recording.call_record import Call
from ..rows import layer_rows
from ..scene import Scene


def of_call(call: Call) -> list[dict[str, Any]]:
    """The likeliest first. They may lie in a library, as all of a pretrained model's do."""
    calls = [source_of(each.site) for each in enclosing(call)]
    places = {"called": next((each for each in calls if not is_torch(each.file)), None)}
    if (module := call.log.owner()) is not None:
        places["built"] = layer_rows.built_at(module)
        places["defined"] = callables.definition(class_attribute(type(module), "forward"))
    own = next((each for each in calls if not is_library(each.file)), None)
    places["in your code"] = None if own == places["called"] else own
    return _listed(places)


def of_op(scene: Scene, line: Source | None, call: Call | None) -> list[dict[str, Any]]:
    """Only op recording knows its line. Its module's `forward` is the next best."""
    around = [] if call is None else of_call(call)
    if call is not None and (module := call.log.owner()) is not None:
        has_own_code = not any(p["label"] == "defined" and is_torch(p["file"]) for p in around)
        around.sort(key=lambda each: each["label"] != ("defined" if has_own_code else "called"))
        name = scene.names.short(module)
        around = [{**each, "label": f"{name} {each['label']}"} for each in around]
    return _listed({"ran": line}) + around


def _listed(places: dict[str, Source | None]) -> list[dict[str, Any]]:
    found = places.items()
    return [{"label": label, "file": at.file, "line": at.line} for label, at in found if at]
