"""Two modules' latest calls, layer by layer; or two tensors or state dicts, element by element."""

from typing import Any

import torch
from torch import nn

from ... import wording
from ...comparison import elementwise
from ...comparison.runs import difference_report
from ...comparison.runs.first_difference import RunComparison
from ...history.layer_history import KeptCall
from ...inspection.python import members
from ...inspection.python.objects import brief, is_a, literal, type_name
from ...inspection.python.sources import Source
from ...inspection.reading import Unreadable, checked
from ...inspection.tensors import metadata
from ...recording.runs.step_record import Layer
from ...terminal import JsonRow
from ..scene import Scene
from . import layer_rows
from .row import Row, counted_section, note, paged

_TONES = {"cause": "warning", "affected": "muted"}


def rows(scene: Scene, pair: Any) -> list[Row]:
    if type(pair) is not tuple or len(pair) != 2:
        raise Unreadable("give two things with a comma between them, as in `reference, port`")
    names = [
        scene.names.short(e) if scene.names.best(e) else f"the {wording.ordinal(n)}"
        for n, e in enumerate(pair)
    ]
    if all(is_a(each, nn.Module) for each in pair):
        return _of_modules(scene, pair, (names[0], names[1]))
    if all(is_a(each, torch.Tensor) for each in pair):
        made = _of_tensors(scene, names[0], pair)
        return [made or note("The tensors are identical", metadata.describe(pair[0]).heading)]
    first, second = map(members.mapping_of, pair)
    if first is None or second is None:
        kinds = " and ".join(wording.with_article(type_name(each)) for each in pair)
        raise Unreadable(f"these are {kinds}; give two modules, two tensors or two state dicts")
    return _of_states(scene, _flat(first), _flat(second), names)


def from_json(given: JsonRow) -> Row:
    source, below = given["source"] and Source(**given["source"]), given["children"]
    made = Row(given["kind"], given["label"], given["detail"], source, given["data"])
    made.tone = _TONES.get(given["data"].get("role"))
    if below:
        made.children, made.open = lambda: paged(below, from_json), not given["data"].get("folded")
    return made


def _of_modules(scene: Scene, pair: tuple[Any, ...], names: tuple[str, str]) -> list[Row]:
    kept, notes = [], []
    for module, name in zip(pair, names, strict=True):
        if (call := scene.history.layers.latest_call(module)) is None:
            return [layer_rows.why_no_values(module, "--diff")]
        kept.append(call)
        if call.calls_since:
            later = wording.counted(call.calls_since, "later call")
            notes.append(note(f"This is not the latest call of {name}", f"{later} went unsampled"))
    comparison = RunComparison(*(_named(scene, each) for each in kept))
    comparison.add_step(kept[0].step, kept[1].step)
    return [*map(from_json, difference_report.rows(comparison, names, has_steps=False)), *notes]


def _named(scene: Scene, call: KeptCall) -> list[Layer]:
    names = (module is not None and scene.names.best(module) for module in call.modules)
    pairs = zip(call.layers, names, strict=True)
    return [layer._replace(name=name.expression) if name else layer for layer, name in pairs]


def _flat(state: dict[Any, Any], prefix: str = "", depth: int = 0) -> dict[str, Any]:
    """An optimizer's state dict, or a whole checkpoint, holds others."""
    found: dict[str, Any] = {}
    for key, value in list(dict.items(state)):
        path = prefix + (key if type(key) is str else brief(key))
        inner = dict(enumerate(value)) if type(value) is list else members.mapping_of(value)
        found |= _flat(inner, f"{path}.", depth + 1) if inner and depth < 8 else {path: value}
    return found


def _of_states(
    scene: Scene, first: dict[str, Any], second: dict[str, Any], names: list[str]
) -> list[Row]:
    partners, notes = elementwise.matching_keys(first, second), []
    if not partners and list(map(_shape, first.values())) == list(map(_shape, second.values())):
        partners = dict(zip(first, second, strict=True))
        notes.append(note("Matched by order and shape", "they share no key"))
    compared = (
        _of_values(scene, key, (first[key], second[partners[key]])) for key in checked(partners)
    )
    differing = [each for each in compared if each is not None]
    alone = [first.keys() - partners.keys(), second.keys() - partners.values()]
    entries = wording.counted(len(partners), "shared entry", "shared entries")
    if differing:
        made = [note(f"{len(differing):,} of {entries} differ"), *paged(differing, lambda row: row)]
    elif partners:
        made = [note("Identical", f"in {entries}")]
    else:
        made = [note("Nothing was compared", "they share no key")]
    for name, state, keys in zip(names, (first, second), alone, strict=True):
        own = [key for key in state if key in keys]
        made += counted_section(f"Only in {name}", own, lambda key: Row("value", key), open=True)
    return made + notes


def _shape(value: Any) -> object:
    return metadata.shape(value) if is_a(value, torch.Tensor) else None


def _of_values(scene: Scene, key: str, pair: tuple[Any, ...]) -> Row | None:
    if all(is_a(each, torch.Tensor) for each in pair):
        try:
            return _of_tensors(scene, key, pair)
        except Unreadable as reason:
            return note(key, f"not compared: {reason}")
    texts = [literal(each) or brief(each) for each in pair]
    return None if texts[0] == texts[1] else _difference(key, " against ".join(texts), None)


def _of_tensors(scene: Scene, name: str, pair: tuple[Any, ...]) -> Row | None:
    own, other = map(metadata.describe, pair)
    forms = [wording.signature(each.dtype, each.shape) for each in (own, other)]
    form = " against ".join(dict.fromkeys(forms))
    if own.shape != other.shape:
        return _difference(name, form, None)
    found = elementwise.compare(pair[0], pair[1], scene.snapshot.thread)
    if not found.count:
        return None if own.dtype == other.dtype else _difference(name, f"{form}  equal values", 0.0)
    share = f"{found.count:,} of {metadata.element_count(own.shape):,} elements differ"
    largest = f"most at {list(found.index)}: {' against '.join(map(wording.exact, found.values))}"
    made = _difference(
        name,
        wording.spaced(form, f"relative error {wording.number(found.error, 2)}", share, largest),
        found.error,
    )
    made.data |= {"count": found.count, "index": list(found.index)}
    return made


def _difference(name: str, detail: str, error: float | None) -> Row:
    data = {"name": name, "phase": "weights", "step": 0, "error": error}
    return Row("difference", name, detail, data=data, tone="warning")
