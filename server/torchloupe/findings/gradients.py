"""Parameters and loss terms that backward does not reach, and why any `.grad` is None."""

from collections.abc import Iterator

import torch
from torch import nn

from ..inspection import modules, tensors
from ..inspection.graph import Vertex
from ..inspection.objects import is_a
from ..inspection.statements import Statement
from ..recording.history import source_of
from ..recording.record import Call
from ..recording.sketches import tensors_in
from . import cuts, origins, plans
from .cuts import Cause
from .finding import Evidence, Finding, Severity
from .frames import Frame
from .inquiry import Inquiry, at, is_scalar

MAX_FINDINGS = 5
MAX_TERMS = 32

_SUMMING = ("add", "sub", "mul", "div", "neg", "rsub")


def unreached(inquiry: Inquiry) -> Iterator[Finding]:
    """Modules that are trainable, and that the backward which is due or just ran passes by."""
    due = [each for each in inquiry.due_backwards if each.targets is None]
    if not inquiry.with_gradient or not all(inquiry.is_whole(each.root) for each in due):
        return
    if inquiry.snapshot.thread.running_node is not None or inquiry.snapshot.backward_roots:
        return
    trained = {id(o) for key in inquiry.with_gradient for o in inquiry.holders.get(key, ())}
    found = 0
    for module, held in _without_gradient(inquiry):
        holders = [o for p in held for o in inquiry.holders.get(id(p), ())]
        # A teacher is in no optimizer, and one side of a GAN is in the other optimizer.
        if inquiry.optimizers and trained.isdisjoint(map(id, holders)):
            continue
        if (finding := _unreached(inquiry, module, held)) is not None:
            yield finding
            found += 1
        if found == MAX_FINDINGS:
            return


def _without_gradient(inquiry: Inquiry) -> Iterator[tuple[nn.Module, list[torch.Tensor]]]:
    """The largest modules none of whose trainable parameters has had a gradient."""
    had = set(inquiry.with_gradient)
    for optimizer, step in inquiry.history.steps:
        had.update(k for k, o in inquiry.holders.items() if k not in step.idle and optimizer in o)
    groups: dict[int, tuple[nn.Module, list[torch.Tensor]]] = {}
    reached = {id(m) for k in had & inquiry.parameters.keys() for m in inquiry.lineage(inquiry.parameters[k])}
    for key, parameter in inquiry.parameters.items():
        if key not in had and tensors.requires_grad(parameter):
            around = inquiry.lineage(parameter)
            module = [around[0], *(m for m in around if id(m) not in reached)][-1]
            groups.setdefault(id(module), (module, []))[1].append(parameter)
    yield from groups.values()


def _unreached(inquiry: Inquiry, module: nn.Module, held: list[torch.Tensor]) -> Finding | None:
    call = _last_call(inquiry, module)
    ran_before = call and inquiry.backwards and call.time < inquiry.backwards[-1].time
    if call is not None and not (inquiry.due_backwards or ran_before):
        return None  # Its backward is yet to come.
    cause = _of_call(inquiry, call) if call else None
    alone = not any(id(p) in inquiry.with_gradient for p in modules.all_parameters(inquiry.model_of(module)))
    stepping = inquiry.due_steps or inquiry.history.steps
    several = sum(map(plans.differentiates, _statements(inquiry))) > 1
    if cause is None or not cause.feeds_on:
        if alone and not inquiry.optimizers:
            return None
        if inquiry.due_backwards and (several or not stepping):
            return None
        cause = cause or _not_called(inquiry, module, call)
        severity: Severity = "note"
    else:
        on_purpose = not modules.is_training(module) or (
            alone and not inquiry.optimizers and cause.remedy != cuts.REMEDIES[cuts.DISCRETE]
        )
        severity = "note" if on_purpose or (several and not stepping) else "warning"
    loss = inquiry.due_backwards[0].expression if inquiry.due_backwards else "the loss"
    return Finding(
        "graph-cut" if cause.code != "no-gradient" else cause.code,
        severity,
        f"{inquiry.listed(held)} get{'s' * (len(held) == 1)} no gradient from {loss}: {cause.text}.",
        cause.remedy,
        [*held, module, *cause.culprits],
        cause.source,
        [*cause.evidence, Evidence(inquiry.name(module), subject=module)],
        wants_ops=inquiry.lacks_ops and not cause.known,
    )


def _statements(inquiry: Inquiry) -> Iterator[Statement]:
    return (statement for frame in inquiry.frames for statement in frame.body.statements)


def _last_call(inquiry: Inquiry, module: nn.Module) -> Call | None:
    """Of the module, or of what it holds if it is a mere container."""
    for each in modules.descendants(module):
        calls = [call for call in inquiry.history.calls_of(each) if not call.in_backward]
        if calls:
            return calls[-1]
    return None


