"""Something between a trainable parameter and the loss ends the graph.

That can be `detach()`, `.data`, `.item()`, a trip through NumPy, `torch.tensor(...)`, `sample()`,
an integer op, a comparison, or a reentrant checkpoint whose inputs need no grad. The program runs,
and what comes before the cut never learns. A term that is cut and then added to the loss changes
its value and no gradient.

It is only a note for a module that may be fixed on purpose: one that runs under `no_grad`, is in
eval mode, or has nearly the weights of a module that trains, as a target network does.

```diff
 encoder, head = nn.Linear(4, 4), nn.Linear(4, 1)
 optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
-features = encoder(torch.randn(3, 4)).detach()
+features = encoder(torch.randn(3, 4))
 loss = head(features).sum()
 loss.backward()
 optimizer.step()  # stop
```
"""

from collections.abc import Iterator
from dataclasses import replace

import torch

from ....history.history import source_of
from ....inspection.autograd.graph import Node, upstream
from ....inspection.python.objects import is_a
from ....inspection.tensors import metadata
from ...analysis.gradients import graph_cuts, missing_gradients
from ...analysis.gradients.value_flow import DETACH, NUMBER, Flow
from ...context.graph_facts import is_scalar, is_sum
from ...context.rule_context import RuleContext
from ...context.training_calls import BackwardCall
from ...finding import Finding

CODE = "graph-cut"
REPLACES = ("no-gradient",)

RECENT_OPS = 32


def check(context: RuleContext) -> Iterator[Finding]:
    for due in context.calls.due_backwards:
        unchecked_is_leaf = metadata.is_leaf(due.root) and not is_a(due.root, torch.nn.Parameter)
        if due.alone and unchecked_is_leaf and metadata.requires_grad(due.root):
            yield _leaf_loss(context, due)
    for backward in context.calls.due_backwards or context.calls.past_backwards:
        yield from _constant_term(context, backward)
    yield from missing_gradients.reported_as(context, CODE)


def _leaf_loss(context: RuleContext, due: BackwardCall) -> Finding:
    cause = graph_cuts.of_tensor(context, due.root)
    fix = f"{cause.fix} Setting requires_grad afterwards only hides the error."
    return replace(cause, fix=fix).finding(
        "warning",
        f"The backward of {due.name} will reach no parameter: it is a leaf, with no history "
        f"behind it{', since ' + cause.text if cause.certain else ''}.",
        due.root,
        source=due.statement.source,
    )


def _constant_term(context: RuleContext, backward: BackwardCall) -> Iterator[Finding]:
    """The graph shows that something without one was added, and the code or the ops show what."""
    graph, top = context.graph, context.graph.node_of(backward.root)
    sums = filter(is_sum, upstream([top], is_sum)) if top else ()
    additions = [node for node in sums if node.operation in ("add", "sub") and not node.inputs[1:]]
    if not additions:
        return
    flow = graph_cuts.all_flows(context, backward.frame).of(backward.tree, backward.statement)
    term = flow.constant or _recorded_term(context, backward, additions)
    # A part of the loss may be detached too, to scale it or to pass its gradient straight through.
    if term is None or term.cut is None or not term.cut_from.isdisjoint(flow.through):
        return
    cut = term.cut
    named = [each for each in cut.culprits[:1] if is_scalar(each)]
    if graph.under(backward.root).isdisjoint(map(graph.node_of, named)):
        what = context.names.listed(named) or "A term"
        how = "subtracted from" if term.is_baseline else "added to"
        fine = " If it is a baseline, this is fine." if term.is_baseline else ""
        yield replace(cut, fix=cut.fix + fine, nodes=additions).finding(
            "note" if term.is_baseline else "warning",
            f"{what} is {how} {backward.name} as a constant, so it changes the value but no "
            f"gradient: {cut.text}.",
            *(named or [backward.root]),
        )


def _recorded_term(context: RuleContext, loss: BackwardCall, additions: list[Node]) -> Flow | None:
    ops = context.history.ops
    for op in filter(None, map(ops.of_node, additions)):
        in_loss = set(map(ops.of_node, context.graph.under(loss.root)))
        behind = ops.reach(ops.sources(op), lambda o: [] if o.reads_graph else ops.sources(o))
        for each in reversed([each for each in ops.all if each.time < op.time][-RECENT_OPS:]):
            kind = graph_cuts.kind_of_op(each)
            same_line = source_of(each.site) == source_of(op.site)
            # One that comes later in the line is from an earlier pass through it.
            is_before = same_line and each.site and op.site and each.site[1] < op.site[1]
            used = (kind == NUMBER and is_before) or (kind == DETACH and each in behind)
            if kind and used and in_loss.isdisjoint(ops.sources(each)):
                return Flow(cut=graph_cuts.of_op(context, each, kind), is_baseline="sub" in op.name)
    return None
