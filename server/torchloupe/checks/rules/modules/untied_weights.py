"""Two weights were one Parameter, and no longer are.

Replacing a layer, loading with `assign=True` or going through the meta device makes new Parameters,
and the two then train apart. Two Parameters that only share their memory get a note.

```diff
 model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9, bias=False))
 model[1].weight = model[0].weight
 model[0] = nn.Embedding(9, 4)
+model[1].weight = model[0].weight
 model(torch.tensor([1]))  # stop
```
"""

import ast
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from ....history.history import source_of
from ....inspection import torch_private
from ....inspection.bytecode import trees
from ....inspection.bytecode.body import Statement
from ....inspection.python.objects import is_a
from ....inspection.python.sources import is_library
from ....inspection.tensors import metadata
from ....recording import registrations
from ....recording.record import RECORD, SharedParameter
from ...context.functions import KnownFunction
from ...context.rule_context import RuleContext
from ...finding import Evidence, Finding, at

CODE = "untied-weights"
REPLACES = ("no-gradient",)


def check(context: RuleContext) -> Iterator[Finding]:
    names, parameters, told = context.names, context.training.parameters, set[int]()
    for tie in reversed(list(RECORD.shared_parameters)):
        module, second = tie.second.module(), registrations.holder(tie.second)
        if module is None or id(second) not in parameters:
            continue
        pair = [_first(context, tie, module), second]
        keys = set(map(id, pair))
        is_untied = len(keys) == 2 and keys <= parameters.keys() and not keys <= told
        if is_untied and names.model_of(pair[0]) is names.model_of(second):
            told |= keys
            yield _finding(context, tie, pair)
    by_extent: dict[metadata.Extent | None, list[torch.Tensor]] = {}
    storages = {key: torch_private.storage_address(p) for key, p in parameters.items()}
    sharers = Counter(storages.values())
    for key, parameter in parameters.items():
        if sharers[storages[key]] > 1 and key not in told and metadata.requires_grad(parameter):
            by_extent.setdefault(metadata.extent(parameter), []).append(parameter)
    for extent, group in by_extent.items():
        if extent and len(group) > 1 and names.model_of(group[0]) is names.model_of(group[1]):
            yield Finding(
                "note",
                f"{names.listed(group)} share their memory but are separate parameters: each has "
                "its own gradient and optimizer state, and .to() or a copy will part them.",
                "To tie them, assign the Parameter itself: a.weight = b.weight.",
                group,
            )


def _first(context: RuleContext, tie: SharedParameter, module: nn.Module) -> Any:
    """What the right side of `self.head.weight = self.embed.weight` is now.

    The module that it then meant may since have been replaced.
    """
    function, statement = context.code.at(tie.second.site)
    variable = next((t.id for t in trees.walk(statement.value) if type(t) is ast.Name), "")
    for root in [module, *context.names.enclosing(module)]:
        trial = KnownFunction(function.body, {variable: root}, function.walker)
        found = trial.value(statement.value)
        if trial.value(trees.receiver(statement.target)) is module and is_a(found, nn.Parameter):
            return found
    return registrations.holder(tie.first)


def _finding(context: RuleContext, tie: SharedParameter, pair: list[torch.Tensor]) -> Finding:
    tied, frames = source_of(tie.second.site), context.code.frames
    joined = filter(None, (RECORD.registrations.get(id(each)) for each in pair))
    later = sorted((j for j in joined if j.time > tie.second.time), key=lambda j: j.time)[-1:]
    source = next((source_of(each.site) for each in later), None)
    copied = any(KnownFunction.calls(*context.code.at(j.site), "clone", "deepcopy") for j in later)
    unfinished = any(is_library(frame.body.code.co_filename) for frame in frames[:1]) or any(
        _may_tie(frame, statement, tie) for frame in frames for statement in frame.ahead
    )
    calls = context.history.calls_of(tie.second.module())
    ran = any(call.time > each.time for each in later for call in calls)
    how = f"one was replaced{at(source)}" if source else "moving or loading the model replaced them"
    return Finding(
        "note" if copied or (unfinished and not ran) else "warning",
        f"{context.names.listed(pair)} were tied{at(tied)} and no longer are: {how}, so they now "
        "train apart.",
        "Tie them again after that, and before creating the optimizer.",
        pair,
        source or tied,
        [Evidence("tied", "", tied)],
    )


def _may_tie(function: KnownFunction, statement: Statement, tie: SharedParameter) -> bool:
    """Itself, through a function of the program's, or through that of transformers."""
    callees = filter(None, map(function.callee, statement.calls))
    statements = [statement, *(each for callee in callees for each in callee.body.statements)]
    assigned = {trees.attribute(each.target) for each in statements}
    stores = not assigned.isdisjoint((tie.first.name, tie.second.name))
    return stores or bool(function.calls(statement, "tie_weights"))