def _of_call(inquiry: Inquiry, call: Call) -> Cause | None:
    if call.end is None:
        return None
    if any(each.requires_grad for each in tensors_in(call.output)):
        return cuts.after_call(inquiry, call)
    return origins.of_call(inquiry, call)


def _not_called(inquiry: Inquiry, module: nn.Module, call: Call | None) -> Cause:
    name = inquiry.name(module)
    remedy = "Use it in the loss, or freeze or remove it if it is not needed."
    if call is not None:
        site = inquiry.history.call_site(call)
        partly = any(id(p) in inquiry.with_gradient for p in modules.all_parameters(module))
        what = "its forward does not use them" if partly else "the loss's graph lacks its output"
        return Cause("no-gradient", f"{name} ran{at(site)}, but {what}", remedy, site, known=False)
    if inquiry.history.level == "off" or inquiry.history.late or inquiry.history.runs(module):
        return Cause("no-gradient", f"{name} is not in its graph", remedy, known=False)
    return Cause("no-gradient", f"{name} has never been called", remedy)


def constant_terms(inquiry: Inquiry) -> Iterator[Finding]:
    """A term that was added to the loss as a constant, though it was computed with a graph."""
    losses = [(due.frame, due.expression, due.root) for due in inquiry.due_backwards]
    for frame in inquiry.frames:  # Also after the backward.
        for statement in filter(plans.differentiates, frame.past):
            first = frame.resolve(statement.chains[0])
            losses += [(frame, first.expression, first.value)] if first.rest == ["backward"] else []
    for frame, expression, loss in losses:
        top = inquiry.top(loss)
        constants = _constant_additions(top) if top and is_scalar(loss) else []
        cause = _cut_term(inquiry, frame, expression, loss, constants) if constants else None
        if cause is not None:
            term = inquiry.name(cause.culprits[0]) if cause.culprits else "A term"
            yield Finding(
                "graph-cut",
                "warning",
                f"{term} is added to {expression} as a constant, so it changes the value but no "
                f"gradient: {cause.text}.",
                cause.remedy,
                cause.culprits or [loss],
                cause.source,
                cause.evidence,
                vertices=constants,
            )
            return


def _constant_additions(top: Vertex) -> list[Vertex]:
    """Among the scalar sums at the very end of a loss, those with one operand in no graph."""
    found, pending = [], [top]
    while pending and len(found) + len(pending) < MAX_TERMS:
        vertex = pending.pop()
        if vertex.operation in _SUMMING and tensors.element_count(vertex.shape(0)) == 1:
            single = len(vertex.inputs) == 1
            found += [vertex] if single and vertex.operation in ("add", "sub") else []
            # In a product of two results, a constant inside either one scales the other's gradient.
            pending += vertex.inputs if single or vertex.operation in ("add", "sub") else []
    return found


def _cut_term(
    inquiry: Inquiry, frame: Frame, expression: str, loss: torch.Tensor, additions: list[Vertex]
) -> Cause | None:
    ops = inquiry.history.ops
    for op in filter(None, map(ops.of_vertex, additions)):
        recent = [each for each in ops.all if each.time < op.time][-MAX_TERMS:]
        behind = ops.reach(ops.sources(op), lambda o: [] if o.reads_graph else ops.sources(o))
        for each in reversed(recent):
            same_line = source_of(each.site) == source_of(op.site)
            kind = cuts.kind_of_op(each)
            if (kind == cuts.NUMBER and same_line) or (kind == cuts.DETACH and each in behind):
                return cuts.of_op(inquiry, each, kind)
    below = inquiry.under(inquiry.top(loss))
    pending = [frame.assignment(expression)]
    for _ in range(MAX_TERMS):
        statement = pending.pop(0) if pending else None
        if statement is None:
            continue
        for cutter in cuts.cutters(statement, None):
            term = frame.value_of(cutter.of) if cutter.of else None
            outside = (top := inquiry.top(term)) is not None and top not in below
            named_term = is_a(term, torch.Tensor) and is_scalar(term) and outside
            if cutter.kind != cuts.DISCRETE and (named_term or _is_weight_penalty(frame, statement, cutter)):
                return cuts.of_statement(frame, statement, cutter)
        for found in map(frame.resolve, statement.chains):
            value = found.value
            if type(value) is float or (is_a(value, torch.Tensor) and is_scalar(value)):
                pending.append(frame.assignment(found.expression, statement))
    return None


def _is_weight_penalty(frame: Frame, statement: Statement, cutter: cuts.Cutter) -> bool:
    """For a number taken from a term that has no variable, but is computed from a graph."""
    used = [frame.resolve(chain).value for chain in statement.chains]
    from_graph = any(is_a(v, torch.Tensor) and tensors.requires_grad(v) and not is_scalar(v) for v in used)
    return cutter.kind == cuts.NUMBER and cutter.of is None and from_graph


