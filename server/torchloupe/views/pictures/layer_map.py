"""Each layer's figures at each recent step, for the editor to draw as a map."""

import array
import math
import sys
from typing import Any

from ...history.layer_history import FIGURES
from ...inspection.python.objects import type_name
from ...inspection.reading import Unreadable
from ..rows import layer_rows
from ..scene import Scene

UNKNOWN = -1.0  # No figure is negative, and NaN is a result.


def layer_map(scene: Scene, model: Any) -> dict[str, Any]:
    found = layer_rows.series_of(scene, model)
    if not found.steps:
        why = layer_rows.why_no_values(model, "--layers")
        raise Unreadable(f"{why.label}: {why.detail}.")
    layers = []
    for module in map(scene.history.layers.module, found.layers):
        place = layer_rows.built_at(module)
        source = place and {"file": place.file, "line": place.line}
        layers.append(
            {"name": scene.names.short(module), "type": type_name(module), "source": source}
        )
    cells = [step for series in found.layers.values() for step in series]
    values = array.array(
        "f", (_single(e.get(figure, UNKNOWN)) for figure in FIGURES for e in cells)
    )
    if sys.byteorder == "big":
        values.byteswap()
    over_time = {"steps": found.steps, "losses": found.losses, "rates": found.rates}
    return {**over_time, "layers": layers, "figures": list(FIGURES), "values": values.tobytes()}


def _single(value: float) -> float:
    return math.inf if value > 3e38 else value
