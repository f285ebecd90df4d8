"""The panel: what the selected frame holds, by kind."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from .. import wording
from ..inspection import distributed, holdings, members, torch_private
from ..inspection.holdings import Path
from ..inspection.members import Via
from ..inspection.names import Name
from ..inspection.objects import is_a, is_atom
from ..inspection.scopes import Scope, is_ipython_history
from ..inspection.sources import is_library
from . import findings, ids, objects, whereabouts
from .rows import Row, guarded_list, paged, section
from .scene import Scene

SPREAD_OUT = 6  # A member that holds more than this many of a kind gets one row.
MOST_ITEMS = 10  # So does a container whose items would need more rows than this.
SEARCH_BUDGET = 600  # Members looked at for each variable.

_SECTIONS = ("Tensors", "Modules", "Optimizers", "Autograd nodes")


@dataclass(frozen=True, eq=False)
class _Entry:
    variable: Name
    value: Any
    remark: str = ""
    path: Path = ()  # From the variable to the value.


def title(scene: Scene) -> str:
    scope = scene.snapshot.scope
    roles = {"rank": distributed.rank(), "DataLoader worker": distributed.worker()}
    process = [f"{role} {number}" for role, number in roles.items() if number is not None]
    modes = whereabouts.modes(scene.snapshot.thread)
    return " · ".join([*process, str(scope.source), scope.function, *modes])


def rows(scene: Scene) -> list[Row]:
    found: dict[str, list[_Entry]] = {label: [] for label in _SECTIONS}
    variables = _variables(scene.snapshot.scope)
    direct = {id(value) for value in variables.values()}
    for variable, value in variables.items():
        if holdings.is_torch_object(value):
            found[_section_of(value)].append(_Entry(Name(variable), value))
    for variable, value in variables.items():
        if is_atom(value) or holdings.is_code(value):
            continue
        if not holdings.is_torch_object(value) or (variable == "self" and is_a(value, nn.Module)):
            for label, entry in _inside(Name(variable), value, direct):
                found[label].append(entry)
    sections = [_section(scene, label, entries) for label, entries in found.items() if entries]
    if in_scope := guarded_list("Ids in scope", lambda: ids.in_scope(scene, variables)):
        sections.append(section("Ids in scope", lambda: in_scope, open=True))
    inside_something = scene.snapshot.thread.running_node is not None or scene.history.open_calls
    context = guarded_list("Where am I", lambda: whereabouts.rows(scene))
    matters = sections or inside_something or any(row.open for row in context)
    return [*(context if matters else []), findings.section(scene), *sections]


def _variables(scope: Scope) -> dict[str, Any]:
    # A library's globals are constants and registries, not the user's data.
    variables = scope.locals if is_library(scope.source.file) else scope.visible
    if "_oh" not in scope.globals:
        return variables
    # IPython keeps each cell's value under four names or so.
    return {name: value for name, value in variables.items() if not is_ipython_history(name)}


def _section_of(value: Any) -> str:
    if is_a(value, torch.Tensor):
        return "Tensors"
    if torch_private.is_node(value):
        return "Autograd nodes"
    return "Modules" if is_a(value, nn.Module) else "Optimizers"


def _inside(name: Name, value: Any, direct: set[int]) -> list[tuple[str, _Entry]]:
    held = holdings.search(value, SEARCH_BUDGET)
    is_module = is_a(value, nn.Module)
    by_section: dict[str, list[Path]] = {}
    for path in held.found:
        member = path[-1][1]
        label = _section_of(member.value)
        # A model with a variable of its own need not appear again for each object that holds it.
        if member.via is not Via.CHILD and (label == "Tensors" or id(member.value) not in direct):
            by_section.setdefault(label, []).append(path)
    entries = []
    for label, paths in by_section.items():
        made = [
            entry
            for group in _by_first_step(paths)
            for entry in _entries(name, value, group, label, held.complete)
        ]
        # An object's attributes always stand each by itself, and a container's few items do.
        is_container = not is_module and members.contents(value) is not None
        if is_container and (len(made) > MOST_ITEMS or not held.complete):
            made = _entries(name, value, ((), paths), label, held.complete)
        entries += [(label, entry) for entry in made]
    return entries


def _by_first_step(paths: list[Path]) -> list[tuple[Path, list[Path]]]:
    groups: dict[tuple[Via, int, int], list[Path]] = {}
    for path in paths:
        member = path[0][1]
        groups.setdefault((member.via, id(member.key), id(member.value)), []).append(path)
    return [(group[0][:1], group) for group in groups.values()]


def _entries(
    name: Name, value: Any, group: tuple[Path, list[Path]], label: str, complete: bool
) -> list[_Entry]:
    prefix, paths = group
    if len(paths) <= SPREAD_OUT:
        return [_Entry(name, path[-1][1].value, path=path) for path in paths]
    remark = f"holds {'' if complete else 'at least '}{len(paths):,} {label.lower()}"
    return [_Entry(name, prefix[-1][1].value if prefix else value, remark, prefix)]


def _section(scene: Scene, label: str, entries: list[_Entry]) -> Row:
    def entry_row(entry: _Entry) -> Row:
        name = entry.variable
        for owner, member in entry.path:
            name = objects.member_name(scene, name, owner, member)
        made = objects.row(scene, name.expression, entry.value, name)
        made.detail = wording.spaced(made.detail, entry.remark)
        return objects.with_path(scene, made)

    return section(label, lambda: paged(entries, entry_row), open=True)
