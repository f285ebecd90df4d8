"""An optimizer's state has another shape, dtype or device than its parameter.

State is loaded by position, so parameters in another order get each other's moments. Converting or
resizing a model after a step leaves the state behind too. Only torch's own optimizers are checked.
Two parameters of one shape that changed places are found only if the optimizer was given
`named_parameters()`.

```diff
 body, head = nn.Linear(4, 8, bias=False), nn.Linear(8, 2, bias=False)
 saved = torch.optim.Adam([body.weight, head.weight])
 head(body(torch.randn(3, 4))).sum().backward()
 saved.step()
-optimizer = torch.optim.Adam([head.weight, body.weight])
+optimizer = torch.optim.Adam([body.weight, head.weight])
 optimizer.load_state_dict(saved.state_dict())
 optimizer.step()  # stop
```
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

from .... import wording
from ....inspection.bytecode import trees
from ....inspection.nn import optimizers
from ....inspection.python.objects import class_module, is_a
from ....inspection.tensors import metadata
from ...context.functions import RunningFunction
from ...context.rule_context import RuleContext
from ...finding import Evidence, Explanation, Finding

CODE = "optimizer-state-mismatch"
REPLACES = ("no-gradient",)

# In torch's own optimizers, these have one element for each of the parameter's.
_ELEMENTWISE = (
    *("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "exp_inf", "momentum_buffer", "square_avg"),
    *("grad_avg", "acc_delta", "sum", "prev", "step_size", "ax"),
)
_BY_POSITION = (
    "State is matched by position, so give the optimizer its parameters in the order in which "
    "they were saved."
)
_RAISES = "raises"


def check(context: RuleContext) -> Iterator[Finding]:
    for optimizer in context.training.optimizers:
        is_stock = class_module(type(optimizer)).startswith("torch.optim.")
        found = list(_mismatches(context, optimizer)) if is_stock else []
        due = id(optimizer) in context.calls.due_steps
        now = due or context.errors.is_stopped_on
        if not found or (not now and any(map(_may_mend, context.code.frames[:1]))):
            continue
        name, held = context.names.of(optimizer), [each.culprits[0] for each in found]
        raising = (each.culprits[0] for each in found if each.kind == _RAISES)
        fails = due and any(metadata.gradient(each) is not None for each in raising)
        more = wording.counted(len(found) - 2, "more slot")
        rest = f" So it is with {more}." if found[2:] else ""
        yield Finding(
            "error" if fails else "warning",
            (f"{name}.step() will fail: " if fails else f"The state of {name} does not fit: ")
            + f"{'; '.join(each.text for each in found[:2])}.{rest}",
            found[0].fix,
            [*held, optimizer],
            context.training.step_source(optimizer),
            [Evidence("does not fit", each.text) for each in found],
        )


def _may_mend(frame: RunningFunction) -> bool:
    """Code that grows or prunes parameters passes through such states on its way."""
    for tree in (tree for statement in frame.ahead for tree in statement.expressions):
        value, owner = frame.value(tree), frame.value(trees.receiver(tree))
        if is_a(value, type) and issubclass(value, torch.optim.Optimizer):
            return True
        is_state = trees.attribute(tree) in ("state", "load_state_dict")
        if is_state and is_a(owner, torch.optim.Optimizer):
            return True
    return False


def _mismatches(context: RuleContext, optimizer: torch.optim.Optimizer) -> Iterator[Explanation]:
    groups, names = optimizers.groups(optimizer), context.names
    slots = [slot for group in groups for slot in group.slots]
    loaded_as = {
        slot: label
        for group in groups
        if type(labels := group.options.get("param_names")) is list
        for slot, label in zip(group.slots, labels, strict=False)
        if type(label) is str
    }
    by_key = {names.index.state_key(slot.parameter): slot for slot in loaded_as}

    @cache
    def by_shape() -> dict[metadata.Shape | None, list[optimizers.Slot]]:
        found: dict[metadata.Shape | None, list[optimizers.Slot]] = {}
        for slot in slots:
            found.setdefault(metadata.shape(slot.parameter), []).append(slot)
        return found

    for slot in slots:
        key = next((k for k in _ELEMENTWISE if is_a(dict.get(slot.state, k), torch.Tensor)), "")
        moment: Any = dict.get(slot.state, key)
        source, kind = by_key.get(loaded_as.get(slot, ""), slot), _RAISES
        if not key or (source is slot and metadata.is_alike(slot.parameter, moment)):
            continue
        own, given = metadata.describe(slot.parameter), metadata.describe(moment)
        if given.shape != own.shape or source is not slot:
            fitting = [source] if source is not slot else by_shape().get(given.shape, [])
            whose = f" of {names.of(fitting[0].parameter)}" if len(fitting) == 1 else ""
            text = f" but has the {wording.shape(given.shape)} {key}{whose}"
            fix = _BY_POSITION if fitting else "Create a new optimizer after resizing a parameter."
            kind = _RAISES if given.shape != own.shape else ""
        elif given.device != own.device or (given.dtype != own.dtype and key == "exp_avg"):
            # Only Adam's update minds the dtype.
            has, needs = (f"{each.dtype} on {each.device}" for each in (given, own))
            text = f", {needs}, but its {key} is {has}"
            fix = "Convert and move the model before creating the optimizer and loading its state."
        else:
            continue
        holds = f"index {slot.index} is {names.of(slot.parameter)} {wording.shape(own.shape)}"
        yield Explanation(holds + text, fix, culprits=[slot.parameter], kind=kind)
