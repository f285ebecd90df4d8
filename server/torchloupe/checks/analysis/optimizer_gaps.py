"""Where a model and its optimizers do not match: parameters that one has and the other lacks."""

import torch
from torch import nn

from ...inspection.nn import hooks, optimizers
from ...inspection.nn.optimizers import Slot
from ...inspection.python.objects import is_a
from ...inspection.tensors import metadata
from ...recording import registrations
from ...recording.record import RECORD
from ..context.rule_context import RuleContext


def untrained(context: RuleContext) -> list[torch.Tensor]:
    """The parameters that are getting gradients, and that nothing updates."""
    training = context.training
    return [
        parameter
        for key, parameter in training.parameters.items()
        if key in training.with_gradient
        and key not in training.in_optimizers
        and _gets_new_gradients(context, parameter)
        and not any(hook.type == "post_accumulate_grad" for hook in hooks.of_tensor(parameter))
    ]


def replaced(context: RuleContext) -> dict[int, list[Slot]]:
    """By an optimizer's id, its parameters that no module has any more."""
    in_graph = {id(leaf.variable) for leaf in context.graph.walked.leaves}
    found = {}
    for optimizer in context.training.optimizers:
        held = (each for each in optimizers.parameters(optimizer) if id(each) not in in_graph)
        gone = {id(each) for each in held if _is_replaced(context, each)}
        slots = optimizers.slots(optimizer) if gone else []
        found[id(optimizer)] = [slot for slot in slots if id(slot.parameter) in gone]
    return found


def made_at(context: RuleContext, optimizer: torch.optim.Optimizer) -> int | None:
    log = context.history.log(optimizer)
    return None if log is None else log.born


def _gets_new_gradients(context: RuleContext, parameter: torch.Tensor) -> bool:
    """Its gradient may instead be left over from an earlier phase."""
    training, names = context.training, context.names
    if not metadata.requires_grad(parameter) or id(parameter) in training.due_leaves:
        return metadata.requires_grad(parameter)
    calls = next(filter(None, map(context.history.calls_of, names.enclosing(parameter))), None)
    if calls is None:
        return (
            bool(context.calls.due_steps)
            or id(names.model_of(parameter)) in context.once(_models_in_optimizers)
            or any(leaf.variable is parameter for leaf in context.graph.walked.leaves)
        )
    made = min((made_at(context, each) or 0 for each in training.optimizers), default=0)
    times = [each.time for each in training.backwards[-3:]]
    earliest = max(made, times[0] if len(times) == 3 else 0)
    return bool(times) and any(call.grad and earliest <= call.time < times[-1] for call in calls)


def _models_in_optimizers(context: RuleContext) -> dict[int, nn.Module]:
    return context.training.models_of(context.training.in_optimizers)


def _is_replaced(context: RuleContext, parameter: torch.Tensor) -> bool:
    if id(parameter) in context.training.parameters or not is_a(parameter, nn.Parameter):
        return False
    if metadata.gradient(parameter) is not None:
        return False
    if (joined := RECORD.registrations.get(id(parameter))) is not None:
        # The module may live where no variable of the stack leads.
        return registrations.holder(joined) is not parameter
    # Without a record, it must be nowhere but in the list of the optimizer's group.
    index = context.names.index
    elsewhere = index.is_variable(parameter) or len(index.containers(parameter)) != 1
    return not (elsewhere or context.graph.is_recorded) and index.complete
