"""A row for any value, and the rows of containers."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch

from .... import wording
from ....inspection import torch_private
from ....inspection.names import ids
from ....inspection.names.contained import is_iterator, is_torch_object
from ....inspection.names.qualified import Name
from ....inspection.python import members
from ....inspection.python.members import Member, Via
from ....inspection.python.objects import brief, is_atom, literal, type_name
from ...scene import Scene
from ..row import Row, guarded, paged, paged_range, section

# A test for one kind of value, and what makes its row. kinds.py lists them.
RowMaker = tuple[Callable[[Any], bool], Callable[[Scene, str, Any, Name | None], Row]]
MAKERS: list[RowMaker] = []


def row(scene: Scene, label: str, value: Any, name: Name | None) -> Row:
    return guarded(label, lambda: _row(scene, label, value, name))


def named_row(scene: Scene, value: Any) -> Row:
    return row(scene, scene.names.mention(value), value, scene.names.best(value))


def name_of(scene: Scene, value: Any) -> Name | None:
    """Its best name; a node has one through the tensor that it made."""
    name = None if is_atom(value) else scene.names.best(value)
    return name or (as_grad_fn(scene, value) if torch_private.is_node(value) else None)


def as_grad_fn(scene: Scene, node: Any) -> Name | None:
    tensor = scene.snapshot.tensor_from(scene.snapshot.walker.node(node))
    name = None if tensor is None else scene.names.best(tensor)
    return name and name.then(".grad_fn")


def with_path(scene: Scene, made: Row) -> Row:
    """Adds where a module, parameter or buffer stands in its model, which takes a walk of the
    whole stack."""

    def finish(done: Row) -> Row:
        registered = done.kind != "error" and scene.names.owner(done.subject)
        path = scene.names.outermost(done.subject) if registered else None
        if path is not None and (done.name is None or path.expression != done.name.expression):
            # A narrow panel cuts a row's end off, so a tensor's shape stays first.
            shape, _, rest = done.detail.partition("  ")
            parts = (
                (shape, f"= {path}", rest) if done.kind == "tensor" else (f"= {path}", done.detail)
            )
            done.detail = wording.spaced(*parts)
        return done

    return made.then(finish) if made.kind in ("module", "tensor") else made


def member_row(scene: Scene, owner: Any, name: Name | None, member: Member, label: str = "") -> Row:
    key = _key_name(scene, member)
    label = label or members.label(owner, member, str(key) if key else None)
    made = row(scene, label, member.value, name and name_along(scene, name, [(owner, member)]))
    return made if member.via in members.REGISTERED else with_path(scene, made)


def name_along(scene: Scene, name: Name, path: Iterable[tuple[Any, Member]]) -> Name:
    """A key that is an object, or the id of one, is spelt with that object's name."""
    for owner, member in path:
        key = _key_name(scene, member)
        spelt = key.expression if key and key.frame == name.frame else None
        name = name.member(owner, member, spelt)
    return name


def id_name(scene: Scene, number: object) -> Name | None:
    """`id(model.head)`, if that is what the number is."""
    if type(number) is not int or number < ids.LOWEST_ADDRESS or number % 8:
        return None
    found = scene.names.by_id(number)
    name = scene.names.best(found) if is_torch_object(found) else None
    function = '__import__("builtins").id' if "id" in scene.snapshot.scope.visible else "id"
    return name and Name(f"{function}({name.expression})", name.frame)


def _key_name(scene: Scene, member: Member) -> Name | None:
    if member.via is not Via.KEY:
        return None
    if literal(member.key) is None:
        return scene.names.best(member.key)
    return id_name(scene, member.key)


def attribute_rows(scene: Scene, owner: Any, name: Name | None) -> list[Row]:
    stored = [Member(Via.ATTRIBUTE, *pair) for pair in members.plain_attributes(owner).items()]
    return paged(stored, lambda member: member_row(scene, owner, name, member))


def attribute_section(scene: Scene, owner: Any, name: Name | None, open_up_to: int) -> list[Row]:
    stored = members.plain_attributes(owner)
    made = section("Attributes", lambda: attribute_rows(scene, owner, name), wording.listed(stored))
    made.open = len(stored) <= open_up_to
    return [made] if stored else []


def summary(value: Any) -> str:
    """A value that is no torch object, in a few words."""
    if type(value) is torch.dtype or type(value) is torch.device or type(value) is torch.layout:
        return str(value)
    held = None if is_atom(value) else members.contents(value)
    if held is None:
        return wording.spaced(brief(value), is_iterator(value) and "(reading it would use it up)")
    if members.mapping_of(value) is None and len(held) <= 6 and all(map(is_atom, held)):
        inside = ", ".join(map(brief, held))
        return literal(value) or (
            f"[{inside}]" if type(value) is list else f"{type_name(value)}({inside})"
        )
    return f"{type_name(value)} of {len(held):,}"


def _row(scene: Scene, label: str, value: Any, name: Name | None) -> Row:
    for is_kind, make in MAKERS:
        if is_kind(value):
            return make(scene, label, value, name)
    if next(members.members(value, atoms=True), None) is None:
        meant = id_name(scene, value)
        detail = wording.spaced(summary(value), meant and f"= {meant}")
        return Row("value", label, detail, name=name)
    contents = partial(_contents, scene, value, name)
    return Row("container", label, summary(value), children=contents, subject=value, name=name)


def _contents(scene: Scene, owner: Any, name: Name | None) -> list[Row]:
    held = members.contents(owner)
    if held is None:
        return attribute_rows(scene, owner, name)
    make = partial(member_row, scene, owner, name)
    rows = paged_range(0, len(held), lambda *span: list(map(make, members.items(owner, *span))))
    shown = {id(each.subject) for each in rows}
    return rows + [
        make(Member(Via.ATTRIBUTE, key, value))
        for key, value in members.plain_attributes(owner).items()
        if not is_atom(value) and id(value) not in shown
    ]
