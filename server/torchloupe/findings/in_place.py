"""Saved tensors that were changed in place, which backward will refuse."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from .. import wording
from ..inspection import hooks, modules, saved, tensors, torch_private
from ..inspection.graph import Vertex
from ..inspection.objects import is_a
from ..inspection.saved import Saved
from ..recording.sketches import tensors_in
from . import backward, cuts, plans, writers
from .finding import Evidence, Finding, Severity
from .inquiry import Inquiry, is_scalar
from .places import at, place_of

CODE = "modified-in-place"

_FAILED: tuple[Severity, str] = ("error", "Backward failed")
_ERROR = re.compile(
    r"modified by an inplace operation: \[\S+ \[([\d, ]*)\]\](?:, which is output \d+ of (\S+),)?"
    r" is at version (\d+); expected version (\d+)"
)


@dataclass(frozen=True, eq=False)
class _Changed:
    vertex: Vertex
    saved: Saved
    tensor: torch.Tensor
    version: int
    expected: int | None  # Unknown where only the record shows the write.


@dataclass(frozen=True)
class _Error:
    shape: tuple[int, ...]
    node: str | None
    version: int
    expected: int

    def fits(self, changed: _Changed) -> bool:
        return (
            tensors.shape(changed.tensor) == self.shape
            and changed.version == self.version
            and changed.expected in (None, self.expected)
        )


def rule(inquiry: Inquiry) -> Iterator[Finding]:
    errors = [
        _Error(tuple(map(int, re.findall(r"\d+", m[1]))), m[2], int(m[3]), int(m[4]))
        for text in inquiry.errors.texts
        if (m := _ERROR.search(text))
    ]
    groups: dict[tuple[Severity, str], list[tuple[_Changed, str, writers.Writer]]] = {}
    for vertex in inquiry.graph.vertices:
        for changed in _changed(inquiry, vertex):
            fitting = [error for error in errors if error.fits(changed)]
            errors = [error for error in errors if error not in fitting]
            verdict = _FAILED if fitting else _outlook(inquiry, vertex)
            if verdict is not None:
                writer = writers.of_saved(inquiry, vertex, changed.saved, changed.tensor)
                groups.setdefault((verdict[0], writer.text), []).append(
                    (changed, verdict[1], writer)
                )
    for (severity, _), group in groups.items():
        yield _finding(inquiry, severity, group)
    for error in errors:
        yield from _from_error(inquiry, error)


def _changed(inquiry: Inquiry, vertex: Vertex) -> Iterator[_Changed]:
    stale, unchecked = saved.stale_tensors(
        vertex, inquiry.saved(vertex), lambda view: _is_private(inquiry, vertex, view)
    )
    for each in stale:
        assert each.saved.tensor is not None
        yield _Changed(vertex, each.saved, each.saved.tensor, each.version, each.expected)
    for slot in unchecked:
        if slot.tensor is not None and _write_is_recorded(inquiry, vertex, slot.tensor):
            yield _Changed(vertex, slot, slot.tensor, torch_private.version(slot.tensor) or 0, None)


def _is_private(inquiry: Inquiry, vertex: Vertex, view: torch.Tensor) -> bool:
    """For the transposed weight that a stock layer makes in C++ and hands to no one else."""
    call = inquiry.call_of(vertex)
    module = call.log.owner() if call else None
    return (
        module is not None
        and modules.is_stock(module)
        and "forward" not in vars(module)
        and any(p.value is torch_private.view_base(view) for p in modules.parameters(module))
        and any(s.operation == "t" and inquiry.call_of(s) is call for s in vertex.inputs)
        and vertex.operation in ("addmm", "mm")
        and inquiry.names.best(view) is None
        and not hooks.of_tensor(view)
    )


def _write_is_recorded(inquiry: Inquiry, vertex: Vertex, view: torch.Tensor) -> bool:
    base = torch_private.view_base(view)
    if base is None:
        return False
    if (op := inquiry.history.ops.of_vertex(vertex)) is not None:
        # Only a write through the graph's own tensor is sure to have raised the version.
        writes = inquiry.history.ops.writes(view, op)
        return any(each.reads_graph and not each.name.startswith("_fused") for each in writes)
    if writers.step_since(inquiry, vertex, base, counted_only=True) is not None:
        return True
    # A stock layer saves a view of its argument, whose version at the time is on record.
    call = inquiry.call_of(vertex)
    if call is None or not modules.is_stock(call.log.owner()) or inquiry.history.inside(call):
        return False
    return not writers.is_in_place_layer(call) and any(
        given.id == id(base)
        and given.shape == tensors.shape(base)
        and (torch_private.version(base) or 0) > (given.version or 0)
        for given in tensors_in(call.args)
    )


def _outlook(inquiry: Inquiry, vertex: Vertex) -> tuple[Severity, str] | None:
    for due in inquiry.due_backwards:
        if vertex in backward.will_run(inquiry, due):
            return "error", f"The backward of {due.expression} will fail"
    for tensor, top in inquiry.ends:
        fresh = inquiry.is_fresh(top)
        if (fresh or not inquiry.recorded) and vertex in inquiry.under(top):
            severity: Severity = (
                "warning" if fresh and _is_loss(inquiry, tensor, vertex) else "note"
            )
            return severity, f"A backward through {inquiry.name(tensor)} would fail"
    return None


def _is_loss(inquiry: Inquiry, tensor: torch.Tensor, saver: Vertex) -> bool:
    """Rather than a metric of an inference that did not bother with no_grad."""
    name, module = inquiry.names.best(tensor), place_of(inquiry, saver).module
    if name is None or not is_scalar(tensor):
        return False
    training = module is None or modules.is_training(module)
    return any(
        cuts.feeds(
            frame, name.expression, lambda s: plans.differentiates(s) or (training and s.returns)
        )
        for frame in inquiry.frames
        if frame.value_of(name.expression) is tensor
    )


def _finding(
    inquiry: Inquiry, severity: Severity, group: list[tuple[_Changed, str, writers.Writer]]
) -> Finding:
    first, outlook, writer = group[0]
    place = place_of(inquiry, first.vertex)
    named = [writers.named_alias(inquiry, changed.tensor) for changed, _, _ in group]
    role = "its output" if writers.is_result(first.saved) else "its input"
    what = role if named[0] is None else inquiry.name(named[0])
    versions = "" if first.expected is None else f" at version {first.expected}"
    more = f" {wording.counted(len(group) - 1, 'other saved tensor')} too." if group[1:] else ""
    saver = first.vertex.name + (
        f" of {inquiry.name(place.module)}" if place.module is not None else ""
    )
    evidence = [
        Evidence("saved by", f"{first.vertex.name}, {place.text}", place.source),
        Evidence("written by", writer.text, writer.source),
        Evidence(f"saved {first.saved.label}", subject=first.tensor),
    ]
    evidence += [
        Evidence(
            "also",
            f"{inquiry.name(name if name is not None else c.tensor)}, saved by {c.vertex.name}",
        )
        for (c, _, _), name in zip(group[1:], named[1:], strict=True)
    ]
    return Finding(
        CODE,
        severity,
        f"{outlook}: {saver} saved {what}{versions}, and {writer.text}{at(writer.source)} "
        f"has since changed it in place to version {first.version}.{more}",
        writer.remedy,
        [*place.culprits, *(each for each in named if each is not None), *writer.culprits],
        writer.source or place.source,
        evidence,
        wants_ops=inquiry.lacks_ops and writer.source is None,
        vertices=[changed.vertex for changed, _, _ in group],
    )


def _from_error(inquiry: Inquiry, error: _Error) -> Iterator[Finding]:
    """For a node that is gone or hides its slots: the named tensors that fit the error's text."""
    fitting = [
        tensor
        for tensor in inquiry.snapshot.tensors
        if torch_private.version(tensor) == error.version
        and tensors.shape(tensor) in (error.shape, error.shape[::-1])
        and (tensors.shape(tensor) == error.shape or is_a(tensor, torch.nn.Parameter))
    ]
    origin = f", an output of {error.node}," if error.node else ""
    verdict = f"Of the tensors that the stack reaches, that fits {inquiry.listed(fitting)}."
    yield Finding(
        CODE,
        "error" if inquiry.errors.raised is not None else "note",
        f"Backward failed because a {wording.shape(error.shape)} tensor{origin} was saved at "
        f"version {error.expected} and changed to {error.version}. "
        + (verdict if fitting else "No tensor that the stack reaches fits that."),
        "Stop on the line of the backward call, where the graph is still whole.",
        fitting,
        evidence=[Evidence(inquiry.name(tensor), subject=tensor) for tensor in fitting],
        wants_ops=inquiry.lacks_ops,
    )
