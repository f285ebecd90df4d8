"""The first difference between two runs, and the first that rounding does not explain.

Rounding errors grow as they are passed on. So a layer is the cause if its error is above what its
dtype explains, and far above every error before it.
"""

import math
from dataclasses import dataclass, field
from operator import is_

from ...recording.runs.step_record import NO_LAYER, NUMBERS, Entry, Layer, StepRecord
from ..distances import FLOOR, distance
from .pairing import Pairing

# The relative error that rounding explains: a few dozen roundings of float32, or four of 16 bits.
NOISE = {"bfloat16": 3e-2, "float16": 4e-3}
FLOAT32_NOISE = 1e-5
JUMP = 10  # Times the largest error so far.
# Once the weights differ by rounding, training amplifies that from step to step.
DRIFTED_NOISE, DRIFTED_JUMP, DRIFTED_APART = 2e-2, 30, 0.1
# One ReLU on the other side of 0 changes a gradient far more than it does an output.
GRADIENT_NOISE, INEXACT_GRADIENT_NOISE = 1e-4, 0.2
SMALLEST_GRADIENT = 1e-2  # Of the largest. A smaller one may be nothing but rounding.
UPDATE_NOISE = 1e-3  # Of the update's own norm.
MAX_LISTED = 1_000
_SAME_RESULTS = ("inplace", "foreach", "fused", "capturable", "name_or_path")


@dataclass(frozen=True, eq=False)
class Pair:
    """An entry in each run."""

    steps: tuple[StepRecord, StepRecord]
    places: tuple[int, int]

    @property
    def entries(self) -> tuple[Entry, Entry]:
        return self.steps[0].entries[self.places[0]], self.steps[1].entries[self.places[1]]

    @property
    def numbers(self) -> list[tuple[float, ...]]:
        return [
            NUMBERS.unpack(s.numbers[at]) for s, at in zip(self.steps, self.places, strict=True)
        ]


@dataclass(frozen=True, eq=False)
class EntryDifference:
    pair: Pair
    error: float | None  # None if the shapes differ.
    # The calls, one in each run, whose code made it. For an inner layer's input, its caller's.
    calls: tuple[int, int]
    was_exact: bool  # Whether everything before it was the same.
    # Differences in what those calls were given, which mattered only if this followed.
    hints: list[Pair] = field(default_factory=list)
    # `gradient` or `update`, and the run that alone has one. Then `pair` is of the parameter.
    only_in: tuple[str, int] | None = None

    @property
    def is_between_layers(self) -> bool:
        entry = self.pair.entries[1]
        return entry.kind == "input" and entry.call != self.calls[1]


