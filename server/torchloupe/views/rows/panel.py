"""The panel: what the selected frame holds, by kind."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ... import wording
from ...inspection.names import contained
from ...inspection.names.contained import Path
from ...inspection.names.qualified import Name
from ...inspection.nn import distributed, optimizers
from ...inspection.python import members
from ...inspection.python.members import Via
from ...inspection.python.objects import is_a, is_atom
from ...inspection.python.scopes import is_ipython_history
from ...inspection.python.sources import is_library
from ...recording.record import RECORD
from ..scene import Scene
from . import finding_rows, id_rows, location_rows
from .row import Row, guarded_list, note, paged, section
from .values import kinds, object_rows

SPREAD_OUT = 6  # A member that holds more than this many of a kind gets one row.
MOST_ITEMS = 10  # So does a container whose items would need more rows than this.
SEARCH_BUDGET = 600  # Members looked at for each variable.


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
    modes = location_rows.modes(scene.snapshot.thread)
    return " · ".join([*process, str(scope.source), scope.function, *modes])


def rows(scene: Scene) -> list[Row]:
    scope = scene.snapshot.scope
    variables = scope.own_variables
    if "_oh" in scope.globals:  # IPython keeps each cell's value under four names or so.
        variables = {name: v for name, v in variables.items() if not is_ipython_history(name)}
    found = _entries_by_section(variables, is_library(scope.source.file))
    sections = [_section(scene, label, entries) for label, entries in found.items() if entries]
    if in_scope := guarded_list("Ids in scope", lambda: id_rows.in_scope(scene, variables)):
        sections.append(section("Ids in scope", lambda: in_scope, open=True))
    inside_something = scene.snapshot.thread.running_node is not None or scene.history.open_calls
    context = guarded_list("Where am I", lambda: location_rows.rows(scene))
    matters = sections or inside_something or any(row.open for row in context)
    limit = [note("This torch is not fully supported", RECORD.limit)] if RECORD.limit else []
    return [*limit, *(context if matters else []), finding_rows.section(scene), *sections]


def _entries_by_section(variables: dict[str, Any], in_library: bool) -> dict[str, list[_Entry]]:
    found: dict[str, list[_Entry]] = {label: [] for label in kinds.KINDS}
    for variable, value in variables.items():
        if kind := kinds.section_of(value):
            found[kind].append(_Entry(Name(variable), value))
    for variable, value in variables.items():
        opened = not kinds.section_of(value) or (variable == "self" and is_a(value, nn.Module))
        if opened and not is_atom(value) and not contained.is_code(value):
            held = contained.search(value, SEARCH_BUDGET)
            for label, paths in _worth_listing(held.found, in_library).items():
                found[label] += _inside(Name(variable), value, paths, label, held.complete)
    return found


def _worth_listing(paths: list[Path], in_library: bool) -> dict[str, list[Path]]:
    """By section."""
    found: dict[str, list[Path]] = {}
    for path in paths:
        member = path[-1].member
        label = kinds.section_of(member.value)
        private = not in_library and contained.is_private_to_library(path)
        if label and member.via is not Via.CHILD and (not private or label == "Optimizers"):
            found.setdefault(label, []).append(path)
    return found


def _by_object(entries: list[_Entry]) -> list[list[_Entry]]:
    """Each object once, where its shortest path stands, and with its other paths after that."""
    found: dict[int, list[_Entry]] = {}
    seen = set()
    for entry in sorted(entries, key=lambda each: len(each.path)):
        # An optimizer and the wrappers that a framework holds it in need only one row.
        if id(entry.value) in found or not entry.path or _identity(entry.value) not in seen:
            found.setdefault(id(entry.value), []).append(entry)
            seen.add(_identity(entry.value))
    firsts = {same[0]: same for same in found.values()}
    return [firsts[entry] for entry in entries if entry in firsts]


def _identity(value: Any) -> int:
    return id(optimizers.innermost(value) if is_a(value, torch.optim.Optimizer) else value)


def _inside(name: Name, value: Any, paths: list[Path], label: str, complete: bool) -> list[_Entry]:
    """An object's attributes always stand each by itself, and a container's few items do."""

    def entries(prefix: Path, held: list[Path]) -> list[_Entry]:
        if len(held) <= SPREAD_OUT:
            return [_Entry(name, path[-1].member.value, path=path) for path in held]
        count = len({id(path[-1].member.value) for path in held})
        what = wording.counted(count, label.lower().removesuffix("s"))
        remark = f"holds {what}" if complete else f"holds at least {what}"
        return [_Entry(name, prefix[-1].member.value if prefix else value, remark, prefix)]

    by_first_step: dict[tuple[Via, int, int], list[Path]] = {}
    for path in paths:
        member = path[0].member
        by_first_step.setdefault((member.via, id(member.key), id(member.value)), []).append(path)
    made = [entry for held in by_first_step.values() for entry in entries(held[0][:1], held)]
    crowded = len(made) > MOST_ITEMS or (made and not complete)
    if crowded and not is_a(value, nn.Module) and members.contents(value) is not None:
        return entries((), paths)
    return made


def _section(scene: Scene, label: str, entries: list[_Entry]) -> Row:
    def object_row(same: list[_Entry]) -> Row:
        name, *aliases = (object_rows.name_along(scene, e.variable, e.path) for e in same)
        made = object_rows.row(scene, name.expression, same[0].value, name)
        also = aliases and f"also {wording.listed(map(str, aliases))}"
        made.detail = wording.spaced(made.detail, same[0].remark, also)
        return object_rows.with_path(scene, made)

    return section(label, lambda: paged(_by_object(entries), object_row), open=True)
