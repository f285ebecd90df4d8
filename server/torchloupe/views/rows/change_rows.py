"""What changed since the last stop: tensors, parameters that a step left alone, and hooks."""

from functools import partial
from typing import Any

import torch

from ... import wording
from ...comparison import distances
from ...comparison.changes import ChangeTracker, Difference, HookState, TensorState, TrackedState
from ...comparison.stops import Earlier, Readings
from ...inspection.names.variable_paths import Role
from ...inspection.nn import modules, optimizers
from ...inspection.python.objects import is_a
from ...inspection.reading import Unreadable
from ...inspection.tensors import metadata, statistics
from ...recording.record import MAX_STEPS
from ..scene import Scene
from . import gradient_norms
from .row import TENSOR_ACTIONS, Row, counted_section, note, paged
from .values import object_rows

_CHANGED = {
    Role.OTHER: "Changed tensors",
    Role.PARAMETER: "Changed parameters",
    Role.BUFFER: "Changed buffers",
    Role.GRADIENT: "Changed gradients",
    Role.STATE: "Changed optimizer state",
}

_readings = Readings[TrackedState]()


def rows(scene: Scene) -> list[Row]:
    state = scene.memo("changes", lambda: _new_state(scene))
    earlier = _readings.add(state, str(scene.snapshot.scope.source))
    tracker: ChangeTracker = scene.memo("tracker", lambda: ChangeTracker(scene.snapshot, state))
    tracker.take_fingerprints()
    if earlier is None:
        count = wording.counted(len(tracker.roles), "tensor")
        found = [note("Tracking starts here", f"{count} will be compared at the next stop")]
    else:
        found = _comparison(scene, tracker, earlier)
    if tracker.paths.left_out:
        found.append(note("Not all tracked", tracker.paths.left_out))
    layers = gradient_norms.layers(path.value for path in tracker.paths.modules)
    return found + counted_section("Gradient norms", layers, partial(gradient_norms.row, scene))


def _new_state(scene: Scene) -> TrackedState:
    # Once the step has given `out`, it has been recorded, and only its post-hooks are left.
    in_step = any("out" not in scope.locals for scope in scene.snapshot.optimizer_steps)
    return TrackedState(max((step.time for _, step in scene.history.steps), default=-1), in_step)


def _comparison(scene: Scene, tracker: ChangeTracker, earlier: Earlier[TrackedState]) -> list[Row]:
    before = earlier.value
    steps = [each for each in scene.history.steps if each[1].time > before.last_step]
    stepped = _Steps(scene, steps[before.in_step :])
    differences = tracker.differences(before)
    same = [each for each in differences if each.changed is False]
    stuck = [each for each in same if stepped.should_have_moved(each.path.value)]
    unsure = [each for each in differences if each.changed is None and each.doubt]
    new = [each for each in differences if each.changed is None and not each.doubt]
    row = partial(_row, scene)

    def stuck_row(difference: Difference) -> Row:
        made = row(difference)
        made.data["reason"] = stepped.why_not_moved(difference.path.value)
        made.detail, made.tone = wording.spaced(made.detail, made.data["reason"]), "warning"
        return made

    found = [note(f"Since {earlier.when}", _steps_text(scene, len(steps)))]
    label = "Did not change across an optimizer step"
    found += counted_section(label, stuck, stuck_row, open=True, tone="warning")
    for role, label in _CHANGED.items():
        moved = [each for each in differences if each.changed and each.role is role]
        found += _section(scene, label, moved, open=role is Role.OTHER)
    if before.listed:
        hooks = _hook_rows(tracker, before)
        found += counted_section("Hooks", hooks, lambda made: made, open=True)
    else:
        found.append(note("Hooks", "not compared: the program moved on before they were listed"))
    found += _section(scene, "New", new)
    found += counted_section("No longer in reach", tracker.gone(before), _gone_row)
    found += counted_section("Not compared", unsure, row)
    flagged = set(stuck)
    return found + _section(scene, "Unchanged", [each for each in same if each not in flagged])


def _section(scene: Scene, label: str, found: list[Difference], *, open: bool = False) -> list[Row]:
    """An optimizer's state takes one row."""
    groups: dict[object, list[Difference]] = {}
    for each in found:
        holder = each.path.holder if each.role is Role.STATE else None
        groups.setdefault(each if holder is None else holder.key, []).append(each)

    def row(group: list[Difference]) -> Row:
        return _row(scene, group[0]) if len(group) == 1 else _state_row(scene, group)

    return counted_section(label, list(groups.values()), row, detail=f"{len(found):,}", open=open)


def _state_row(scene: Scene, group: list[Difference]) -> Row:
    holder = group[0].path.holder
    assert holder is not None
    name, size = holder.name.then(".state"), sum(metadata.byte_size(e.path.value) for e in group)
    detail = wording.spaced(wording.counted(len(group), "tensor"), wording.byte_size(size))
    exact = all(each.changed is not None and not each.doubt for each in group)
    data = {"changed": group[0].changed, "exact": exact}
    rows = partial(paged, group, partial(_row, scene))
    return Row("change", str(name), detail, data=data, children=rows, name=name)


