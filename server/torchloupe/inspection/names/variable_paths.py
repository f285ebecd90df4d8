"""The paths that lead to tensors, under keys that stay the same from stop to stop.

An id cannot serve, since ids are reused, nor a weak reference, which breaks `swap_tensors`, nor the
best name, which depends on the selected frame. A key is a variable of a function or of a file, and
the path from it. A tensor has one for each variable that leads to it.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import repeat
from operator import attrgetter, is_
from typing import Any

import torch
from torch import nn

from ..nn import optimizers
from ..python import scopes
from ..python.members import Member, Via, items, members
from ..python.objects import is_a, is_atom, literal
from ..python.sources import is_library, is_machinery
from ..python.walk import MAX_DEPTH, Limits, Walk
from ..reading import check_cancelled
from ..snapshot import Snapshot
from ..tensors import metadata
from .qualified import Name

_LARGE = 2_000  # An object with this many members is searched under its first variable alone.


class Role(IntEnum):
    """A tensor with several roles counts under the first."""

    PARAMETER = 0
    GRADIENT = 1
    STATE = 2
    BUFFER = 3
    OTHER = 4


@dataclass(frozen=True, eq=False, slots=True)
class VariablePath:
    key: Hashable
    name: Name
    value: Any
    role: Role = Role.OTHER
    # The container, model or optimizer that it is one of many in.
    holder: "VariablePath | None" = None


@dataclass(eq=False)
class VariablePaths:
    """Outer frames come first."""

    tensors: list[VariablePath] = field(default_factory=list)
    modules: list[VariablePath] = field(default_factory=list)
    optimizers: list[VariablePath] = field(default_factory=list)
    cut_lists: list[VariablePath] = field(default_factory=list)  # See `find`.
    left_out: str = ""  # Why some may be missing.


def find(snapshot: Snapshot, budget: int, *, most_listed: int | None = None) -> VariablePaths:
    """Looks at `budget` members of containers and plain objects under each variable, at most.

    Of a list or tuple of nothing but tensors without grad, only `most_listed` get a path.
    """
    paths, large = VariablePaths(), set()
    for root in _variables(snapshot):
        if id(root.value) not in large and _search(root, budget, most_listed, paths) > _LARGE:
            large.add(id(root.value))
    return paths


def _variables(snapshot: Snapshot) -> Iterator[VariablePath]:
    selected, depths, done = snapshot.scope, Counter[int](), set()
    frames = [*reversed(snapshot.stack), *reversed(snapshot.others)]
    frames = [s for s in frames if s is selected or not is_machinery(s.source.file)]
    for scope in sorted(frames, key=lambda each: is_library(each.source.file)):
        code, own = scope.frame.f_code, scopes.local_names(scope.frame)
        depths[id(code)] += 1  # Recursion, or one class of module within another.
        function = code.co_filename, code.co_firstlineno, depths[id(code)]
        for name, value in scope.own_variables.items():
            is_global = name not in own and scope.globals.get(name) is value
            key = (id(scope.frame.f_globals) if is_global else function, name)
            if not is_atom(value) and key not in done and not scopes.is_ipython_history(name):
                done.add(key)
                here = selected.visible.get(name) is value
                yield VariablePath(key, Name(name, None if here else scope.function), value)


def _search(root: VariablePath, budget: int, most_listed: int | None, paths: VariablePaths) -> int:
    """Lists the shortest paths as `named_parameters()` would. Returns the number of objects."""
    cut: set[int] = set()

    def read(owner: Any) -> Iterable[Member]:
        if most_listed is not None and _holds_only_data(owner, most_listed):
            cut.add(id(owner))
            return items(owner, 0, most_listed)
        return _members(owner)

    walk = Walk([root.value], Limits(budget), read)
    if not paths.left_out and not walk.complete:
        limits = f"{budget:,} members, {MAX_DEPTH} levels deep"
        paths.left_out = f"only {limits}, are searched under each variable"
    pending = [(root, True)]
    while pending:
        path, is_first = pending.pop()
        if is_a(path.value, torch.Tensor):
            paths.tensors.append(path)
        elif is_a(path.value, nn.Module):
            paths.modules.append(path)
        elif is_a(path.value, torch.optim.Optimizer):
            paths.optimizers.append(path)
        elif id(path.value) in cut:
            paths.cut_lists.append(path)
        for member in reversed(walk.held.get(id(path.value), ())) if is_first else ():
            key = id(member.value)
            first = member.value is not root.value and walk.edges[key][0].member is member
            if first or is_a(member.value, torch.Tensor):  # It may be tied, or have another role.
                pending.append((_inside(path, member), first))
    return len(walk.objects)


def _holds_only_data(owner: Any, more_than: int) -> bool:
    return (
        (type(owner) is list or type(owner) is tuple)
        and len(owner) > more_than
        and all(map(is_, map(type, owner), repeat(torch.Tensor)))
        and not any(map(attrgetter("requires_grad"), owner))
    )


def _members(owner: Any) -> Iterable[Member]:
    if is_a(owner, torch.optim.Optimizer):
        return _optimizer_members(owner)
    if is_a(owner, nn.Module):
        return sorted(members(owner), key=lambda member: member.via is Via.CHILD)
    return members(owner)


def _optimizer_members(optimizer: torch.optim.Optimizer) -> Iterator[Member]:
    """Each key is a slot, with the text of a key of its state, or None for its parameter."""
    for slot in optimizers.slots(optimizer):
        yield Member(Via.KEY, (slot, None), slot.parameter)
        for part, value in list(dict.items(slot.state)):
            if not is_atom(value) and literal(part) is not None:
                yield Member(Via.KEY, (slot, literal(part)), value)


def _inside(path: VariablePath, member: Member) -> VariablePath:
    check_cancelled()
    owner, via = path.value, member.via
    if is_a(owner, torch.optim.Optimizer):
        return _in_optimizer(path, member)
    role = Role.OTHER
    if via is Via.PARAMETER or via is Via.BUFFER:
        role = Role.PARAMETER if via is Via.PARAMETER else Role.BUFFER
    elif is_a(owner, torch.Tensor) and member.value is metadata.gradient(owner):
        role = Role.GRADIENT
    elif path.role is Role.STATE:
        role = Role.STATE
    is_attribute = via is Via.ATTRIBUTE and role is Role.OTHER and path.holder is None
    starts_again = is_attribute or (via is Via.ATTRIBUTE and is_a(owner, nn.Module))
    step = member.key if is_atom(member.key) else literal(member.key) or id(member.key)
    name = path.name.member(owner, member)
    holder = None if starts_again else path.holder or path
    return VariablePath((path.key, step), name, member.value, role, holder)


def _in_optimizer(path: VariablePath, member: Member) -> VariablePath:
    slot, part = member.key
    key = path.key, slot.index, part
    name = path.name.then(f'.param_groups[{slot.group}]["params"][{slot.position}]')
    if part is None:
        return VariablePath(key, name, member.value, Role.PARAMETER, path)
    state = path.name.then(f".state[{name.expression}][{part}]")
    return VariablePath(key, state, member.value, Role.STATE, path)
