"""A parameter gets gradients, and no optimizer holds it, so it never changes.

A second network was left out, or a layer was replaced, unfrozen or created after the optimizer was.

It is only a note for a network that may be fixed on purpose: one in eval mode, one that has nearly
the weights of a network that trains, the layers before a head that trains, or one that your own
loop updates. A network that has a term of the loss to itself is not taken to be fixed.

```diff
 encoder, decoder = nn.Linear(4, 8), nn.Linear(8, 1)
-optimizer = torch.optim.Adam(decoder.parameters())
+optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()])
 loss = decoder(encoder(torch.randn(3, 4))).sum()
 loss.backward()
 optimizer.step()  # stop
```
"""

from collections.abc import Iterator

import torch
from torch import nn

from .... import wording
from ....history import weight_history
from ....history.build_sites import built_at
from ....history.history import source_of
from ....inspection import torch_private
from ....inspection.autograd.graph import Node, upstream
from ....inspection.nn import modules, optimizers
from ....inspection.python.objects import is_a
from ....inspection.tensors import metadata
from ....recording import registrations
from ....recording.record import RECORD
from ...analysis import optimizer_gaps
from ...analysis.gradients import graph_cuts, manual_updates
from ...context.graph_facts import is_sum, storage_of
from ...context.rule_context import RuleContext
from ...finding import Evidence, Finding, at

CODE = "not-in-optimizer"
REPLACES = ("no-gradient",)


def check(context: RuleContext) -> Iterator[Finding]:
    if not context.training.optimizers or not context.training.is_training:
        return
    by_model: dict[int, list[torch.Tensor]] = {}
    for parameter in context.once(optimizer_gaps.untrained):
        by_model.setdefault(id(context.names.model_of(parameter)), []).append(parameter)
    for held in by_model.values():
        if not _has_master_copies(context, held):
            model = context.names.model_of(held[0])
            yield _finding(context, held, modules.all_parameters(model), model)
    if held := _outside_modules(context):
        yield _finding(context, held, [], None)


def _outside_modules(context: RuleContext) -> list[torch.Tensor]:
    """Parameters in variables, in a loss that trains others."""
    training, graph = context.training, context.graph
    in_graph = {id(leaf.variable) for leaf in graph.walked.leaves}
    reached = training.due_leaves or (in_graph if graph.results else training.with_gradient)
    held: list[torch.Tensor] = [
        tensor
        for tensor in (context.snapshot.tensors if reached & training.in_optimizers else ())
        if is_a(tensor, nn.Parameter)
        and context.names.is_variable(tensor)
        and (key := id(tensor)) not in training.parameters
        and key not in training.in_optimizers
        and key not in RECORD.registrations
        and (key in training.due_leaves or metadata.gradient(tensor) is not None)
        and (key in reached or (context.calls.due_steps and not graph.results))
        and not torch_private.version(tensor)  # Otherwise something updates it by hand.
    ]
    by_hand = held and any(f.reads(s, "grad") for f in context.code.frames for s in f.ahead)
    return [] if by_hand else held


def _has_master_copies(context: RuleContext, held: list[torch.Tensor]) -> bool:
    """Mixed precision and sharding train stand-ins, in another dtype or over the same memory."""
    trained = (p for each in context.training.optimizers for p in optimizers.parameters(each))
    apart = [each for each in trained if id(each) not in context.training.parameters]
    if set(map(storage_of, held)) <= set(map(storage_of, apart)) - {None}:
        return True
    wide = [each for each in apart if metadata.describe(each).dtype == "float32"]
    is_narrow = metadata.describe(held[0]).dtype in ("float16", "bfloat16")
    return is_narrow and _size(wide) >= _size(held)


def _size(held: list[torch.Tensor]) -> int:
    return sum(metadata.element_count(metadata.shape(each)) or 0 for each in held)


