"""Weights that were one parameter and no longer are, or that only share their memory."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from ..inspection import tensors
from ..inspection.objects import is_a
from ..inspection.sources import is_library
from ..inspection.statements import Statement
from ..recording import registrations
from ..recording.history import source_of
from ..recording.record import RECORD, Tie
from .finding import Evidence, Finding
from .frames import Function
from .inquiry import Inquiry
from .places import at


def rule(inquiry: Inquiry) -> Iterator[Finding]:
    told: set[int] = set()
    for tie in reversed(list(RECORD.ties)):
        pair = _untied(inquiry, tie)
        if pair is not None and not told.issuperset(map(id, pair)):
            told.update(map(id, pair))
            yield _finding(inquiry, tie, pair)
    by_extent: dict[tensors.Extent | None, list[torch.Tensor]] = {}
    for key, parameter in inquiry.parameters.items():
        if key not in told and tensors.requires_grad(parameter):
            by_extent.setdefault(tensors.extent(parameter), []).append(parameter)
    for extent, group in by_extent.items():
        if extent and len(group) > 1 and inquiry.model_of(group[0]) is inquiry.model_of(group[1]):
            yield Finding(
                "untied-weights",
                "note",
                f"{inquiry.listed(group)} share their memory but are separate parameters: each has "
                "its own gradient and optimizer state, and .to() or a copy will part them.",
                "To tie them, assign the Parameter itself: a.weight = b.weight.",
                group,
                evidence=inquiry.shown(group),
            )


def _untied(inquiry: Inquiry, tie: Tie) -> tuple[torch.Tensor, torch.Tensor] | None:
    module, second = tie.second.module(), registrations.holder(tie.second)
    if module is None or id(second) not in inquiry.parameters:
        return None
    first = _by_spelling(inquiry, tie, module)
    first = registrations.holder(tie.first) if first is None else first
    if first is second or id(first) not in inquiry.parameters:
        return None
    return (first, second) if inquiry.model_of(first) is inquiry.model_of(second) else None


def _by_spelling(inquiry: Inquiry, tie: Tie, module: nn.Module) -> Any:
    """What the right side of `self.head.weight = self.embed.weight` is now.

    The module that it then meant may since have been replaced.
    """
    code, offset = tie.second.site
    statement = inquiry.body(code).at(offset)
    if len(statement.stores) != 1 or len(statement.chains) != 1:
        return None
    chain = statement.chains[0]
    for root in [module, *inquiry.lineage(module)]:
        function = Function(
            inquiry.body(code), code, {chain.parts[0]: root}, inquiry.snapshot.walker
        )
        if function.value_of(statement.stores[0].rpartition(".")[0]) is module:
            found = function.value_of(chain.text)
            return found if is_a(found, nn.Parameter) else None
    return None


def _finding(inquiry: Inquiry, tie: Tie, pair: tuple[torch.Tensor, torch.Tensor]) -> Finding:
    tied = source_of(tie.second.site)
    later = [
        joined
        for each in pair
        if (joined := RECORD.registrations.get(id(each))) and joined.time > tie.second.time
    ]
    latest = max(later, key=lambda each: each.time, default=None)
    source = source_of(latest.site) if latest else None
    statement = inquiry.body(latest.site[0]).at(latest.site[1]) if latest else None
    on_purpose = statement is not None and bool(statement.calls("clone", "deepcopy"))
    unfinished = any(is_library(frame.source.file) for frame in inquiry.frames[:1]) or any(
        _may_tie(each, tie) for frame in inquiry.frames for each in frame.ahead
    )
    ran = any(
        latest is not None and call.time > latest.time
        for call in inquiry.history.calls_of(tie.second.module())
    )
    how = f"one was replaced{at(source)}" if source else "moving or loading the model replaced them"
    return Finding(
        "untied-weights",
        "note" if on_purpose or (unfinished and not ran) else "warning",
        f"{inquiry.listed(pair)} were tied{at(tied)} and no longer are: {how}, so they now train "
        "apart.",
        "Tie them again after that, and before creating the optimizer.",
        pair,
        source or tied,
        [Evidence("tied", "", tied), *inquiry.shown(pair)],
    )


def _may_tie(statement: Statement, tie: Tie) -> bool:
    stores = any(
        each.endswith((f".{tie.first.name}", f".{tie.second.name}")) for each in statement.stores
    )
    return stores or any(chain.last.lstrip("_").startswith("tie") for chain in statement.chains)
