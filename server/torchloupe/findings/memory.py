"""A variable that keeps the graphs of many forward passes alive."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from .. import wording
from ..inspection import hooks, modules, tensors, torch_private
from ..inspection.graph import Vertex
from ..inspection.members import Via
from ..inspection.statements import Statement
from ..recording.attribution import enclosing
from . import cuts, plans
from .finding import Evidence, Finding, Severity
from .frames import Frame
from .inquiry import Inquiry, storage_of

MANY = 3  # Passes, if a loop adds to the variable.
VERY_MANY = 8  # Otherwise.

_ITEMS = (Via.INDEX, Via.KEY, Via.ELEMENT)


@dataclass(frozen=True, eq=False)
class _Kept:
    holder: Any
    vertices: set[Vertex]
    passes: int
    model: Any  # None if the passes are no calls of a module.
    recurrent: bool  # Whether each pass feeds the next, which makes them one graph.


def rule(inquiry: Inquiry) -> Iterator[Finding]:
    due = {
        vertex for each in inquiry.due_backwards for vertex in inquiry.under(inquiry.top(each.root))
    }
    due.update(
        v for root in inquiry.snapshot.backward_roots for v in inquiry.under(inquiry.top(root))
    )
    told: set[Vertex] = set()
    for kept in sorted(_holders(inquiry), key=lambda each: -each.passes):
        if 2 * len(kept.vertices & (due | told)) > len(kept.vertices):
            continue
        finding = _finding(inquiry, kept)
        if finding is not None:
            told |= kept.vertices
            yield finding


def _holders(inquiry: Inquiry) -> Iterator[_Kept]:
    tops: dict[int, tuple[Any, list[Vertex]]] = {}
    for tensor, top in inquiry.tops:
        edges = inquiry.names.near.edges.get(id(tensor)) or inquiry.names.far.edges.get(
            id(tensor), []
        )
        lists = [edge.owner for edge in edges if edge.member.via in _ITEMS]
        for holder in lists[:1] or [tensor]:
            tops.setdefault(id(holder), (holder, []))[1].append(top)
    for holder, found in tops.values():
        vertices = {v for top in found for v in inquiry.under(top) if v.variable is None}
        calls = {call for vertex in vertices if (call := inquiry.call_of(vertex)) is not None}
        # From one line: a loss may well be the sum of three passes that are written out.
        outermost = Counter((c.log, c.site) for c in {[*enclosing(call)][-1] for call in calls})
        if outermost:
            (log, _), passes = outermost.most_common(1)[0]
            model = log.owner()
        else:
            uses = Counter(
                s for vertex in vertices for s in vertex.inputs if s.variable is not None
            )
            passes, model = min(uses.values(), default=0), None
        if passes >= MANY and inquiry.names.best(holder) is not None:
            yield _Kept(holder, vertices, passes, model, _is_recurrent(inquiry, vertices, model))


def _is_recurrent(inquiry: Inquiry, vertices: set[Vertex], model: Any) -> bool:
    roots = {v: [*enclosing(call)][-1] for v in vertices if (call := inquiry.call_of(v))}
    own = {vertex: root for vertex, root in roots.items() if root.log.owner() is model}
    if not own:  # Then by whether a recent use of some weight was computed from another use.
        uses = {
            vertex: leaf
            for vertex in vertices
            for source in (vertex.inputs if vertex.operation != "t" else ())
            for leaf in (source.inputs if source.operation == "t" else [source])
            if leaf.variable is not None
        }
        recent = sorted(uses, key=lambda vertex: vertex.sequence)[-VERY_MANY:]
        return any(sum(uses.get(v) is uses[r] for v in inquiry.under(r)) > 1 for r in recent)
    latest = max(own, key=lambda vertex: vertex.sequence)
    return len({own[vertex] for vertex in inquiry.under(latest) if vertex in own}) > 1


def _finding(inquiry: Inquiry, kept: _Kept) -> Finding | None:
    name = inquiry.names.best(kept.holder)
    assert name is not None
    frames = [f for f in inquiry.frames if f.value_of(name.expression) is kept.holder]
    adding = next((s for f in frames if (s := _accumulation(f, name.expression))), None)
    if any(cuts.feeds(frame, name.expression, plans.differentiates) for frame in frames):
        return None
    sequences = [vertex.sequence for vertex in kept.vertices]
    spent = (
        sum(min(sequences) < b.sequence <= max(sequences) for b in inquiry.backwards) >= MANY - 1
    )
    for_inference = kept.model is not None and not modules.is_training(kept.model)
    hooked = _hook_that_fills(kept) if for_inference else None
    if not (adding or spent or for_inference) and kept.passes < VERY_MANY:
        return None
    # Whoever gets it may still call backward on it.
    variable = name.expression.partition(".")[0]
    escapes = not frames or variable == "self"
    escapes = escapes or any(cuts.feeds(frame, variable, lambda s: s.returns) for frame in frames)
    handed_on = not for_inference and any(
        cuts.feeds(frame, variable, partial(_hands_on, frame, adding)) for frame in frames
    )
    escapes = escapes or handed_on or kept.recurrent
    if escapes and not (spent or for_inference):
        return None
    severity: Severity = "warning" if spent or ((adding or hooked) and not escapes) else "note"
    by_saver, counts = _saved_bytes(inquiry, kept.vertices)
    size, least = sum(by_saver.values()), "at least " if inquiry.graph.cut else ""
    of = "" if kept.model is None else f" of {inquiry.name(kept.model)}"
    cost = f"{least}{len(kept.vertices):,} nodes"
    if size:
        saver, most = by_saver.most_common(1)[0]
        each = f"{wording.byte_size(most // kept.passes)} a pass"
        share = wording.byte_size(most) if counts[saver] % kept.passes else each
        cost = f"{least}{wording.byte_size(size)} of saved tensors; {saver} saves most ({share})"
    return Finding(
        "graphs-kept-alive",
        severity,
        f"{inquiry.name(kept.holder)} keeps {least}{kept.passes:,} graphs{of} alive, with {cost}.",
        "Add or store loss.item() or tensor.detach(), and evaluate under torch.no_grad().",
        [kept.holder],
        adding.source if adding else hooked.function.source if hooked else None,
        [
            *(
                Evidence(f"saved by {who}", wording.byte_size(n))
                for who, n in by_saver.most_common(8)
            ),
            *inquiry.shown([kept.holder]),
        ],
    )


def _hands_on(frame: Frame, adding: Statement | None, statement: Statement) -> bool:
    return statement is not adding and frame.may_run_other_code(statement)


def _hook_that_fills(kept: _Kept) -> hooks.Hook | None:
    listed = (
        h for each in modules.descendants(kept.model) for h in hooks.registered("forward", each)
    )
    return next((h for h in listed if any(v is kept.holder for _, v in h.function.captures)), None)


def _accumulation(frame: Frame, expression: str) -> Statement | None:
    """The statement in a loop that adds to it."""
    for statement in frame.body.statements:
        grows = any(each.startswith(expression) for each in statement.stores) and statement.reads(
            expression
        )
        owners = ["".join(chain.parts[:-1]) for chain in statement.calls(*cuts.ADDING)]
        adds = any(
            owner and f"{expression}.".startswith((f"{owner}.", f"{owner}[")) for owner in owners
        )
        if (grows or adds) and statement in frame.body.reachable(statement):
            return statement
    return None


def _saved_bytes(inquiry: Inquiry, vertices: set[Vertex]) -> tuple[Counter[str], Counter[str]]:
    """Bytes and storages, each for the earliest node that saved it. Weights are left out."""
    found, counts = Counter[str](), Counter[str]()
    seen = {None, *map(storage_of, inquiry.parameters.values())}
    for vertex in sorted(vertices, key=lambda each: each.sequence):
        for tensor in (slot.tensor for slot in inquiry.saved(vertex)):
            if tensor is None or (storage := storage_of(tensor)) in seen:
                continue
            seen.add(storage)
            base: torch.Tensor | None = torch_private.view_base(tensor)
            call = inquiry.call_of(vertex)
            module = call.log.owner() if call else None
            saver = vertex.operation if module is None else inquiry.name(module)
            found[saver] += tensors.byte_size(tensor if base is None else base)
            counts[saver] += 1
    return found, counts
