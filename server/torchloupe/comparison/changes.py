"""Fingerprints of what a stop holds, and how they differ from an earlier stop's."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter

import torch

from ..inspection.names import variable_paths
from ..inspection.names.qualified import Name
from ..inspection.names.variable_paths import Role, VariablePath, VariablePaths
from ..inspection.nn import hooks
from ..inspection.nn.hooks import Hook
from ..inspection.reading import Unreadable, checked
from ..inspection.snapshot import Snapshot
from ..inspection.tensors import metadata
from ..inspection.tensors.metadata import TensorInfo
from .distances import Projection
from .fingerprints import Fingerprint, Fingerprinter

MAX_SEARCHED = 20_000  # Members under each variable; what modules register does not count.

UNFINISHED = "the program moved on before its fingerprint was taken"
_form = attrgetter("shape", "dtype", "device")


@dataclass(eq=False, slots=True)
class TensorState:
    """All that is kept of one tensor. Its paths share it."""

    name: Name
    info: TensorInfo
    fingerprint: Fingerprint | None = None
    why_not: str = UNFINISHED


@dataclass(frozen=True)
class HookState:
    type: str
    function: str
    owner: Name | None


@dataclass(eq=False)
class TrackedState:
    """Filled in place, so that a read that is cancelled leaves what it had finished."""

    last_step: int  # The recorder's time.
    in_step: bool  # Then the step that ends next may have made its updates already.
    listed: bool = False  # Whether `tensors` and `hooks` have all their keys.
    tensors: dict[Hashable, TensorState] = field(default_factory=dict)
    hooks: dict[Hashable, HookState] = field(default_factory=dict)
    next_handle: int = 0  # A hook whose handle has this number or more was added later.


@dataclass(frozen=True, eq=False)
class Difference:
    path: VariablePath
    role: Role
    now: TensorState
    before: TensorState | None
    changed: bool | None  # None if it was not compared, or is new.
    doubt: str | None = None  # Why it was not compared, or not exactly.

    @property
    def projections(self) -> tuple[Projection, Projection] | None:
        """Before and now, if they tell how far it moved."""
        if not self.changed or self.before is None or self.before.info.shape != self.now.info.shape:
            return None
        before, now = (e.fingerprint and e.fingerprint.projection for e in (self.before, self.now))
        return (before, now) if before and now else None


class ChangeTracker:
    """One stop's tensors and hooks. Unlike its `state`, it must not outlive the stop."""

    def __init__(self, snapshot: Snapshot, state: TrackedState) -> None:
        self.paths = variable_paths.find(snapshot, MAX_SEARCHED)
        self.roles: dict[int, Role] = {}  # By the tensor's id.
        self.hooks: dict[Hashable, Hook] = {}
        self.state = state
        self._thread = snapshot.thread
        self._own: dict[int, tuple[torch.Tensor, TensorState]] = {}
        for path in checked(self.paths.tensors):
            tensor, key = path.value, id(path.value)
            if key not in self._own:
                self._own[key] = tensor, TensorState(path.name, metadata.describe(tensor))
            state.tensors[path.key] = self._own[key][1]
            self.roles[key] = min(path.role, self.roles.get(key, Role.OTHER))
        for slot, hook, owner in _hooks(self.paths):
            self.hooks[slot] = hook
            state.hooks.setdefault(slot, HookState(hook.type, hook.function.name, owner))
        state.next_handle = torch.utils.hooks.RemovableHandle.next_id
        state.listed = True

    def take_fingerprints(self) -> None:
        """Parameters first and small before large, since the user may step at any moment."""

        def urgency(entry: tuple[torch.Tensor, TensorState]) -> tuple[bool, int]:
            tensor, kept = entry
            size = metadata.element_count(kept.info.shape) or 0
            return self.roles[id(tensor)] is not Role.PARAMETER and size > 1 << 16, size

        fingerprinter = Fingerprinter(self._thread)
        for tensor, kept in sorted(self._own.values(), key=urgency):
            try:
                kept.fingerprint = kept.fingerprint or fingerprinter.of(tensor)
            except Unreadable as reason:
                kept.why_not = str(reason)

    def differences(self, earlier: TrackedState) -> list[Difference]:
        """One for each tensor, or more where its names held different things before."""
        found: dict[int, dict[bool | None, Difference]] = {}
        new: dict[int, Difference] = {}
        for path in sorted(self.paths.tensors, key=lambda each: each.name.frame is not None):
            key, now = id(path.value), self.state.tensors[path.key]
            before = earlier.tensors.get(path.key)
            if before is None and earlier.listed:
                new.setdefault(key, Difference(path, self.roles[key], now, None, None))
                continue
            changed, doubt = _compare(now, before)
            made = Difference(path, self.roles[key], now, before, changed, doubt)
            found.setdefault(key, {}).setdefault(changed, made)
        compared = [each for verdicts in found.values() for each in verdicts.values()]
        return compared + [each for key, each in new.items() if key not in found]

    def gone(self, earlier: TrackedState) -> list[TensorState]:
        """The tensors of which no path is left."""
        left = {id(kept) for key, kept in earlier.tensors.items() if key in self.state.tensors}
        return list({id(m): m for m in earlier.tensors.values() if id(m) not in left}.values())


def _compare(now: TensorState, before: TensorState | None) -> tuple[bool | None, str | None]:
    if before is None:
        return None, f"at that stop {UNFINISHED}"
    if _form(now.info) != _form(before.info):
        return True, None
    if now.fingerprint is None:
        return None, now.why_not
    if before.fingerprint is None:
        return None, f"at that stop {before.why_not}"
    if now.fingerprint.digest != before.fingerprint.digest:
        return True, None
    return False, now.fingerprint.inexact or before.fingerprint.inexact


def _hooks(found: VariablePaths) -> Iterator[tuple[Hashable, Hook, Name | None]]:
    owned: list[tuple[Name | None, list[Hook]]] = [(None, hooks.global_hooks())]
    seen = set()
    for held, read in (
        (found.modules, hooks.on_module_itself),
        (found.optimizers, hooks.of_optimizer),
        (found.tensors, hooks.of_tensor),
    ):
        for path in checked(held):
            if id(path.value) not in seen:
                seen.add(id(path.value))
                owned.append((path.name, read(path.value)))
    for name, listed in owned:
        for hook in listed:
            # A deep copy repeats handle numbers, and some kinds have none.
            number = (hook.flags, hook.function.name) if hook.key is None else hook.key
            yield (hook.type, number, id(hook.owner)), hook, None if hook.owner is None else name
