"""Live tensor memory by device, purpose and holder, with its growth since the last stop."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import torch

from ... import wording
from ...comparison.stops import Readings
from ...inspection.autograd.graph import Graph, Node
from ...inspection.devices import backends
from ...inspection.names.variable_paths import Role, VariablePath
from ...inspection.reading import checked
from ...inspection.tensors import memory_use, metadata
from ...inspection.tensors.memory_use import TensorMemory
from ..scene import Scene
from .row import TENSOR_ACTIONS, Row, note, paged

FEW = 12  # A group with no more parts than this starts open.

_ACTIVATIONS, _OTHERS = "Saved for backward", "Other tensors"
_GROUPS = {
    Role.PARAMETER: "Parameters",
    Role.GRADIENT: "Gradients",
    Role.STATE: "Optimizer state",
    Role.BUFFER: "Buffers",
    Role.OTHER: _OTHERS,
}
_ORDER = [*list(_GROUPS.values())[:-1], _ACTIVATIONS, _OTHERS]


@dataclass(eq=False)
class _Total:
    """A device, group, holder or module. Only these are remembered, and they hold no tensor."""

    label: str
    size: int = 0
    parts: dict[Hashable, "_Total"] = field(default_factory=dict)


_readings = Readings[_Total]()


def rows(scene: Scene) -> list[Row]:
    memory = memory_use.LiveMemory(scene.snapshot)
    modules = {id(path.value): path for path in reversed(memory.paths.modules)}
    whole, uses = _Total(""), dict[_Total, list[TensorMemory]]()
    for use in checked(memory.uses):
        group = _ACTIVATIONS if use.saved_by else _GROUPS[use.role]
        levels: list[tuple[Hashable, str]] = [(use.device, use.device), (group, group), use.holder]
        if use.saved_by:
            levels.append(_module(scene, *use.saved_by[:2], modules))
        total = whole
        for key, label in levels:
            total = total.parts.get(key) or total.parts.setdefault(key, _Total(label))
            total.size += use.size
        uses.setdefault(total, []).append(use)
    earlier = _readings.add(whole, str(scene.snapshot.scope.source))
    found = _Tree(scene, uses).parts(whole, earlier.value if earlier else None, "", 0)
    since = f"since {earlier.when}" if earlier else "measured from here on"
    remarks = [note(f"Growth is {since}"), *(note("Not counted", gap) for gap in memory.gaps)]
    if memory.paths.left_out:
        remarks.append(note("Not all named", memory.paths.left_out))
    return (found or [note("No tensor memory", "no live tensor holds any")]) + remarks


def _module(
    scene: Scene, graph: Graph, node: Node, modules: dict[int, VariablePath]
) -> tuple[Hashable, str]:
    """The key and the label of the module whose call made the node."""
    attribution = scene.history.attribution(graph)
    call = attribution.calls.get(node)
    if call is None:
        why = attribution.unknown.get(node)
        return why, f"module unknown: {why}" if why else "outside any module"
    path = modules.get(id(call.log.owner()))
    if path is None:
        return (label := scene.history.mention(call)), label
    return path.key, str(path.name)


@dataclass(frozen=True, eq=False)
class _Tree:
    scene: Scene
    uses: dict[_Total, list[TensorMemory]]

    def parts(self, now: _Total, before: _Total | None, device: str, level: int) -> list[Row]:
        """What has gone altogether is listed too, so that the growths add up."""
        gone = {key: _Total(each.label) for key, each in before.parts.items()} if before else {}
        parts = sorted(
            {**gone, **now.parts}.items(),
            key=lambda each: _ORDER.index(each[1].label) if level == 1 else -each[1].size,
        )

        def row(entry: tuple[Hashable, _Total]) -> Row:
            key, total = entry
            was = before and before.parts.get(key, _Total(""))
            return self._row(total, was, device or total.label, level)

        return paged(parts, row)

    def _row(self, total: _Total, before: _Total | None, device: str, level: int) -> Row:
        growth = None if before is None else total.size - before.size
        held = sorted(self.uses.get(total, ()), key=lambda use: -use.size)
        made = Row("memory", total.label)
        if len(held) == 1 and held[0].path is not None and held[0].path.holder is None:
            made = self._use_row(held[0])
        elif held:
            made.detail = wording.counted(sum(use.storages for use in held), "storage")
            made.children = lambda: paged(held, lambda u: _sized(self._use_row(u), u.size, device))
        elif total.parts or (before and before.parts):
            made.children = lambda: self.parts(total, before, device, level + 1)
            made.open = level == 0 or len(total.parts) <= FEW
            made.detail = _allocator(device) if level == 0 else ""
        made.tone = "note" if (growth or 0) > 0 else None if total.size else "muted"
        return _sized(made, total.size, device, growth)

    def _use_row(self, use: TensorMemory) -> Row:
        if use.is_rest:
            return Row("memory", "the rest", wording.counted(use.storages, "storage"))
        name = self.scene.names.best(use.tensor) if use.path is None else use.path.name
        if use.role is Role.STATE:  # The index names a parameter's state by the parameter.
            name = self.scene.names.best(use.tensor) or name
        label, info = str(name or "an unnamed tensor"), metadata.describe(use.tensor)
        if use.saved_by is not None:
            label = f"{use.saved_by[1].operation}: {use.saved_by[2]}"
        larger = metadata.is_dense(use.tensor) and metadata.byte_size(use.tensor) < use.size
        detail = wording.spaced(
            info.heading, use.saved_by and name and f"= {name}", larger and "on a larger storage"
        )
        return Row("memory", label, detail, subject=use.tensor, name=name, actions=TENSOR_ACTIONS)


def _sized(made: Row, size: int, device: str, growth: int | None = None) -> Row:
    change = growth and f"{'+' if growth > 0 else '-'}{wording.byte_size(abs(growth))}"
    made.detail = wording.spaced(wording.byte_size(size), change, made.detail)
    made.data |= {"bytes": size, "growth": growth, "device": device}
    return made


def _allocator(device: str) -> str:
    """The difference is what only C++ holds, such as workspaces and DDP's buckets."""
    backend = backends.BACKENDS.get(device.partition(":")[0])
    if not (sizes := backend and backend.allocated(torch.device(device))):
        return ""
    used, reserved = map(wording.byte_size, sizes)
    return f"torch has allocated {used} of {reserved} reserved"