def read_none(inquiry: Inquiry) -> Iterator[Finding]:
    """The line at the stop reads a `.grad` that is None."""
    for frame in inquiry.frames[:1]:
        statement = frame.current
        tests_it = len(statement.following) > 1
        for found in map(frame.resolve, () if tests_it else statement.chains):
            tensor = found.value
            if found.rest[:1] == ["grad"] and is_a(tensor, torch.Tensor):
                if tensors.gradient(tensor) is None and not tensors.may_be_stale_view(tensor):
                    yield why_none(inquiry, tensor, found.expression)
                    return


def why_none(inquiry: Inquiry, tensor: torch.Tensor, name: str) -> Finding:
    cause = _why_none(inquiry, tensor, name)
    certain = cause.code == "not-a-leaf" and not tensors.retains_grad(tensor)
    return Finding(
        cause.code,
        "warning" if certain else "note",
        f"{name}.grad is None: {cause.text}.",
        cause.remedy,
        [tensor, *cause.culprits],
        cause.source,
        cause.evidence,
        wants_ops=inquiry.lacks_ops and not cause.known,
    )


def _why_none(inquiry: Inquiry, tensor: torch.Tensor, name: str) -> Cause:
    if not tensors.requires_grad(tensor):
        return _requires_no_grad(inquiry, tensor, name)
    if not tensors.is_leaf(tensor):
        return _not_a_leaf(inquiry, tensor, name)
    users = [(t, top) for t, top in inquiry.ends if any(v.variable is tensor for v in inquiry.under(top))]
    owner = inquiry.owner(tensor)
    call = _last_call(inquiry, owner) if owner is not None else None
    if call and id(tensor) not in inquiry.with_gradient and (cause := _of_call(inquiry, call)):
        return cause
    losses = [(t, top) for t, top in users if is_scalar(t)] or users
    if id(tensor) in inquiry.with_gradient or any(inquiry.is_fresh(top) for _, top in losses):
        text = f"it is in the graph of {inquiry.name(losses[0][0])}, whose backward has not run yet"
        return Cause("no-gradient", text, "Step past the backward call.")
    if any(is_scalar(t) for t, _ in losses):
        return Cause(
            "no-gradient",
            f"it is in the graph of {inquiry.name(losses[0][0])}, so either that has had no "
            "backward, or zero_grad has cleared the gradient since",
            "Look between backward and zero_grad. torch.autograd.grad never sets .grad.",
        )
    if users:
        text = f"it leads to {inquiry.listed(t for t, _ in users)}, but to no loss that the stack reaches"
        return Cause("no-gradient", text, "Use that result in the loss.", known=False)
    if owner is not None and call is None:
        return _not_called(inquiry, owner, None)
    unsure = inquiry.graph.cut or not inquiry.tops
    return Cause(
        "no-gradient",
        "no graph that the stack reaches shows it" if unsure else "no graph that the stack reaches uses it",
        "Stop on the line of the backward call, where the loss's graph can be checked.",
        known=False,
    )


def _requires_no_grad(inquiry: Inquiry, tensor: torch.Tensor, name: str) -> Cause:
    if is_a(tensor, nn.Parameter):
        return Cause("no-gradient", "it is frozen (requires_grad is False)", f"Call {name}.requires_grad_().")
    cause = origins.of_missing_graph(inquiry, tensor) if inquiry.snapshot.thread.grad_enabled else None
    if cause is not None and cause.known:
        return Cause(**{**vars(cause), "text": f"it does not require grad, because {cause.text}"})
    if not tensors.describe(tensor).dtype.startswith(("float", "bfloat", "complex")):
        text = "it holds integers or booleans, which have no gradient"
        return Cause("no-gradient", text, "Take the gradient of a floating-point tensor near it.")
    remedy = f"If it is an input, call {name}.requires_grad_() before it is used."
    return Cause("no-gradient", "it does not require grad", remedy)


def _not_a_leaf(inquiry: Inquiry, tensor: torch.Tensor, name: str) -> Cause:
    top = inquiry.top(tensor)
    place = inquiry.place(top) if top else None
    made = ""
    if top is not None and place is not None:
        maker = inquiry.name(place.module) if place.module else top.operation
        made = f", as {maker} made it ({top.name})"
    if tensors.retains_grad(tensor):
        text = "it retains its gradient, but no backward has reached it yet"
        return Cause("no-gradient", text, "Step past the backward call, and check that the loss uses it.")
    converted = top is not None and top.operation == "to_copy" and len(inquiry.under(top)) == 2
    return Cause(
        "not-a-leaf",
        f"it is not a leaf{made}, and backward discards the gradients of such tensors",
        "Create it with its final dtype and device, or call requires_grad_() after .to()."
        if converted
        else f"Call {name}.retain_grad() before backward.",
        place.source if place else None,
        place.culprits if place else (),
    )
