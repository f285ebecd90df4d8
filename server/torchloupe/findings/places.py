"""In which module, and on which line, an op ran."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from ..inspection.graph import Vertex
from ..inspection.sources import Source
from ..recording.history import source_of
from ..recording.record import Call, Op
from .inquiry import Inquiry


@dataclass(frozen=True, eq=False)
class Place:
    """Where an op ran."""

    text: str  # `relu in model.act`
    module: nn.Module | None
    source: Source | None

    @property
    def culprits(self) -> list[Any]:
        return [] if self.module is None else [self.module]


def place_of(inquiry: Inquiry, vertex: Vertex) -> Place:
    call = inquiry.call_of(vertex)
    source = inquiry.history.line_of(vertex) or _line_by_name(inquiry, vertex, call)
    return _place(inquiry, vertex.operation, call, source)


def place_of_op(inquiry: Inquiry, op: Op) -> Place:
    return _place(inquiry, op.name.lstrip("_"), op.call, source_of(op.site))


def _place(inquiry: Inquiry, operation: str, call: Call | None, source: Source | None) -> Place:
    module = call.log.owner() if call else None
    if call is None or module is None:
        return Place(operation, None, source)
    text = f"{operation} in {inquiry.name(module)}"
    return Place(text, module, source or inquiry.history.call_site(call))


def _line_by_name(inquiry: Inquiry, vertex: Vertex, call: Call | None) -> Source | None:
    """If the code that ran the op spells it once, and it ran just once."""
    if inquiry.node_counts[vertex.name, call] != 1:
        return None
    if call is None:
        statements = [statement for frame in inquiry.frames for statement in frame.past]
    else:
        forward = inquiry.forward_of(call.log.owner())
        statements = forward.body.statements if forward else []
    spelling = [
        statement.source
        for statement in statements
        for chain in statement.calls(vertex.operation)
        if chain.parts[0] not in ("math", "np", "numpy") and len(chain.parts) > 1
    ]
    return spelling[0] if len(spelling) == 1 else None


def at(source: Source | None) -> str:
    return "" if source is None else f" at {source}"
