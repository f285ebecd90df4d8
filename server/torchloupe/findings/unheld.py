"""Parameters that no optimizer holds, and slots of an optimizer that no module holds."""

from collections.abc import Iterator

import torch
from torch import nn

from .. import wording
from ..inspection import hooks, modules, optimizers, tensors, torch_private
from ..inspection.objects import is_a
from ..inspection.optimizers import Slot
from ..inspection.sources import Source
from ..recording import registrations
from ..recording.history import source_of
from ..recording.record import RECORD
from . import unregistered
from .finding import Evidence, Finding, Severity
from .inquiry import Inquiry, are_twins, storage_of
from .places import at


def parameters(inquiry: Inquiry) -> Iterator[Finding]:
    if not inquiry.optimizers or not inquiry.is_training:
        return
    told = {id(p) for each in unregistered.hidden(inquiry) for p in each.parameters}
    by_model: dict[int, list[torch.Tensor]] = {}
    for key, parameter in inquiry.parameters.items():
        if key not in inquiry.with_gradient or key in inquiry.holders or key in told:
            continue
        if _is_being_trained(inquiry, parameter) and not _is_updated_otherwise(parameter):
            by_model.setdefault(id(inquiry.model_of(parameter)), []).append(parameter)
    for held in by_model.values():
        if not _has_master_copies(inquiry, held):
            yield _unheld(inquiry, held)


def free_parameters(inquiry: Inquiry) -> Iterator[Finding]:
    """Parameters in variables, outside every module, in a loss that trains others."""
    reached = inquiry.due_leaves or (
        inquiry.graph_leaves if inquiry.tops else inquiry.with_gradient
    )
    if not inquiry.is_training or reached.isdisjoint(inquiry.holders):
        return
    held = [
        tensor
        for tensor in inquiry.snapshot.tensors
        if is_a(tensor, nn.Parameter)
        and inquiry.is_variable(tensor)
        and id(tensor) not in inquiry.parameters
        and id(tensor) not in inquiry.holders
        and (id(tensor) in inquiry.due_leaves or tensors.gradient(tensor) is not None)
        and (id(tensor) in reached or (inquiry.due_steps and not inquiry.tops))
        and not torch_private.version(tensor)  # Otherwise something updates it by hand.
        and id(tensor) not in RECORD.registrations
    ]
    by_hand = any(".grad" in c.parts for f in inquiry.frames for s in f.ahead for c in s.chains)
    if held and not by_hand:
        optimizer, it = inquiry.optimizers[-1], "them" if held[1:] else "it"
        yield Finding(
            "not-in-optimizer",
            "warning",
            f"No optimizer holds {inquiry.listed(held)}, so no step changes {it}, although the "
            f"loss gives {it} a gradient.",
            f"Add {it} to {inquiry.name(optimizer)}.",
            held,
            inquiry.step_source(optimizer),
            inquiry.shown([*held, optimizer]),
        )


def _is_being_trained(inquiry: Inquiry, parameter: torch.Tensor) -> bool:
    """Its gradient may instead be left over from an earlier phase."""
    if not tensors.requires_grad(parameter):
        return False
    if id(parameter) in inquiry.due_leaves:
        return True
    calls = next(filter(None, map(inquiry.history.calls_of, inquiry.lineage(parameter))), None)
    if calls is None:
        beside_trained = id(inquiry.model_of(parameter)) in inquiry.models_in_optimizers
        return beside_trained or bool(inquiry.due_steps) or id(parameter) in inquiry.graph_leaves
    born = min(_birth(inquiry, each) or 0 for each in inquiry.optimizers)
    times = [each.time for each in inquiry.backwards[-3:]]
    earliest = max(born, times[0] if len(times) == 3 else 0)
    return bool(times) and any(call.grad and earliest <= call.time < times[-1] for call in calls)


def _is_updated_otherwise(parameter: torch.Tensor) -> bool:
    return any(hook.type == "post_accumulate_grad" for hook in hooks.of_tensor(parameter))


