"""The recorded steps, as one stop sees them: each layer over time, and a module's latest call."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from ..inspection.tensors.values import reading_values
from ..inspection.thread_state import ThreadState
from ..recording.record import RECORD
from ..recording.runs.recent_steps import StepFigures
from ..recording.runs.step_record import NUMBERS, Layer, StepRecord

FIGURES = ("activation", "dead", "gradient", "update")
Figures = dict[str, float]


@dataclass(eq=False)
class LayerSeries:
    """Each list has one item a step."""

    steps: list[int] = field(default_factory=list)
    losses: list[float | None] = field(default_factory=list)
    rates: list[float | None] = field(default_factory=list)
    layers: dict[int, list[Figures]] = field(default_factory=dict)  # By number, in running order.


@dataclass(frozen=True, eq=False)
class KeptCall:
    layers: list[Layer]  # The module and those inside it, with paths that start at the module.
    modules: list[Any]
    step: StepRecord
    calls_since: int  # Of the outermost module around it, which were not kept.


class LayerHistory:
    def __init__(self, thread: ThreadState) -> None:
        self._thread = thread
        self._recorder = RECORD.step_recorder

    def module(self, layer: int) -> Any:
        return self._recorder.table.modules[layer]()

    def over_time(self, inside: set[int]) -> LayerSeries:
        """For the modules with these ids. A step's last call counts, with grad on if any was."""
        found = LayerSeries()
        if self._recorder is None:
            return found
        numbers = {n for n, each in enumerate(self._recorder.table.modules) if id(each()) in inside}
        for step in [*self._recorder.recent.steps, self._recorder.figures_so_far()]:
            loss, figures = self._figures(step, numbers)
            if figures:
                for layer in figures.keys() - found.layers.keys() and figures:
                    found.layers.setdefault(layer, [{} for _ in found.steps])
                for layer, series in found.layers.items():
                    series.append(figures.get(layer, {}))
                found.steps.append(step.number)
                found.losses.append(loss)
                found.rates.append(_number(step.rate))
        return found

    def _figures(
        self, step: StepFigures, wanted: set[int]
    ) -> tuple[float | None, dict[int, Figures]]:
        ends, layers = list(step.on_host), self._recorder.table.layers
        for places, rows in step.on_devices:
            for place, row in zip(places, self._read(rows), strict=True):
                ends[2 * place : 2 * place + 2] = row
        loss, found = None, dict[int, Figures]()
        parts: dict[tuple[int, str], dict[str, tuple[float, float]]] = {}
        has_grad = any(each.grad and each.layer in wanted for each in step.entries)
        for entry, norm, figure in zip(step.entries, ends[::2], ends[1::2], strict=True):
            if entry.kind == "loss":
                loss = figure
            elif entry.layer not in wanted or entry.kind in ("call", "input"):
                continue
            elif entry.kind != "output":
                found.setdefault(entry.layer, {})
                parts.setdefault((entry.layer, entry.kind), {})[entry.key] = norm, figure
            elif entry.grad is has_grad and (
                entry.layer in found or not layers[entry.layer].children
            ):
                own = found.setdefault(entry.layer, {})
                own["activation"] = norm / math.sqrt(math.prod(entry.shape))
                own |= {} if math.isnan(figure) else {"dead": figure}
        for (layer, kind), by_key in parts.items():
            norm, change = (math.hypot(*each) for each in zip(*by_key.values(), strict=True))
            if kind == "gradient":
                found[layer]["gradient"] = norm
            elif kind == "update":
                before = [parts[layer, "weights"].get(key, (0.0,))[0] for key in by_key]
                found[layer]["update"] = change / (math.hypot(*before) or norm or 1)
        return loss, {layer: figures for layer, figures in found.items() if figures}

    def latest_call(self, module: object) -> KeptCall | None:
        layer = self._recorder and self._recorder.table.known(module)
        for root, (step, places, number) in (
            reversed(list(self._recorder.recent.calls.items())) if layer is not None else ()
        ):
            starts = [at for at in places if step.entries[at][:2] == ("call", layer)]
            if starts:
                log = RECORD.logs.get(id(self.module(root)))
                since = log.runs - number if log else 0
                return self._alone(step, range(starts[-1], places.stop), since)
        return None

    def _alone(self, step: StepRecord, places: range, since: int) -> KeptCall:
        """The call that starts these places, as if nothing else had run."""
        table, moved = self._recorder.table, {places[0]: 0}
        for place in places[1:]:
            if step.entries[place].call in moved:
                moved[place] = len(moved)
        own = table.layers[step.entries[places[0]].layer]
        inside = [
            n
            for n, each in enumerate(table.layers)
            if each.name.startswith((f"{own.name}.", f"{own.name}["))
        ]
        used = [step.entries[places[0]].layer, *inside, *(step.entries[at].layer for at in moved)]
        numbers = {old: new for new, old in enumerate(dict.fromkeys(used))}
        layers = [table.layers[old] for old in numbers]
        layers = [
            e._replace(root=0, path=e.path.removeprefix(own.path).lstrip(".")) for e in layers
        ]
        entries = [step.entries[at] for at in moved]
        alone = replace(
            step,
            entries=[
                e._replace(layer=numbers[e.layer], call=moved.get(e.call, -1)) for e in entries
            ],
            numbers=[self._bytes(step.numbers[at]) for at in moved],
            draws={moved[at]: state for at, state in step.draws.items() if at in moved},
            settings={new: step.settings.get(old, {}) for old, new in numbers.items()},
        )
        return KeptCall(layers, list(map(self.module, numbers)), alone, since)

    def _bytes(self, numbers: Any) -> bytes:
        return numbers if type(numbers) is bytes else NUMBERS.pack(*self._read(numbers))

    def _read(self, kept: Any) -> Any:
        with reading_values(kept, self._thread) as values:
            return values.array.tolist()


def _number(text: str | None) -> float | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return None
