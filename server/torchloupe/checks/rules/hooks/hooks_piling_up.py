"""One function is registered as a hook again and again, and never removed.

Every copy fires on every pass, and keeps what it captures alive. Two copies are a note, three a
warning. Hooks that were all registered at once are not reported.

```diff
 model, outputs = nn.Linear(4, 1), []
 for batch in torch.randn(3, 3, 4):
     handle = model.register_forward_hook(lambda module, args, out: outputs.append(out.detach()))
     model(batch)
+    handle.remove()
 print(len(outputs))  # stop
```
"""

from collections.abc import Iterator
from types import MethodType

import torch

from .... import wording
from ....inspection.names import contained
from ....inspection.nn import hooks
from ....inspection.nn.hooks import Hook
from ....inspection.python.objects import is_a, type_name
from ....inspection.python.sources import is_torch
from ....inspection.tensors import metadata
from ...context.graph_facts import storage_of
from ...context.rule_context import RuleContext
from ...finding import Evidence, Finding

CODE = "hooks-piling-up"
REPLACES = ()

MANY = 3
MAX_SEARCHED = 200  # Copies of one hook whose captures are added up.


def check(context: RuleContext) -> Iterator[Finding]:
    training, kinds = context.training, ("forward_pre", "forward", "backward_pre", "backward")
    owners = None, *training.hooked_modules
    lists = [hooks.registered(kind, owner) for owner in owners for kind in kinds]
    lists += map(hooks.of_tensor, training.parameters.values())
    lists += map(hooks.of_optimizer, training.optimizers)
    by_function: dict[tuple[object, ...], dict[int, list[Hook]]] = {}
    for hook in (hook for listed in lists if len(listed) > 1 for hook in listed):
        function = hook.function
        if not (function.source and is_torch(function.source.file)):
            by_owner = by_function.setdefault((hook.type, function.name, function.source), {})
            by_owner.setdefault(id(hook.owner), []).append(hook)
    for by_owner in by_function.values():
        if piles := [each for each in by_owner.values() if each[1:] and _grew(context, each)]:
            yield _finding(context, piles)


def _grew(context: RuleContext, copies: list[Hook]) -> bool:
    first, last = (context.history.of_hook(hook) for hook in (copies[0], copies[-1]))
    if first.time is None or last.time is None:
        return len(copies) >= MANY
    start, stop = sorted((first.time, last.time))
    times = (each.time for each in context.training.backwards)
    return first.fired != last.fired or any(start < time < stop for time in times)


def _finding(context: RuleContext, piles: list[list[Hook]]) -> Finding:
    copies = max(piles, key=len)
    hook, registered = copies[0], context.history.of_hook(copies[-1]).registered
    holder = "Every module" if hook.owner is None else context.names.of(hook.owner)
    more = f" So it is with {wording.counted(len(piles) - 1, 'other owner')}." if piles[1:] else ""
    return Finding(
        "warning" if len(copies) >= MANY else "note",
        f"{holder} carries {len(copies):,} {hook.type.replace('_', ' ')} hooks, all "
        f"{hook.function.name} and none removed.{_kept(context, copies)}{more}",
        "Register it once, or keep the handle that registering returns and call its remove().",
        [each[0].owner for each in piles if each[0].owner is not None],
        registered or hook.function.source,
        [Evidence("hook", hook.function.name, hook.function.source)],
    )


def _kept(context: RuleContext, copies: list[Hook]) -> str:
    searched = copies[:MAX_SEARCHED]
    held: dict[int, torch.Tensor] = {}
    for value in {id(v): v for hook in searched for _, v in hook.function.captures}.values():
        is_whole = contained.is_torch_object(value)
        inside = [value] if is_whole else contained.held_tensors(value).tensors
        held.update((id(each), each) for each in inside if is_a(each, torch.Tensor))
    kept = [each for key, each in held.items() if key not in context.training.parameters]
    if not kept:
        return ""
    objects = [hook.callable.__self__ for hook in searched if type(hook.callable) is MethodType]
    size = sum({storage_of(each): metadata.byte_size(each) for each in kept}.values())
    least, they = "at least " * (len(copies) > MAX_SEARCHED), "They hold"
    if (count := len(set(map(id, objects)))) > 1:
        they = f"They keep {least}{count:,} {type_name(objects[0])} objects alive, which hold"
    return f" {they} {least}{wording.counted(len(kept), 'tensor')} ({wording.byte_size(size)})."