def _has_master_copies(inquiry: Inquiry, held: list[torch.Tensor]) -> bool:
    """Mixed precision and sharding train stand-ins, in another dtype or over the same memory."""
    apart = [s.parameter for _, s in _slots(inquiry) if id(s.parameter) not in inquiry.parameters]
    storages = set(map(storage_of, apart)) - {None}
    dtype = tensors.describe(held[0]).dtype
    wider = [each for each in apart if tensors.describe(each).dtype == "float32" != dtype]
    narrow = dtype in ("float16", "bfloat16")
    return all(storage_of(each) in storages for each in held) or (
        narrow and _size(wider) >= _size(held)
    )


def _size(held: list[torch.Tensor]) -> int:
    return sum(tensors.element_count(tensors.shape(each)) or 0 for each in held)


def _unheld(inquiry: Inquiry, held: list[torch.Tensor]) -> Finding:
    model = inquiry.model_of(held[0])
    trained = [p for p in modules.all_parameters(model) if id(p) in inquiry.holders]
    optimizer = inquiry.holders[id(trained[0])][0] if trained else inquiry.optimizers[-1]
    name, one = inquiry.name(optimizer), len(held) == 1
    it = "it" if one else "them"
    stale = [slot for owner, slot in _orphans(inquiry) if owner is optimizer]
    source = _joined_later(inquiry, held, optimizer)
    why = f"Add {it} to {name}, or freeze {it} with requires_grad_(False) if that is intended."
    remedy = "Create the optimizer after the model is complete." if source or stale else why
    cause = ""
    if source is not None:
        cause = f" {'It was' if one else 'They were'} created{at(source)}, after {name}."
    elif stale:
        cause = f" {name} holds {wording.counted(len(stale), 'tensor')} of no module instead."
    intended = not (source or stale) and _may_be_intended(inquiry, model, held, trained)
    severity: Severity = "note" if intended else "warning"
    what = inquiry.listed(held) + (f" {wording.shape(tensors.shape(held[0]))}" if one else "")
    has = "has a gradient but is" if one else "have gradients but are"
    if tensors.gradient(held[0]) is None:
        has = "will get a gradient but is" if one else "will get gradients but are"
    return Finding(
        "not-in-optimizer",
        severity,
        f"{what} {has} in no optimizer, so no step changes {it}.{cause}",
        remedy,
        held,
        source or inquiry.step_source(optimizer),
        [*inquiry.shown(held), *inquiry.shown([optimizer])],
    )


def _birth(inquiry: Inquiry, optimizer: torch.optim.Optimizer) -> int | None:
    log = inquiry.history.log(optimizer)
    return None if log is None else log.born


def _joined_later(
    inquiry: Inquiry, held: list[torch.Tensor], optimizer: torch.optim.Optimizer
) -> Source | None:
    """Where one of them joined a model that the optimizer was already training."""
    born = _birth(inquiry, optimizer)
    model = inquiry.model_of(held[0])
    shared = any(id(each) in inquiry.holders for each in modules.all_parameters(model))
    for parameter in held if born is not None and (shared or _orphans(inquiry)) else ():
        joined = RECORD.registrations.get(id(parameter))
        if joined and registrations.holder(joined) is parameter and joined.time > (born or 0):
            return source_of(joined.site)
    return None


def _may_be_intended(
    inquiry: Inquiry, model: nn.Module, held: list[torch.Tensor], trained: list[torch.Tensor]
) -> bool:
    """A fixed network that nobody froze costs time and memory, but trains correctly."""
    owners = [owner for owner in map(inquiry.owner, held) if owner is not None]
    if not (inquiry.recorded or inquiry.names.complete) or not any(
        map(modules.is_training, owners)
    ):
        return True
    if not trained:
        others = [inquiry.parameters.get(key) for key in inquiry.holders]
        models = {id(m): m for m in (inquiry.model_of(p) for p in others if p is not None)}
        together = [each for each in models.values() if _trains_now(inquiry, each)]
        return not together or any(are_twins(each, model) for each in together)
    # Training only the last layers, unless the rest was thawed after the optimizer was made.
    order = [id(each) for each in modules.all_parameters(model)]
    thaws = any(
        statement.calls("requires_grad_")
        or any(s.endswith(".requires_grad") for s in statement.stores)
        for frame in inquiry.frames
        for statement in frame.past
    )
    return not thaws and order[-len(trained) :] == [id(each) for each in trained]


