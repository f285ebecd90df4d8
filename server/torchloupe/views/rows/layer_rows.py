"""One row a layer, in running order, with its figures and their trends over the recent steps."""

import math
from typing import Any

from torch import nn

from ... import wording
from ...comparison.distances import FLOOR
from ...history import build_sites
from ...history.history import source_of
from ...history.layer_history import FIGURES, Figures, LayerSeries
from ...inspection.nn import modules
from ...inspection.python.objects import is_a, type_name
from ...inspection.python.sources import Source, is_torch
from ...inspection.reading import Unreadable
from ...recording.record import RECORD
from ..scene import Scene
from .row import Row, fact, note, paged

_LABELS = {"activation": "rms", "dead": "dead", "gradient": "grad", "update": "update"}
_BARS = "▁▂▃▄▅▆▇█"
_MOST_BARS = 8
_RESTART = ("restartWithValues",)
_FLAT = 2  # A figure that stays within this factor is drawn nearly level.


def rows(scene: Scene, model: Any) -> list[Row]:
    found = series_of(scene, model)
    if not found.steps:
        return [why_no_values(model, "--layers")]
    first, last = found.steps[0], found.steps[-1]
    gaps = f"{len(found.steps):,} of them were recorded" * (len(found.steps) <= last - first)
    head = [note(f"Steps {first:,} to {last:,}" if last > first else f"Step {last:,}", gaps)]
    for label, values in (("loss", found.losses), ("learning rate", found.rates)):
        if known := [each for each in values if each is not None]:
            head.append(fact(label, f"{wording.number(known[-1])} {trend(known)}".strip()))
    return head + paged(list(found.layers.items()), lambda each: _row(scene, *each))


def series_of(scene: Scene, model: Any) -> LayerSeries:
    if not is_a(model, nn.Module):
        raise Unreadable(f"{wording.with_article(type_name(model))} has no layers; name a module")
    return scene.history.layers.over_time(set(map(id, modules.descendants(model))))


def why_no_values(module: nn.Module, flag: str) -> Row:
    if RECORD.keeps_values:
        why = "it has not been called since values were first recorded; let the program run on"
        return Row(
            "note", f"No recorded values for this {type_name(module)}", why, actions=_RESTART
        )
    how = f'restart at the recording level "values", which {flag} sets'
    return Row("note", "Values are not recorded", how, actions=_RESTART)


def built_at(module: nn.Module) -> Source | None:
    places = map(source_of, build_sites.built_at(module))
    return next((each for each in places if not is_torch(each.file)), None)


def trend(values: list[float]) -> str:
    """On a logarithmic scale, unless one is 0 or less. `!` stands for NaN or Inf."""
    if len(values) < 2:
        return ""
    count = min(len(values), _MOST_BARS)
    shown = [values[round(at * (len(values) - 1) / (count - 1))] for at in range(count)]
    finite = list(filter(math.isfinite, shown)) or [0.0]
    height = math.log if min(finite) > 0 else float
    low, high = height(min(finite)), height(max(finite))
    span = max(high - low, math.log(_FLAT) if height is math.log else 1e-30)
    levels = [
        (height(v) - (low + high) / 2) / span + 0.5 if math.isfinite(v) else None for v in shown
    ]
    return "".join("!" if at is None else _BARS[min(7, int(at * 8))] for at in levels)


def _row(scene: Scene, layer: int, series: list[Figures]) -> Row:
    module = scene.history.layers.module(layer)
    made = Row("layer", scene.names.short(module), source=built_at(module), subject=module)
    made.name, made.actions, texts = scene.names.best(module), ("hooks", "calls"), []
    made.data["trends"] = {}
    for figure in FIGURES:
        values = [each[figure] for each in series if figure in each]
        made.data[figure] = values[-1] if values else None
        made.data["trends"][figure] = [v if math.isfinite(v) else None for v in values[-32:]]
        if values and not math.isfinite(values[-1]):
            made.tone = "error"
        if values and (figure != "dead" or any(values)):
            last = f"{values[-1]:.0%}" if figure == "dead" else wording.number(values[-1], 2)
            if figure == "update":  # Below the floor, it is the estimate's own rounding.
                last = f"<{FLOOR:g}" if values[-1] < FLOOR else last
                values = [max(each, FLOOR) for each in values]
            bars = "" if scene.is_in_editor else trend(values)  # Its map has them, and more room.
            texts.append(f"{_LABELS[figure]} {last} {bars}".strip())
    made.detail = wording.spaced(*texts, type_name(module))
    return made