class RunComparison:
    def __init__(self, first: list[Layer], second: list[Layer]) -> None:
        self.layers, self.pairing = (first, second), Pairing(first, second)
        self.first: EntryDifference | None = None
        self.cause: EntryDifference | None = None
        self.later: list[EntryDifference] = []  # In the cause's step.
        self.compared = self.later_count = self.steps = 0
        self.largest = 0.0  # Of the forward passes in the last step that was compared.
        self.dtypes: tuple[str, str] | None = None  # The first pair that differ.
        self._noise, self._earlier = FLOAT32_NOISE, 0.0
        self._has_drifted = self._weights_will_drift = False
        self._weights_seen: set[tuple[int, str]] = set()
        self._searched: dict[str, tuple[list[Entry], list[Entry]]] = {}
        self._plan: tuple[list[Entry], list[Entry], list[int | None]] = [], [], []

    @property
    def is_over(self) -> bool:
        """Whether later steps can tell nothing more."""
        return self.cause is not None or (self._has_drifted and self.largest > DRIFTED_APART)

    def add_step(self, first: StepRecord, second: StepRecord) -> None:
        if self._plan[:2] != (first.entries, second.entries):
            self.pairing.begin(first)
            places = [self.pairing.partner(*each) for each in enumerate(second.entries)]
            self._plan = first.entries, second.entries, places
        self.begin_step(first, second)
        if first.numbers == second.numbers and self.steps > 1:
            return
        for place, partner in enumerate(self._plan[2]):
            if partner is not None:
                self.add_entry(partner, place)
        self._find_missing("gradient", "update")

    def begin_step(self, first: StepRecord, second: StepRecord) -> None:
        if self.steps:
            self._find_missing("gradient", "update")
        self._steps, self.steps = (first, second), self.steps + 1
        self._has_drifted = self._weights_will_drift
        self._earlier, self.largest = self.largest, 0.0
        self._hints: list[Pair] = []
        self._largest_gradient: float | None = None

    def add_entry(self, *places: int) -> None:
        first, second = self._steps
        own, other = first.entries[places[0]], second.entries[places[1]]
        if own.kind == "call":
            return
        self.compared += 1
        if own.kind == "update":
            self._find_missing("gradient")
        is_new = own.kind == "weights" and (own.layer, own.key) not in self._weights_seen
        if is_new:
            self._weights_seen.add((own.layer, own.key))
        if own.dtype != other.dtype or own.dtype in NOISE:
            self._note_dtypes(own, other)
        rows = first.numbers[places[0]], second.numbers[places[1]]
        if rows[0][:-4] == rows[1][:-4]:
            return
        if self._has_drifted and not is_new and self._only_follows_drift(own):
            return
        numbers = NUMBERS.unpack(rows[0])[:-1], NUMBERS.unpack(rows[1])[:-1]
        error = distance(*numbers).relative
        same_size = own.shape == other.shape or (
            math.prod(own.shape) == math.prod(other.shape) and error <= self._noise
        )
        if error != 0 or not same_size:
            pair = Pair(self._steps, (places[0], places[1]))
            self._judge(pair, error if same_size else None, is_new)

    def _find_missing(self, *kinds: str) -> None:
        """A parameter that trains in one run alone. Steps often share their lists of entries."""
        entries = self._steps[0].entries, self._steps[1].entries
        for kind in kinds if self.cause is None and not self._has_drifted else ():
            if not all(map(is_, entries, self._searched.get(kind, (None, None)))):
                self._searched[kind] = entries
                if missing := self.pairing.only_in_one(entries, kind):
                    pair, only_in = Pair(self._steps, missing[1]), (kind, missing[0])
                    self.cause = EntryDifference(pair, None, (-1, -1), False, only_in=only_in)
                    self.first = self.first or self.cause

    def _only_follows_drift(self, entry: Entry) -> bool:
        if entry.kind == "update":
            return not other_settings(self._steps, NO_LAYER, NO_LAYER)
        return entry.kind in ("gradient", "weights")

    def _note_dtypes(self, own: Entry, other: Entry) -> None:
        self._noise = max(self._noise, NOISE.get(own.dtype, 0), NOISE.get(other.dtype, 0))
        if own.dtype != other.dtype and "float" in own.dtype and "float" in other.dtype:
            self.dtypes = self.dtypes or (own.dtype, other.dtype)

    def _judge(self, pair: Pair, error: float | None, is_new: bool) -> None:
        own, other = entries = pair.entries
        calls = own.call, other.call
        if own.kind == "input" and min(calls) >= 0:
            callers = tuple(s.entries[at].call for s, at in zip(pair.steps, calls, strict=True))
            if min(callers) >= 0:
                # A mask may mean the same in another form, so only its effect counts.
                if pair.places[1] != other.call + 1:
                    self._hints.append(pair)
                    return
                calls = callers[0], callers[1]
        if own.kind in ("weights", "gradient", "update") and self._is_laid_out_otherwise(pair):
            self._hints.append(pair)
            return
        found = EntryDifference(pair, error, calls, self.first is None, self._hints)
        self.first = self.first or found
        if self.cause is not None:
            self.later_count += 1
            self.later += [found] * (len(self.later) < MAX_LISTED)
        elif error is None or self._is_cause(found, error, is_new):
            self.cause = found
        elif own.kind in ("input", "output", "loss") and all("float" in e.dtype for e in entries):
            self.largest = max(self.largest, error)
        elif own.kind == "update" or is_new:
            self._weights_will_drift |= own.kind == "update"
            self.largest = max(self.largest, error * is_new)

    def _is_laid_out_otherwise(self, pair: Pair) -> bool:
        """As the weights of a Conv1D of transformers are, against those of a Linear."""
        kinds = {run[e.layer].type_name for run, e in zip(self.layers, pair.entries, strict=True)}
        norms = [each[0] for each in pair.numbers]
        return len(kinds) > 1 and math.isclose(*norms, rel_tol=self._noise)

    def _is_cause(self, found: EntryDifference, error: float, is_new: bool) -> bool:
        entry, before = found.pair.entries[0], max(self.largest, self._earlier)
        if entry.kind == "weights":
            return (is_new or found.was_exact) and not error <= self._noise
        if entry.kind == "gradient":
            return self._is_gradient_wrong(found)
        if entry.kind == "update":
            return self._is_update_wrong(found)
        if entry.kind == "input" and self._is_data(found):
            return not error <= self._noise
        if "float" not in entry.dtype:  # An argmax may tip over.
            return found.was_exact
        if found.was_exact and self._is_built_otherwise(found, error):
            return True
        if self._has_drifted:
            return not error <= max(self._noise, DRIFTED_NOISE, DRIFTED_JUMP * before)
        return not error <= max(self._noise, JUMP * before)

    def _is_data(self, found: EntryDifference) -> bool:
        """Whether it is the input of the step's first call, and so came out of no layer."""
        return found.pair.entries[1].call == 0 and not found.is_between_layers

    def _is_built_otherwise(self, found: EntryDifference, error: float) -> bool:
        """Another epsilon may change less than rounding does, and is a cause all the same."""
        if min(found.calls) < 0:
            return False
        calls = [s.entries[at] for s, at in zip(found.pair.steps, found.calls, strict=True)]
        layers = [run[each.layer] for run, each in zip(self.layers, calls, strict=True)]
        is_other_class = layers[0].type_name != layers[1].type_name and not layers[0].children
        settings = other_settings(found.pair.steps, calls[0].layer, calls[1].layer)
        return bool(settings) or (is_other_class and error > 2 * FLOOR and not self.dtypes)

    def _is_gradient_wrong(self, found: EntryDifference) -> bool:
        if self._largest_gradient is None:
            step = self._steps[0]
            rows = (
                n for e, n in zip(step.entries, step.numbers, strict=True) if e.kind == "gradient"
            )
            norms = (NUMBERS.unpack(each)[0] for each in rows)
            self._largest_gradient = max(filter(math.isfinite, norms), default=0.0)
        own, other = (each[:-1] for each in found.pair.numbers)
        scale = max(own[0], SMALLEST_GRADIENT * self._largest_gradient)
        least = INEXACT_GRADIENT_NOISE if self.largest else GRADIENT_NOISE
        limit = max(least, JUMP * self._noise, DRIFTED_JUMP * self.largest)
        return not distance(own, other).absolute <= limit * scale

    def _is_update_wrong(self, found: EntryDifference) -> bool:
        """Adam turns a gradient of pure rounding into a whole update, so only exact ones tell."""
        if other_settings(found.pair.steps, NO_LAYER, NO_LAYER):
            return True
        own, other = found.pair.numbers
        limit = max(UPDATE_NOISE, self._noise) * own[-1] + FLOOR * own[0]
        is_after_rounding = self.first is not None and self.first.pair.entries[0].kind != "update"
        return not is_after_rounding and not distance(own[:-1], other[:-1]).absolute <= limit


def other_settings(
    steps: tuple[StepRecord, StepRecord], first: int, second: int
) -> list[tuple[str, str, str]]:
    """Of these two layers: each setting that both have and that differs, with both values."""
    own, other = steps[0].settings.get(first, {}), steps[1].settings.get(second, {})
    differing = [key for key in own if other.get(key, own[key]) != own[key]]
    return [(key, own[key], other[key]) for key in differing if key not in _SAME_RESULTS]
