"""The gradients are cleared between backward and the step, so the step has nothing to apply.

It makes no difference whether the optimizer, the model or your own loop clears them, nor whether a
`GradScaler` or a trainer makes the step. Clearing them only now and then, to skip a bad batch, is
not reported once a step has had its gradients.

```diff
 model = nn.Linear(4, 1)
 optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
 loss = model(torch.randn(3, 4)).square().mean()
+optimizer.zero_grad()
 loss.backward()
-optimizer.zero_grad()
 optimizer.step()  # stop
```
"""

import math
from collections.abc import Iterable, Iterator
from functools import partial

import torch
from torch import nn

from ....history.history import source_of
from ....inspection.bytecode import trees
from ....inspection.bytecode.body import Statement, must_reach, reachable
from ....inspection.nn import modules, optimizers
from ....inspection.python.objects import is_a
from ....inspection.python.sources import Source
from ....inspection.tensors import metadata
from ....recording.record import Event
from ...context import training_calls
from ...context.functions import KnownFunction, RunningFunction
from ...context.rule_context import RuleContext
from ...finding import Finding, Severity, at

CODE = "gradients-cleared-before-step"
REPLACES = ("no-gradient", "graph-cut")


def check(context: RuleContext) -> Iterator[Finding]:
    for optimizer in context.training.optimizers:
        found = _in_code(context, optimizer) or _recorded(context, optimizer)
        if found is not None:
            severity, source = found
            name = context.names.of(optimizer)
            how = f" by zero_grad(){at(source)}" if source else ""
            fine = " If this batch is skipped on purpose, this is fine." * (severity == "note")
            held = optimizers.parameters(optimizer)
            if early := _step_before_backward(context, optimizer):
                message = f"{name} steps before backward, so it never has gradients to apply."
                fix = "Call zero_grad(), then backward(), then step()."
                yield Finding(severity, message, fix, [optimizer, *held], early.source)
                continue
            yield Finding(
                severity,
                f"The gradients are cleared{how} between backward and the step of {name}, so the "
                "step has nothing to apply.",
                f"Clear them before backward, or after the step.{fine}",
                [optimizer, *held],
                source or context.training.step_source(optimizer),
            )


def _step_before_backward(
    context: RuleContext, optimizer: torch.optim.Optimizer
) -> Statement | None:
    """In a loop, those gradients are cleared on the way round to the next step."""
    for frame in context.code.frames:
        steps = [s for s, _, each in training_calls.step_calls(frame) if each is optimizer]
        backwards = training_calls.backward_calls(frame)
        if steps and backwards and all(steps[-1].start < each.start for each, _ in backwards):
            return steps[-1]
    return None


def _in_code(
    context: RuleContext, optimizer: torch.optim.Optimizer
) -> tuple[Severity, Source | None] | None:
    """One function always does the three in that order. This needs no record."""
    for frame in context.code.frames:
        steps = [s for s, _, each in training_calls.step_calls(frame) if each is optimizer]
        refills = partial(training_calls.may_set_gradients, frame)
        calls = training_calls.backward_calls(frame)
        backwards = [statement for statement, call in calls if frame.name(call) != "grad"]
        for clearing in sorted(reachable(backwards, steps.__contains__), key=lambda s: s.start):
            if _clears(context, frame, clearing, optimizer):
                around = reachable(backwards, [clearing, *steps].__contains__)
                if any(must_reach(clearing, s, refills) and s not in around for s in steps):
                    return "warning", clearing.source
    return None


def _clears(
    context: RuleContext,
    frame: RunningFunction,
    statement: Statement,
    optimizer: torch.optim.Optimizer,
) -> bool:
    held = context.training.held[id(optimizer)]
    for owner in (frame.value(trees.receiver(call)) for call in statement.methods("zero_grad")):
        if is_a(owner, nn.Module) and held <= set(map(id, modules.all_parameters(owner))):
            return True
        if is_a(owner, torch.optim.Optimizer) and optimizers.innermost(owner) is optimizer:
            return True
    return False


