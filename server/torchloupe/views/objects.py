"""A row for any value, and the rows of containers."""

from itertools import islice
from typing import Any

import torch
from torch import nn

from .. import wording
from ..inspection import ids, members, torch_private
from ..inspection.holdings import is_torch_object
from ..inspection.members import Member, Via
from ..inspection.names import Name
from ..inspection.objects import brief, is_a, is_atom, literal, type_name
from . import lineage, modules, optimizers, tensors
from .rows import Row, guarded, paged, paged_range
from .scene import Scene


def row(scene: Scene, label: str, value: Any, name: Name | None) -> Row:
    return guarded(label, lambda: _row(scene, label, value, name))


def named_row(scene: Scene, value: Any) -> Row:
    return row(scene, scene.names.mention(value), value, scene.names.best(value))


def member_row(
    scene: Scene, owner: Any, name: Name | None, member: Member, label: str | None = None
) -> Row:
    key_name = None
    if member.via is Via.KEY and literal(member.key) is None:
        key_name = scene.names.best(member.key)
    usable = key_name is not None and name is not None and key_name.frame == name.frame
    own = name and name.member(owner, member, key_name.expression if key_name and usable else None)
    made = row(scene, label or _label(member, key_name), member.value, own)
    made.detail = wording.spaced(made.detail, key_note(scene, member))
    return made


def key_note(scene: Scene, member: Member) -> str | None:
    if member.via is Via.KEY and ids.looks_like_id(member.key):
        for index in (scene.names.near, scene.names.far):
            if is_torch_object(found := index.objects.get(member.key)):
                return f"key is id({scene.names.mention(found)})"
    return None


def attribute_rows(scene: Scene, owner: Any, name: Name | None) -> list[Row]:
    stored = [Member(Via.ATTRIBUTE, *pair) for pair in members.plain_attributes(owner).items()]
    return paged(stored, lambda member: member_row(scene, owner, name, member))


def summary(value: Any) -> str:
    """A value that is no torch object, in a few words."""
    held = None if is_atom(value) else members.contents(value)
    if held is None:
        return brief(value)
    if members.mapping_of(value) is None and len(held) <= 6 and all(map(is_atom, held)):
        inside = ", ".join(map(brief, held))
        return literal(value) or (
            f"[{inside}]" if type(value) is list else f"{type_name(value)}({inside})"
        )
    return f"{type_name(value)} of {len(held):,}"


def _row(scene: Scene, label: str, value: Any, name: Name | None) -> Row:
    if is_a(value, torch.Tensor):
        return tensors.row(scene, label, value, name)
    if is_a(value, nn.Module):
        return modules.row(scene, label, value, name)
    if is_a(value, torch.optim.Optimizer):
        return optimizers.row(scene, label, value, name)
    if torch_private.is_node(value):
        return lineage.node_row(scene, label, value, name)
    if not any(True for _ in islice(members.members(value, atoms=True), 1)):
        return Row("value", label, summary(value), name=name)
    return Row(
        "container",
        label,
        summary(value),
        children=lambda: _contents(scene, value, name),
        subject=value,
        name=name,
    )


def _contents(scene: Scene, owner: Any, name: Name | None) -> list[Row]:
    held = members.contents(owner)
    if held is None:
        return attribute_rows(scene, owner, name)
    rows = paged_range(
        0,
        len(held),
        lambda start, stop: [
            member_row(scene, owner, name, member) for member in members.items(owner, start, stop)
        ],
    )
    shown = {id(each.subject) for each in rows}
    return rows + [
        member_row(scene, owner, name, Member(Via.ATTRIBUTE, key, value))
        for key, value in members.plain_attributes(owner).items()
        if not is_atom(value) and id(value) not in shown
    ]


def _label(member: Member, key_name: Name | None) -> str:
    if member.via is Via.KEY:
        return f"[{key_name or brief(member.key)}]"
    return f"[{member.key}]" if member.via in (Via.INDEX, Via.ELEMENT) else str(member.key)
