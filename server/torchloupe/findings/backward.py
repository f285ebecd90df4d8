"""A backward that cannot work: its graph is freed, or there is none."""

from collections.abc import Iterator

import torch

from ..inspection import saved, tensors
from ..inspection.graph import Vertex
from ..inspection.objects import is_a
from ..recording.history import source_of
from . import origins
from .finding import Evidence, Finding
from .inquiry import Inquiry
from .places import at, place_of
from .plans import DueBackward

_SECOND_TIME = "Trying to backward through the graph a second time"
_NO_GRAPH = "does not require grad and does not have a grad_fn"


def will_run(inquiry: Inquiry, due: DueBackward) -> set[Vertex]:
    """With `inputs`, only the nodes on a way to one of them run."""
    below = inquiry.under(inquiry.top(due.root))
    if due.targets is None:
        return below
    wanted = {id(target) for target in due.targets}
    goals = {v for v in below if id(v.variable) in wanted} | set(map(inquiry.top, due.targets))
    found: set[Vertex] = set()
    for vertex in sorted(below, key=lambda each: each.sequence):
        if any(source in goals or source in found for source in vertex.inputs):
            found.add(vertex)
    return found


def freed(inquiry: Inquiry) -> Iterator[Finding]:
    for due in inquiry.due_backwards:
        gone = [vertex for vertex in will_run(inquiry, due) if _is_freed(inquiry, vertex)]
        if gone:
            yield _freed(inquiry, f"The backward of {due.expression} will fail", due.root, gone)
            return
    if not any(_SECOND_TIME in text for text in inquiry.errors.texts):
        return
    # The failed backward freed nodes too, but none that is older than the one before it.
    limit = inquiry.backwards[-2].sequence if len(inquiry.backwards) > 1 else None
    for root in inquiry.errors.backward_roots or [tensor for tensor, _ in inquiry.ends[:1]]:
        below = inquiry.under(inquiry.top(root))
        gone = [v for v in below if (limit is None or v.sequence < limit) and _is_freed(inquiry, v)]
        if gone:
            yield _freed(inquiry, "Backward failed", root, gone)
            return


def _is_freed(inquiry: Inquiry, vertex: Vertex) -> bool:
    return vertex.variable is None and not inquiry.saved(vertex) and saved.is_freed(vertex)


def _freed(inquiry: Inquiry, outlook: str, root: torch.Tensor, gone: list[Vertex]) -> Finding:
    latest = max(gone, key=lambda vertex: vertex.sequence)
    place = place_of(inquiry, latest)
    since = [each for each in inquiry.backwards if each.sequence > latest.sequence]
    # With one backward too many on record, the first might have kept the graph.
    earlier = since[:-1] if outlook == "Backward failed" else since
    source = source_of(earlier[0].site) if len({each.site for each in earlier}) == 1 else None
    carriers = [
        tensor
        for tensor, top in inquiry.tops
        if tensor is not root
        and inquiry.names.best(tensor)
        and top in inquiry.under(inquiry.top(root))
        and latest in inquiry.under(top)
        and (not earlier or top.sequence < earlier[0].sequence)
    ]
    through = f", which it reaches through {inquiry.listed(carriers)}" if carriers else ""
    return Finding(
        "graph-freed",
        "error",
        f"{outlook}: an earlier backward{at(source)} freed what {place.text} had saved{through}.",
        "Detach whatever is carried over from the earlier pass, or compute it again. If both "
        "passes need the same graph, add the losses, or give the first retain_graph=True.",
        [*carriers, *place.culprits] or [root],
        source or place.source,
        [
            Evidence("freed node", f"{latest.name}, {place.text}", place.source),
            Evidence("freed in all", f"{len(gone):,} of the nodes under {inquiry.name(root)}"),
            *([Evidence("freed by", "backward", source)] if source else []),
            *(Evidence(inquiry.name(tensor), subject=tensor) for tensor in carriers),
        ],
        vertices=gone,
    )


def without_graph(inquiry: Inquiry) -> Iterator[Finding]:
    for due in inquiry.due_backwards:
        if not due.alone:
            continue
        if not tensors.requires_grad(due.root):
            yield _without_graph(inquiry, f"The backward of {due.expression} will fail", due.root)
            return
        if tensors.is_leaf(due.root) and not is_a(due.root, torch.nn.Parameter):
            cause = origins.of_missing_graph(inquiry, due.root)
            yield Finding(
                "graph-cut",
                "warning",
                f"The backward of {due.expression} will reach no parameter: it is a leaf, with no "
                f"history behind it{', since ' + cause.text if cause.known else ''}.",
                f"{cause.remedy} Setting requires_grad afterwards only hides the error.",
                [due.root, *cause.culprits],
                cause.source or due.source,
                cause.evidence,
                wants_ops=inquiry.lacks_ops and not cause.known,
            )
            return
    if any(_NO_GRAPH in text for text in inquiry.errors.texts):
        for root in inquiry.errors.backward_roots:
            if not tensors.requires_grad(root):
                yield _without_graph(inquiry, "Backward failed", root)
                return


def _without_graph(inquiry: Inquiry, outlook: str, root: torch.Tensor) -> Finding:
    cause = origins.of_missing_graph(inquiry, root)
    return Finding(
        cause.code,
        "error",
        f"{outlook}: {inquiry.name(root)} has no grad_fn, because {cause.text}.",
        cause.remedy,
        [root, *cause.culprits],
        cause.source or next((due.source for due in inquiry.due_backwards), None),
        cause.evidence,
        wants_ops=inquiry.lacks_ops and not cause.known,
    )