def _recorded(
    context: RuleContext, optimizer: torch.optim.Optimizer
) -> tuple[Severity, Source | None] | None:
    """Every step on record, and the one that is due, has lost the gradients of its backward."""
    training = context.training
    ends: list[float] = [step.time for step in training.steps_of(optimizer)]
    ends += [math.inf] * (id(optimizer) in context.calls.due_steps)
    backwards = [[each for each in training.backwards if each.time < end][-1:] for end in ends]
    rounds = [(own[0], end) for own, end in zip(backwards, ends, strict=True) if own]
    clearings = [_clearing(context, optimizer, backward.time, end) for backward, end in rounds]
    if not rounds:
        return None
    if (latest := clearings[-1]) and all(clearings):
        # One step proves little if an `if` can have chosen to clear.
        sites = (latest.site, rounds[-1][0].site)
        functions = [*context.code.frames, *(context.code.at(site)[0] for site in sites)]
        is_sure = rounds[1:] or not any(_branches(each.body.statements) for each in functions)
        is_current = latest is context.history.training.of_kind("zero_grad", "backward")[-1]
        is_zero = is_current and not latest.to_none and _are_zero(context, optimizer)
        if training.steps_idle(optimizer) or is_zero:
            return "warning" if is_sure else "note", source_of(latest.site)
        return None
    # By hand, as with `p.grad = None`. The code, or else the loss's graph, shows that.
    held, backward = training.held[id(optimizer)], rounds[-1][0]
    if backward is not training.backwards[-1]:
        return None
    places = _between(context, backward, optimizer)
    is_spelled = any(_clears_by_hand(*each) for each in places)
    is_certain = is_spelled and not _branches(statement for _, statement in places)
    if training.steps_idle(optimizer):
        reached = is_spelled or context.graph.leaf_ids(context.calls.past_backwards) & held
        if reached and all(held <= step.idle for step in training.steps_of(optimizer)):
            return "warning" if is_certain or rounds[1:] else "note", None
    elif is_spelled and ends[-1] == math.inf and _are_zero(context, optimizer):
        return "warning" if is_certain else "note", None
    return None


def _branches(statements: Iterable[Statement]) -> bool:
    """A `for` is no choice: what follows it takes an item of the value that it tests."""
    for branch in (each for each in statements if each.kind == "branch"):
        after = (tree for each in branch.following for tree in each.expressions)
        items = (t for t in after if isinstance(t, trees.Computed) and t.symbol == "item")
        if not any(branch.value in item.parts for item in items):
            return True
    return False


def _clearing(
    context: RuleContext, optimizer: torch.optim.Optimizer, after: int, before: float
) -> Event | None:
    """The first after that backward, unless a step has used its gradients by then."""
    steps = [step.time for step in context.training.steps_of(optimizer) if step.time > after]
    held, end = context.training.held[id(optimizer)], min([before, *steps])
    events = context.history.training.of_kind("zero_grad")
    return next((e for e in events if after < e.time < end and held & e.cleared), None)


def _between(
    context: RuleContext, backward: Event, optimizer: torch.optim.Optimizer
) -> list[tuple[KnownFunction, Statement]]:
    """The statements between the two in one function, and those of the functions that they call."""
    function, first = context.code.at(backward.site)
    step = context.training.step_source(optimizer)
    between = reachable([first], lambda each: each.source == step)
    if all(each.source != step for each in between):
        return []
    callees = filter(None, (function.callee(call) for each in between for call in each.calls))
    return [(function, s) for s in between] + [(f, s) for f in callees for s in f.body.statements]


def _clears_by_hand(function: KnownFunction, statement: Statement) -> bool:
    if function.name(statement.target) == "grad":
        return function.value(statement.value) is None
    return bool(function.calls(statement, "zero_") and function.reads(statement, "grad"))


def _are_zero(context: RuleContext, optimizer: torch.optim.Optimizer) -> bool:
    gradients = list(map(metadata.gradient, optimizers.parameters(optimizer)))
    present, scanner = [each for each in gradients if each is not None], context.scanner
    return all(scanner.state(g) and not scanner.first(g, torch.Tensor.bool) for g in present)
