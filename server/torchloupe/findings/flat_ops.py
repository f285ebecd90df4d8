"""Parameters that the loss reaches only through an op whose derivative is zero."""

from collections.abc import Iterator

from ..inspection.graph import upstream
from .finding import Evidence, Finding
from .inquiry import Inquiry, is_scalar
from .places import at, place_of

_FLAT = frozenset({"round", "floor", "ceil", "trunc", "sign"})


def rule(inquiry: Inquiry) -> Iterator[Finding]:
    losses = [due.root for due in inquiry.due_backwards if due.alone]
    losses += [t for t, top in inquiry.ends if is_scalar(t) and not inquiry.is_fresh(top)][:1]
    for loss in losses[:1] if not inquiry.has_several_backwards else ():
        top = inquiry.top(loss)
        if top is None or not inquiry.is_whole(loss):
            continue
        live = upstream([top], lambda vertex: vertex.operation not in _FLAT)
        flat = [v for v in inquiry.graph.vertices if v in live and v.operation in _FLAT]
        starved = [leaf for leaf in inquiry.leaves(loss)[::-1] if leaf not in live]
        guilty = [vertex for vertex in flat if not inquiry.under(vertex).isdisjoint(starved)]
        differentiated = inquiry.due_backwards or inquiry.backwards
        held = [leaf.variable for leaf in starved if id(leaf.variable) in inquiry.with_gradient]
        if guilty and held and differentiated:
            place = place_of(inquiry, guilty[0])
            yield Finding(
                "zero-gradient",
                "warning",
                f"The gradient of {inquiry.listed(held)} is zero: {inquiry.name(loss)} reaches "
                f"{'them' if held[1:] else 'it'} only through {place.text}{at(place.source)}, "
                "whose derivative is zero everywhere.",
                "Use a smooth stand-in, or pass the gradient straight through: "
                f"x + (x.{guilty[0].operation}() - x).detach().",
                [*held, *place.culprits],
                place.source,
                [Evidence("flat op", guilty[0].name, place.source), *inquiry.shown(held)],
                wants_ops=inquiry.lacks_ops and place.source is None,
                vertices=guilty,
            )
