"""What stays in memory of the recorded steps: two figures an entry, and each model's last call."""

from array import array
from collections import deque
from dataclasses import dataclass
from typing import Any

import torch

from .step_record import NO_LAYER, NUMBERS, Entry, StepRecord

MAX_STEPS = 200
MAX_ENTRIES = 2_000_000  # In all, where steps share their entries; else a twentieth.
MAX_MODELS = 16
_LAST = NUMBERS.size // 4 - 1
_NONE = bytes(8)


@dataclass(frozen=True, eq=False)
class StepFigures:
    number: int
    entries: list[Entry]
    on_host: "array[float]"  # Each entry's first and last number.
    on_devices: list[tuple[list[int], torch.Tensor]]  # For the entries at these places instead.
    rate: str | None


class RecentSteps:
    def __init__(self) -> None:
        self.steps: deque[StepFigures] = deque(maxlen=MAX_STEPS)
        # By an outermost layer, oldest first: its step, the places of its call, and which it was.
        self.calls: dict[int, tuple[StepRecord, range, int]] = {}

    def keep_call(self, step: StepRecord, start: int, number: int) -> None:
        layer = step.entries[start].layer
        self.calls.pop(layer, None)
        self.calls[layer] = step, range(start, len(step.entries)), number
        for oldest in list(self.calls)[:-MAX_MODELS]:
            del self.calls[oldest]

    def keep_step(self, step: StepRecord) -> None:
        is_shared = bool(self.steps) and self.steps[-1].entries == step.entries
        if is_shared:
            step.entries = self.steps[-1].entries
        self.steps.append(figures_of(step))
        while len(self.steps) > max(
            8, MAX_ENTRIES // (1 if is_shared else 20) // len(step.entries)
        ):
            self.steps.popleft()


def figures_of(step: StepRecord, *, stacks: bool = True) -> StepFigures:
    ends = (n[:4] + n[-4:] if type(n) is bytes and n else _NONE for n in step.numbers)
    if stacks:
        stacked = [(places, rows[:, ::_LAST].clone()) for places, rows in _stacked(step.numbers)]
    else:
        held = enumerate(step.numbers)
        stacked = [([at], each[None, ::_LAST]) for at, each in held if type(each) is not bytes]
    rate = step.settings.get(NO_LAYER, {}).get("lr")
    return StepFigures(step.number, step.entries, array("f", b"".join(ends)), stacked, rate)


def as_bytes(numbers: list[Any]) -> list[bytes]:
    """It waits for each device once."""
    found = list(numbers)
    for places, rows in _stacked(numbers):
        for place, row in zip(places, rows.tolist(), strict=True):
            found[place] = NUMBERS.pack(*row)
    return found


def _stacked(numbers: list[Any]) -> list[tuple[list[int], torch.Tensor]]:
    places: dict[torch.device, list[int]] = {}
    for place, each in enumerate(numbers):
        if type(each) is not bytes:
            places.setdefault(each.device, []).append(place)
    return [(each, torch.stack([numbers[at] for at in each])) for each in places.values()]
