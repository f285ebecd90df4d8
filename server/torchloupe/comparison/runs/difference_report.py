"""A comparison of two runs as rows, in their JSON form. A row that starts closed has `folded`."""

import math
from typing import Any

from ... import wording
from ...recording.runs.step_record import NO_LAYER, Layer
from ...terminal import JsonRow, printable
from . import difference_reasons
from .first_difference import EntryDifference, RunComparison

_PHASES = {"output": "forward", "loss": "forward", "gradient": "backward", "update": "weights"}


def agree(comparison: RunComparison) -> bool:
    return bool(comparison.compared) and not (comparison.is_over or comparison.dtypes)


def rows(comparison: RunComparison, names: tuple[str, str], *, has_steps: bool) -> list[JsonRow]:
    """`names` are those of the two runs or models."""
    first, cause = comparison.first, comparison.cause
    made = [verdict(comparison, has_steps)]
    if first is not None and first is not cause:
        made.append(difference(comparison, first, "rounding", has_steps))
    if cause is not None:
        made.append(difference(comparison, cause, "cause", has_steps))
    for label, is_weights in (("Other weights that differ", True), ("Affected", False)):
        own = [e for e in comparison.later if (e.pair.entries[0].kind == "weights") is is_weights]
        role = "cause" if is_weights else "affected"
        listed = [difference(comparison, each, role, has_steps, why=False) for each in own]
        more = "+" * (comparison.later_count > len(comparison.later))
        made += [row("section", label, f"{len(own):,}{more}", listed, folded=True)] if own else []
    unmatched = list(comparison.pairing.unmatched())
    for run, name in enumerate(names):
        alone = [_layer_row(layer) for side, layer in unmatched if side == run]
        made += [row("section", f"Only in {name}", f"{len(alone):,}", alone)] if alone else []
    if count := len(comparison.pairing.by_shape):
        pairs = [(n, comparison.pairing.partners[n]) for n in sorted(comparison.pairing.by_shape)]
        firsts, seconds = comparison.layers
        listed = [row("value", firsts[a].name, f"is {seconds[b].name}") for b, a in pairs]
        made.append(row("section", "Matched by order and shape", f"{count:,}", listed, folded=True))
    return made


def verdict(comparison: RunComparison, has_steps: bool) -> JsonRow:
    both = "The runs" if has_steps else "The calls"
    over = f"over {wording.counted(comparison.steps, 'step')}" if has_steps else ""
    when, size = " in the last step" * has_steps, wording.number(comparison.largest, 2)
    largest = f"the largest error{when} is {size}"
    if not comparison.compared:
        word, label, detail = "unknown", "Nothing was compared", "no layer has a partner"
    elif (cause := comparison.cause) is not None:
        step = f" in step {cause.pair.steps[0].number}" * has_steps
        word, label, detail = (
            "differs",
            f"{both} part at {_name(_layers(comparison, cause)[0])}{step}",
            "",
        )
    elif comparison.is_over:
        word, label = "differs", f"{both} drift apart from rounding, with no jump at any layer"
        detail = f"after {wording.counted(comparison.steps, 'step')}, {largest}"
    elif comparison.dtypes:
        word, detail = "rounding", wording.spaced(over, largest)
        label = f"{both} differ only by the rounding of dtype {' against '.join(comparison.dtypes)}"
    elif comparison.first is not None:
        word, label, detail = (
            "rounding",
            f"{both} agree up to rounding",
            wording.spaced(over, largest),
        )
    else:
        word, label, detail = "identical", f"{both} are identical", over
    return row("note", label, detail, data={"verdict": word})


def difference(
    comparison: RunComparison,
    found: EntryDifference,
    role: str,
    has_steps: bool,
    *,
    why: bool = True,
    named_by: int = 0,
) -> JsonRow:
    """`role` is `cause`, `rounding` or `affected`. `named_by` is 1 for the second run's names."""
    entry, step = found.pair.entries[0], found.pair.steps[0].number
    phase = "forward" if found.is_between_layers else _PHASES.get(entry.kind, entry.kind)
    error = found.error if found.error is not None and math.isfinite(found.error) else None
    size = "in shape" if found.error is None else "in NaN or Inf"
    size = size if error is None else f"(relative error {wording.number(error, 2)})"
    rounding = ", which rounding explains" * (role == "rounding")
    what = f"{_what(comparison, found)} differs {size}{rounding}"
    if found.only_in is not None:
        kind, run = found.only_in
        phase, does = _PHASES[kind], "has a gradient for" if kind == "gradient" else "updates"
        what = f"only the {wording.ordinal(run)} {does} its {entry.key}"
    detail = wording.spaced(f"step {step}" * has_steps, what)
    reasons = difference_reasons.of(comparison, found) if why and role == "cause" else []
    if why and role == "cause" and phase == "forward" and entry.kind != "loss":
        same = "the same" if found.was_exact else "nearly the same"
        if not any(each.startswith("it was given") for each in reasons):
            reasons.append(f"it had {same} input and weights")
    layers = _layers(comparison, found)[:: -1 if named_by else 1]
    name = _name(layers[0])
    data = {"name": name, "phase": phase, "step": step, "error": error, "role": role}
    data |= {"key": entry.key, "other": layers[1] and layers[1].name, "reasons": reasons}
    below = [row("value", "why", each) for each in reasons]
    if layers[1] is not None and layers[1].name != name and why:
        below.append({**row("value", "against", layers[1].name), "source": _source(layers[1])})
    return {**row("difference", name, detail, below, data=data), "source": _source(layers[0])}


def row(
    kind: str,
    label: str,
    detail: str,
    children: list[JsonRow] | None = None,
    data: dict[str, Any] | None = None,
    *,
    folded: bool = False,
) -> JsonRow:
    fields = {"kind": kind, "label": printable(label), "detail": printable(detail), "source": None}
    data = {**(data or {}), **({"folded": True} if folded else {})}
    return {**fields, "data": data, "children": children or []}


def _layers(comparison: RunComparison, found: EntryDifference) -> list[Layer | None]:
    entries = list(found.pair.entries)
    if found.is_between_layers:
        entries = [s.entries[at] for s, at in zip(found.pair.steps, found.calls, strict=True)]
    runs = zip(comparison.layers, entries, strict=True)
    return [None if each.layer == NO_LAYER else run[each.layer] for run, each in runs]


def _name(layer: Layer | None) -> str:
    return "the loss" if layer is None else layer.name


def _what(comparison: RunComparison, found: EntryDifference) -> str:
    entry = found.pair.entries[0]
    if found.is_between_layers:
        return f"what it passes to {comparison.layers[0][entry.layer].name}"
    if entry.kind == "input":
        is_only = entry.key == "0"
        return (
            entry.key if entry.layer == NO_LAYER else "its input" + f" {entry.key}" * (not is_only)
        )
    return {
        "output": f"its output{entry.key}",
        "loss": "its value",
        "weights": f"its {entry.key}",
        "gradient": f"the gradient of its {entry.key}",
        "update": f"after the optimizer's step, its {entry.key}",
    }[entry.kind]


def _layer_row(layer: Layer) -> JsonRow:
    made = row("value", layer.name, layer.type_name, data={"name": layer.name})
    return {**made, "source": _source(layer)}


def _source(layer: Layer | None) -> dict[str, Any] | None:
    return {"file": layer.file, "line": layer.line} if layer and layer.file else None