def _steps_text(scene: Scene, count: int) -> str:
    if scene.history.level == "off":
        return "optimizer steps are not counted while recording is off"
    text = wording.counted(count, "optimizer step") if count else "no optimizer step"
    return f"at least {text}" if count == MAX_STEPS else text


def _row(scene: Scene, difference: Difference) -> Row:
    tensor, name = difference.path.value, difference.path.name
    if difference.role is not Role.OTHER and difference.path.role is not Role.OTHER:
        name = scene.names.best(tensor) or name
    text, doubt = difference.now.info.heading, difference.doubt
    if difference.before is not None and difference.before.info.heading != text:
        text = f"{difference.before.info.heading} → {text}"
    if doubt and difference.changed is not None:
        doubt = f"inexact: {doubt}"
    exact = difference.changed is not None and not doubt
    data: dict[str, Any] = {"changed": difference.changed, "exact": exact}
    data["distance"] = data["error"] = None
    if pair := difference.projections:
        elements = metadata.element_count(difference.now.info.shape) or 0
        text = wording.spaced(text, distances.in_words(*pair, elements))
        data["distance"], data["error"] = distances.distance(*pair)
    return Row(
        "change",
        str(name),
        wording.spaced(text, doubt),
        data=data,
        children=lambda: [object_rows.row(scene, "now", tensor, name)],
        tone=None if difference.changed else "muted",
        subject=tensor,
        name=name,
        actions=TENSOR_ACTIONS,
    )


def _gone_row(kept: TensorState) -> Row:
    data = {"changed": None, "exact": False}
    return Row("change", str(kept.name), kept.info.heading, data=data, name=kept.name, tone="muted")


def _hook_rows(tracker: ChangeTracker, before: TrackedState) -> list[Row]:
    def row(kept: HookState, what: str) -> Row:
        label = f"{kept.type.replace('_', ' ')} · {kept.function}"
        name = kept.owner and kept.owner.expression
        data = {"name": name, "changed": True, "exact": True, "hook": kept.function}
        owner = f"on {kept.owner}" if kept.owner else "global"
        return Row("change", label, wording.spaced(what, owner), data=data)

    found = []
    for key, hook in tracker.hooks.items():
        if key not in before.hooks:
            # An older hook has only come into reach, with its owner.
            is_old = hook.key is not None and hook.key < before.next_handle
            found.append(row(tracker.state.hooks[key], "now in reach" if is_old else "added"))
            found[-1].source = hook.function.source
    paths = tracker.paths
    owners = {each.name.expression for each in paths.modules + paths.optimizers + paths.tensors}
    for key, kept in before.hooks.items():
        if key not in tracker.hooks:
            in_reach = kept.owner is None or kept.owner.expression in owners
            found.append(row(kept, "removed" if in_reach else "no longer in reach"))
    return found


class _Steps:
    """The optimizer steps between two stops."""

    def __init__(self, scene: Scene, steps: list[tuple[torch.optim.Optimizer, Any]]) -> None:
        self._scene = scene
        self._stepped: dict[int, tuple[dict[str, Any], list[Any]]] = {}  # By a parameter's id.
        for optimizer in {id(each): each for each, _ in steps}.values():
            own = [step for each, step in steps if each is optimizer]
            for group in optimizers.groups(optimizer):
                self._stepped |= {id(s.parameter): (group.options, own) for s in group.slots}
        self._elsewhere = {
            id(slot.parameter)
            for optimizer in [*scene.snapshot.optimizers, *(o for o, _ in scene.history.steps)]
            for slot in (optimizers.slots(optimizer) if steps else ())
        }
        self._trained: set[int] = set()  # The parameters of models of which a part was stepped.
        for module in scene.snapshot.modules if steps else ():
            if scene.names.owner(module) is None:
                held = set(map(id, modules.all_parameters(module)))
                self._trained |= set() if held.isdisjoint(self._stepped) else held

    def should_have_moved(self, tensor: torch.Tensor) -> bool:
        """Another optimizer's parameter, or one of a model that is not being trained, need not."""
        if not self._stepped or not metadata.requires_grad(tensor):
            return False
        if id(tensor) in self._elsewhere:
            return id(tensor) in self._stepped
        has_gradient = is_a(tensor, torch.nn.Parameter) and metadata.gradient(tensor) is not None
        return has_gradient or id(tensor) in self._trained

    def why_not_moved(self, tensor: torch.Tensor) -> str | None:
        if id(tensor) not in self._stepped:
            return "it is in no optimizer that the stack reaches"
        options, steps = self._stepped[id(tensor)]
        if all(id(tensor) in step.idle for step in steps):
            return "it had no gradient at the step"
        if type(options.get("lr")) in (int, float) and options["lr"] == 0:
            return "its learning rate is now 0"
        if (gradient := metadata.gradient(tensor)) is None:
            return None
        try:
            norm = statistics.norm(gradient, self._scene.snapshot.thread).value
        except Unreadable:
            return None
        return f"its gradient's norm is now {wording.number(norm)}"
