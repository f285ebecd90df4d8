"""Why two runs differ at an entry, as far as their records show. The first is named first."""

import math
from collections.abc import Iterator

from ... import wording
from ...recording.runs.step_record import NO_LAYER, Entry, Layer
from .first_difference import EntryDifference, Pair, RunComparison, other_settings


def of(comparison: RunComparison, found: EntryDifference) -> list[str]:
    if found.only_in is not None:
        is_gradient = found.only_in[0] == "gradient"
        why = "is frozen or cut off from the loss" if is_gradient else "is not in the optimizer"
        return [f"in the {wording.ordinal(1 - found.only_in[1])}, it {why}"]
    own, other = found.pair.entries
    reasons = []
    if found.error is None:
        reasons.append(
            f"its shape is {wording.shape(own.shape)} against {wording.shape(other.shape)}"
        )
    if own.dtype != other.dtype:
        reasons.append(f"its dtype is {own.dtype} against {other.dtype}")
    finite = [math.isfinite(each[0]) for each in found.pair.numbers]
    if finite[0] != finite[1]:
        reasons.append(
            f"only the {wording.ordinal(finite.index(False))} has NaN, Inf or an overflow"
        )
    if own.kind == "weights":
        return [_of_weights(found), *reasons]
    if own.kind == "update":
        return [*(_settings(found, NO_LAYER, NO_LAYER) or [_UNKNOWN_UPDATE]), *reasons]
    if own.kind == "gradient":
        return [
            "the forward passes agree, so backward differs here or in what follows it",
            *reasons,
        ]
    if own.kind == "loss":
        return ["the models' outputs agree, so the loss is computed another way", *reasons]
    if own.kind == "input" and not found.is_between_layers:
        return [_of_data(found), *reasons]
    return [*_of_layer(comparison, found), *reasons]


_UNKNOWN_UPDATE = (
    "the gradients and the optimizer's options agree, so its state differs, or the gradients were "
    "clipped or scaled before the step"
)


def _of_weights(found: EntryDifference) -> str:
    if _has_same_norm(found.pair):
        return "other weights: the same values in another order, as after a transpose"
    return f"other weights{_seeds(found)}"


def _of_data(found: EntryDifference) -> str:
    if _has_same_norm(found.pair):
        return "other order: the data has the same values, arranged another way"
    if found.pair.entries[1].call == 0:
        return f"other data, or the data in another order{_seeds(found)}"
    return "other data, or other code between the calls of the models"


def _seeds(found: EntryDifference) -> str:
    first, second = (each.seed for each in found.pair.steps)
    return "" if first == second else f"; the seed is {first} against {second}"


def _has_same_norm(pair: Pair) -> bool:
    own, other = (each[0] for each in pair.numbers)
    return math.prod(pair.entries[0].shape) > 1 and math.isclose(own, other, rel_tol=1e-6)


def _of_layer(comparison: RunComparison, found: EntryDifference) -> Iterator[str]:
    steps = found.pair.steps
    calls = [step.entries[at] for step, at in zip(steps, found.calls, strict=True)]
    layers = [run[each.layer] for run, each in zip(comparison.layers, calls, strict=True)]
    if calls[0].key != calls[1].key:
        yield f"it ran in {calls[0].key} mode against {calls[1].key} mode"
    if layers[0].type_name != layers[1].type_name:
        yield f"its class is {layers[0].type_name} against {layers[1].type_name}"
    yield from _settings(found, calls[0].layer, calls[1].layer)
    # Its own code ran between the entry before and the one that ends its call or begins the next.
    entries, places = found.pair.entries, found.pair.places
    ends = [each.call for each in entries] if found.is_between_layers else places
    draws = [step.draws.get(at) for step, at in zip(steps, ends, strict=True)]
    if None not in draws and draws[0] != draws[1]:
        yield f"it drew random numbers from another RNG state{_seeds(found)}"
    elif draws.count(None) == 1 and calls[0].key == calls[1].key:
        yield f"it drew random numbers only in the {wording.ordinal(draws[0] is None)}"
    for hint in found.hints:
        if (given := hint.entries[1]).call == found.calls[1] and given.kind == "input":
            yield f"it was given another {argument(given)}"
        elif given.call == found.calls[1] and given.kind == "weights":
            yield f"its {given.key} has the same values in another order, which its class may need"
    for run, layer in _just_before(comparison, found):
        yield f"only the {wording.ordinal(run)} calls {layer.name} ({layer.type_name}) before this"


def _settings(found: EntryDifference, first: int, second: int) -> list[str]:
    differing = other_settings(found.pair.steps, first, second)
    return [f"{key} is {own} against {other}" for key, own, other in differing[:4]]


def _just_before(comparison: RunComparison, found: EntryDifference) -> Iterator[tuple[int, Layer]]:
    unmatched = set(comparison.pairing.unmatched())
    for run, step in enumerate(found.pair.steps):
        earlier = step.entries[found.calls[run] : found.pair.places[run]]
        last = next((each for each in reversed(earlier) if each.kind == "output"), None)
        if last is not None and (run, layer := comparison.layers[run][last.layer]) in unmatched:
            yield run, layer


def argument(entry: Entry) -> str:
    """`attention_mask`, or `argument 1`."""
    return f"argument {entry.key}" if entry.key[:1].isdigit() else entry.key