def _finding(
    context: RuleContext,
    held: list[torch.Tensor],
    beside: list[torch.Tensor],
    model: nn.Module | None,
) -> Finding:
    training, names = context.training, context.names
    trained = [each for each in beside if id(each) in training.in_optimizers]
    optimizer = (training.optimizers_of(*trained) or training.optimizers[-1:])[0]
    stale = context.once(optimizer_gaps.replaced)[id(optimizer)] if beside else []
    # Where one of them joined a model that the optimizer was already training.
    made = optimizer_gaps.made_at(context, optimizer) if trained or stale else None
    joins = (RECORD.registrations.get(id(each)) for each in held if made is not None)
    later = (j for j, p in zip(joins, held, strict=False) if j and registrations.holder(j) is p)
    source = next((source_of(each.site) for each in later if each.time > (made or 0)), None)
    if source is not None and not trained and _is_built_after(model, made or 0):
        source = next(map(source_of, built_at(model)), source)
    name, one = names.of(optimizer), len(held) == 1
    it, cause = "it" if one else "them", ""
    fix = f"Add {it} to {name}, or freeze {it} with requires_grad_(False) if that is intended."
    unused: list[torch.Tensor] = []
    if source is not None or stale:
        fix = "Create the optimizer after the model is complete."
    if source is not None:
        cause = f" {'It was' if one else 'They were'} created{at(source)}, after {name}."
    elif stale:
        cause = f" {name} holds {wording.counted(len(stale), 'tensor')} of no module instead."
    elif not trained and (idle := _never_called(context, optimizer, held)) is not None:
        cause = f" {name} holds those of {names.of(idle)}, which has never been called."
        source = next(map(source_of, built_at(optimizer)), None)
        fix, unused = (
            f"Give {name} the parameters of {names.of(model)}.",
            modules.all_parameters(idle),
        )
    is_meant = not cause and model is not None and _may_be_meant(context, model, held, trained)
    what = names.listed(held) + (f" {wording.shape(metadata.shape(held[0]))}" if one else "")
    has = "will get" if metadata.gradient(held[0]) is None else "has" if one else "have"
    return Finding(
        "note" if is_meant else "warning",
        f"{what} {has} {'a gradient but is' if one else 'gradients but are'} in no optimizer, so "
        f"no step changes {it}.{cause}",
        fix,
        [*held, *unused],
        source
        or training.step_source(optimizer)
        or next(map(source_of, built_at(optimizer)), None),
        [Evidence(name, subject=optimizer)],
    )


def _is_built_after(model: nn.Module | None, time: int) -> bool:
    """Rather than given new parameters by a load."""
    return not any(each is model and load.time > time for each, load in weight_history.loads())


def _never_called(
    context: RuleContext, optimizer: torch.optim.Optimizer, held: list[torch.Tensor]
) -> nn.Module | None:
    """The other model that the only optimizer was given."""
    training = context.training
    keys = training.held[id(optimizer)]
    if training.optimizers[1:] or not context.graph.is_recorded or keys & training.had_gradient:
        return None
    others = list(training.models_of(keys).values())
    logs = (context.history.log(each) for model in others for each in modules.descendants(model))
    if any(log and log.runs for log in logs) or manual_updates.is_updated_by_hand(context, held):
        return None
    return next(iter(others), None)


def _may_be_meant(
    context: RuleContext, model: nn.Module, held: list[torch.Tensor], trained: list[torch.Tensor]
) -> bool:
    """A fixed network that nobody froze costs time and memory, but trains correctly."""
    training = context.training
    owners = (owner for each in held for owner in context.names.enclosing(each)[:1])
    all_known = context.graph.is_recorded or context.names.index.complete
    if not all_known or not any(map(modules.is_training, owners)):
        return True
    if manual_updates.is_updated_by_hand(context, held):
        return True
    if _has_own_term(context, held):
        return False
    if not trained:
        others = training.models_of(training.in_optimizers).values()
        return not any(_trains_now(context, each) for each in others) or training.is_copy(model)
    # Training only the last layers, unless the rest was unfrozen after the optimizer was made.
    unfreezes = any(
        frame.calls(statement, "requires_grad_") or frame.name(statement.target) == "requires_grad"
        for frame in context.code.frames
        for statement in frame.past
    )
    last = modules.all_parameters(model)[-len(trained) :]
    calls = context.history.calls_of(context.names.owner(trained[0]))[-1:]
    is_head = all(graph_cuts.has_graph(call.args, call.kwargs) for call in calls)
    return is_head and not unfreezes and list(map(id, last)) == list(map(id, trained))


def _has_own_term(context: RuleContext, held: list[torch.Tensor]) -> bool:
    """Terms of the loss that reach only these can have no purpose but to train them."""
    graph, keys = context.graph, set(map(id, held))
    losses = [graph.node_of(each.root) for each in context.calls.due_backwards]
    losses += [node for _, node in graph.ends if not graph.is_fresh(node)]
    for loss in filter(None, losses):
        terms = (graph.leaves_under(n) for n in upstream([loss], _adds) if not _adds(n))
        own = [leaves <= keys for leaves in terms if leaves & keys]
        if own and all(own) and graph.leaves_under(loss) & context.training.in_optimizers:
            return True
    return False


def _adds(node: Node) -> bool:
    """A difference is one term: it may compare a network with a fixed one."""
    return is_sum(node) and not (node.operation == "sub" and node.inputs[1:])


def _trains_now(context: RuleContext, model: nn.Module) -> bool:
    """Whether the backward that is due, or else the latest, reaches it."""
    training, keys = context.training, set(map(id, modules.all_parameters(model)))
    if context.calls.due_backwards:
        return not keys.isdisjoint(training.due_leaves)
    if not training.backwards:  # Unrecorded, so its gradients may be old, unless a step is due.
        return bool(context.calls.due_steps) and not keys.isdisjoint(training.with_gradient)
    *earlier, latest = (each.time for each in training.backwards[-2:])
    return any(
        call.grad and max(earlier, default=0) < call.time < latest
        for each in modules.descendants(model)
        for call in context.history.calls_of(each)[-4:]
    )