def _trains_now(inquiry: Inquiry, model: nn.Module) -> bool:
    """Whether the backward that is due, or else the latest, reaches it."""
    keys = set(map(id, modules.all_parameters(model)))
    if inquiry.due_backwards:
        return not keys.isdisjoint(inquiry.due_leaves)
    if not inquiry.backwards:  # Unrecorded, so its gradients may be old, unless a step is due.
        return bool(inquiry.due_steps) and not keys.isdisjoint(inquiry.with_gradient)
    *earlier, latest = (each.time for each in inquiry.backwards[-2:])
    return any(
        call.grad and max(earlier, default=0) < call.time < latest
        for each in modules.descendants(model)
        for call in inquiry.history.calls_of(each)[-4:]
    )


def slots(inquiry: Inquiry) -> Iterator[Finding]:
    if not (inquiry.is_training and inquiry.with_gradient):
        return
    for optimizer in inquiry.optimizers:
        stale = [slot for owner, slot in _orphans(inquiry) if owner is optimizer]
        live = any(id(s.parameter) in inquiry.with_gradient for s in optimizers.slots(optimizer))
        due = any(optimizers.innermost(step.optimizer) is optimizer for step in inquiry.due_steps)
        if stale and (live or due or _stepped_last(inquiry, optimizer)):
            yield _orphaned(inquiry, optimizer, stale)


def _stepped_last(inquiry: Inquiry, optimizer: torch.optim.Optimizer) -> bool:
    return any(
        each is optimizer and len(step.idle) == len(optimizers.slots(optimizer))
        for each, step in inquiry.history.steps[-1:]
    )


def _slots(inquiry: Inquiry) -> list[tuple[torch.optim.Optimizer, Slot]]:
    return [(each, slot) for each in inquiry.optimizers for slot in optimizers.slots(each)]


def _orphans(inquiry: Inquiry) -> list[tuple[torch.optim.Optimizer, Slot]]:
    return [pair for pair in _slots(inquiry) if _is_orphan(inquiry, pair[1].parameter)]


def _is_orphan(inquiry: Inquiry, parameter: torch.Tensor) -> bool:
    key = id(parameter)
    if key in inquiry.parameters or not is_a(parameter, nn.Parameter):
        return False
    if key in inquiry.graph_leaves or tensors.gradient(parameter) is not None:
        return False
    joined = RECORD.registrations.get(key)
    if joined is not None:
        # The module may live where no variable of the stack leads.
        return registrations.holder(joined) is not parameter
    name = inquiry.names.best(parameter)
    through_optimizer = name is not None and "param_groups" in name.expression
    return through_optimizer and inquiry.names.complete and not inquiry.recorded


def _orphaned(inquiry: Inquiry, optimizer: torch.optim.Optimizer, stale: list[Slot]) -> Finding:
    name, one = inquiry.name(optimizer), len(stale) == 1
    numbers = wording.listed(str(slot.index) for slot in stale)
    shapes = wording.listed(wording.shape(tensors.shape(slot.parameter)) for slot in stale)
    made = RECORD.registrations.get(id(stale[0].parameter))
    kept = [slot.parameter for slot in stale]
    # Dropping a layer leaves harmless slots; replacing one leaves its successor untrained.
    replaced = any(
        key not in inquiry.holders and _is_being_trained(inquiry, inquiry.parameters[key])
        for key in inquiry.with_gradient & inquiry.parameters.keys()
    )
    return Finding(
        "stale-optimizer-slot",
        "warning" if replaced else "note",
        f"Slot {numbers} of {name} still holds a replaced {shapes} parameter, which belongs to no "
        "module and gets no gradient."
        if one
        else f"Slots {numbers} of {name} still hold replaced parameters ({shapes}), which belong "
        "to no module and get no gradient.",
        "Create the optimizer after the model is complete.",
        [optimizer, *kept],
        inquiry.step_source(optimizer),
        [
            *(Evidence(f"slot {slot.index}", subject=slot.parameter) for slot in stale),
            *(
                [Evidence("created", f"as a module's {made.name}", source_of(made.site))]
                if made
                else []
            ),
        ],
    )
