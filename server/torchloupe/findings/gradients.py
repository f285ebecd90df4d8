"""Trainable parameters that backward does not reach."""

import re
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import nn

from ..inspection import modules, tensors
from ..recording.record import Call
from ..recording.sketches import tensors_in
from . import cuts, origins
from .cuts import Cause
from .finding import Evidence, Finding, Severity
from .inquiry import Inquiry, are_twins
from .places import at

MAX_MODULES = 64

_FOLLOWER = re.compile(r"teacher|target|ema\b|momentum|average|reference|_k\b")


def unreached(inquiry: Inquiry) -> Iterator[Finding]:
    """Modules that are trainable, and that the backward which is due or just ran passes by."""
    due = [each for each in inquiry.due_backwards if each.targets is None]
    if not inquiry.with_gradient or not all(inquiry.is_whole(each.root) for each in due):
        return
    if inquiry.snapshot.thread.running_node is not None or inquiry.snapshot.backward_roots:
        return
    trained = {id(o) for key in inquiry.with_gradient for o in inquiry.holders.get(key, ())}
    notes: list[Finding] = []
    idle = list(_without_gradient(inquiry))
    for module, held in idle[:MAX_MODULES]:
        holders = [o for p in held for o in inquiry.holders.get(id(p), ())]
        # A teacher is in no optimizer, and one side of a GAN is in the other optimizer.
        if inquiry.optimizers and trained.isdisjoint(map(id, holders)):
            continue
        finding = _unreached(inquiry, module, held)
        if finding is not None and finding.severity == "note":
            notes.append(finding)
        elif finding is not None:
            yield finding
    if idle[MAX_MODULES:]:
        inquiry.gaps[f"modules without a gradient: those after the first {MAX_MODULES}"] = None
    yield from notes if len(notes) <= 2 else [_together(notes, all_seen=not idle[MAX_MODULES:])]


def _together(notes: list[Finding], *, all_seen: bool) -> Finding:
    """A mixture of experts leaves many layers out of each step."""
    count = f"{'' if all_seen else 'At least '}{len(notes) - 1:,}"
    return replace(
        notes[0],
        message=f"{notes[0].message} {count} other modules get none either.",
        culprits=[culprit for each in notes for culprit in each.culprits],
        evidence=[Evidence("no gradient", each.message, each.source) for each in notes],
    )


def _without_gradient(inquiry: Inquiry) -> Iterator[tuple[nn.Module, list[torch.Tensor]]]:
    """The largest modules none of whose trainable parameters has had a gradient."""
    had = inquiry.had_gradient
    groups: dict[int, tuple[nn.Module, list[torch.Tensor]]] = {}
    reached = {
        id(m)
        for k in had & inquiry.parameters.keys()
        for m in inquiry.lineage(inquiry.parameters[k])
    }
    for key, parameter in inquiry.parameters.items():
        if key not in had and tensors.requires_grad(parameter):
            around = inquiry.lineage(parameter)
            module = [around[0], *(m for m in around if id(m) not in reached)][-1]
            groups.setdefault(id(module), (module, []))[1].append(parameter)
    yield from groups.values()


def _unreached(inquiry: Inquiry, module: nn.Module, held: list[torch.Tensor]) -> Finding | None:
    call = last_call(inquiry, module)
    ran_before = call and inquiry.backwards and call.time < inquiry.backwards[-1].time
    if call is not None and not (inquiry.due_backwards or ran_before):
        return None  # Its backward is yet to come.
    cause = of_call(inquiry, call) if call else None
    if cause is None and call is not None and inquiry.owner(held[0]) is module:
        cause = cuts.of_leaf(inquiry, held[0])
    alone = id(inquiry.model_of(module)) not in inquiry.models_with_gradient
    stepping = inquiry.due_steps or inquiry.history.steps
    several = inquiry.has_several_backwards
    if cause is None or not cause.feeds_on:
        if alone and not inquiry.optimizers:
            return None
        if inquiry.due_backwards and (several or not inquiry.is_training):
            return None
        cause = not_called(inquiry, module, call)
        severity: Severity = "note"
    else:
        on_purpose = (
            not modules.is_training(module)
            or _is_follower(inquiry, module, cause)
            or (alone and not inquiry.optimizers and cause.code == "grad-mode-off")
        )
        severity = "note" if on_purpose or (several and not stepping) else "warning"
    loss = inquiry.due_backwards[0].expression if inquiry.due_backwards else "the loss"
    return Finding(
        "graph-cut" if cause.code != "no-gradient" else cause.code,
        severity,
        f"{inquiry.listed(held)} get{'s' * (len(held) == 1)} no gradient from {loss}: "
        f"{cause.text}.",
        cause.remedy,
        [*held, module, *cause.culprits],
        cause.source,
        [*cause.evidence, Evidence(inquiry.name(module), subject=module)],
        wants_ops=inquiry.lacks_ops and not cause.known,
    )


def _is_follower(inquiry: Inquiry, module: nn.Module, cause: Cause) -> bool:
    if cause.code != "grad-mode-off" and cause.remedy != cuts.REMEDIES[cuts.DETACH]:
        return False
    # Two stock layers of one size are too common to mean anything.
    return _FOLLOWER.search(inquiry.name(module)) is not None or any(
        other is not module
        and are_twins(module, other)
        and any(id(each) in inquiry.had_gradient for each in modules.all_parameters(other))
        for other in (inquiry.modules if modules.children(module) else ())
    )


def last_call(inquiry: Inquiry, module: nn.Module) -> Call | None:
    """Of the module, or of what it holds if it is a mere container."""
    for each in modules.descendants(module):
        calls = [call for call in inquiry.history.calls_of(each) if not call.in_backward]
        if calls:
            return calls[-1]
    return None


def of_call(inquiry: Inquiry, call: Call) -> Cause | None:
    if call.end is None:
        return None
    if any(each.requires_grad for each in tensors_in(call.output)):
        return cuts.after_call(inquiry, call)
    return origins.of_call(inquiry, call)


def not_called(inquiry: Inquiry, module: nn.Module, call: Call | None) -> Cause:
    name = inquiry.name(module)
    remedy = "Use it in the loss, or freeze or remove it if it is not needed."
    if call is not None:
        site = inquiry.history.call_site(call)
        partly = any(id(p) in inquiry.had_gradient for p in modules.all_parameters(module))
        what = "only its other parameters" if partly else "nothing of it"
        return Cause(
            "no-gradient",
            f"{name} ran{at(site)}, but the loss's graph holds {what}",
            remedy,
            site,
            known=False,
        )
    if not inquiry.recorded or inquiry.history.runs(module):
        return Cause("no-gradient", f"{name} is not in its graph", remedy, known=False)
    return Cause("no-gradient", f"{name} has never been called", remedy)
