"""Which NaN and Inf are worth explaining.

Masks and missing data hold such values on purpose, so only results, weights and gradients count.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from ....inspection.nn import modules
from ....inspection.tensors import metadata
from ....inspection.tensors.finite import INF, NAN
from ....recording.record import RECORD, Call
from ....recording.tensor_meta import tensors_in
from ...context.graph_facts import is_scalar
from ...context.rule_context import RuleContext


@dataclass(frozen=True, eq=False)
class NanSymptoms:
    final: list[torch.Tensor]  # Losses and models' outputs. With one, the rest is not sought.
    other: list[torch.Tensor] = field(default_factory=list)  # Results that may yet be masked out.
    weights: list[torch.Tensor] = field(default_factory=list)
    gradients: list[torch.Tensor] = field(default_factory=list)  # The tensors that have them.


def find(context: RuleContext) -> NanSymptoms:
    scanner, graph = context.scanner, context.graph
    recorded = (each for call in latest_passes(context) for each in tensors_in(call.output))
    outputs = set(map(id, context.names.still_named(recorded)))

    def is_bad(tensor: torch.Tensor) -> bool:
        """-Inf is how masked logits look, and +Inf how excluded distances do."""
        if scanner.state(tensor) != INF or is_scalar(tensor):
            return scanner.is_bad(tensor)
        return id(tensor) in outputs and scanner.first(tensor, torch.isposinf) is not None

    def is_final(tensor: torch.Tensor) -> bool:
        node = graph.node_of(tensor)
        is_loss = node is not None and is_scalar(tensor)
        return node not in graph.walked.consumers and (is_loss or id(tensor) in outputs)

    bad = list(filter(is_bad, _results(context, outputs)))
    if final := list(filter(is_final, bad)):
        return NanSymptoms(final)
    weights = [each for each in _weights(context) if scanner.state(each) == NAN]
    trainable = filter(metadata.requires_grad, context.snapshot.tensors)
    gradients = [each for each in trainable if scanner.is_bad(metadata.gradient(each))]
    return NanSymptoms([], bad, weights, gradients)


def latest_passes(context: RuleContext) -> list[Call]:
    """The latest calls that ran inside no other module."""
    timelines = context.history.timelines.values()
    return [call for each in timelines for call in each.children.get(None, [])[-4:]]


def _results(context: RuleContext, outputs: set[int]) -> Iterator[torch.Tensor]:
    """Tensors that were computed: the ends of graphs first, then what has no graph."""
    yield from (tensor for tensor, _ in (*context.graph.ends, *context.graph.results))
    has_origins = bool(RECORD.nan_origins)
    for tensor in (each for each in context.snapshot.tensors if has_origins or id(each) in outputs):
        if not metadata.requires_grad(tensor) and context.names.owner(tensor) is None:
            origin = context.history.ops.nan_origin(tensor) if metadata.is_dense(tensor) else None
            made = origin is not None and not (origin.deliberate or origin.imported)
            if (made and context.names.is_variable(tensor)) or id(tensor) in outputs:
                yield tensor


def _weights(context: RuleContext) -> Iterator[torch.Tensor]:
    """Of models that have run: until then, their memory may not have been filled."""
    for module in context.training.modules:
        if _may_have_run(context, module):
            yield from modules.own_parameters(module)
            held = modules.buffers(module)
            yield from (m.value for m in held if m.key in ("running_mean", "running_var"))


def _may_have_run(context: RuleContext, module: torch.nn.Module) -> bool:
    if not context.graph.is_recorded or context.history.runs(module):
        return True
    return any(map(context.history.runs, context.names.enclosing(module)))
