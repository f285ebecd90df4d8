"""The model ran, and a hook on one of its modules did not.

The finding says why: the module was called through `.forward()`, is only a container, or has its
weights used without being called, as `MultiheadAttention.out_proj` has; the hook came after the
first compiled call, or a backward hook after the forward pass; or the module is in no graph. Where
one line hooks many modules, the idle ones share one note.

```diff
 model = nn.Linear(4, 1)
 model.register_forward_hook(lambda module, args, output: print(output.shape))
-result = model.forward(torch.randn(3, 4))
+result = model(torch.randn(3, 4))
 print(result)  # stop
```
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import nn

from ....history.attribution import enclosing
from ....inspection import torch_private
from ....inspection.bytecode import trees
from ....inspection.nn import hooks, modules
from ....inspection.nn.hooks import Hook
from ....inspection.python.objects import class_attribute, is_a, type_name
from ....inspection.python.sources import Source, is_library
from ....recording.record import Call
from ...analysis.gradients import graph_cuts
from ...analysis.op_locations import statements_of
from ...context.rule_context import RuleContext
from ...context.training_facts import are_alike
from ...finding import Evidence, Explanation, Finding, at

CODE = "hook-never-fired"
REPLACES = ()

MANY = 4  # With this many hooks from one line, some are expected to land on idle modules.
_BYPASSED = "bypassed"  # The kind of explanation in which the module did run.


def check(context: RuleContext) -> Iterator[Finding]:
    history, names = context.history, context.names
    found = [
        (hook, history.of_hook(hook))
        for module in (context.training.hooked_modules if history.level != "off" else ())
        for kind in ("forward_pre", "forward", "backward_pre", "backward")
        for hook in hooks.registered(kind, module)
    ]
    per_line = Counter(past.registered for _, past in found)
    working = {past.registered for _, past in found if past.fired != 0}
    expected: dict[Source, list[tuple[Hook, Explanation]]] = {}
    for hook, past in found:
        line = past.registered
        if past.fired != 0 or line is None or past.time is None or is_library(line.file):
            continue
        if (why := _reason(context, hook, past.time)) is None:
            continue
        if per_line[line] >= MANY and line in working and why.kind != _BYPASSED:
            expected.setdefault(line, []).append((hook, why))
            continue
        function = hook.function
        yield Finding(
            "warning" if why.certain else "note",
            f"The {hook.type.replace('_', ' ')} hook on {names.of(hook.owner)} has fired 0 times: "
            f"{why.text}.",
            why.fix,
            [hook.owner, *why.culprits],
            why.source or line,
            [Evidence("hook", function.name, function.source), Evidence("registered", "", line)],
        )
    for line, group in expected.items():
        owners = [hook.owner for hook, _ in group]
        yield Finding(
            "note",
            f"Of the {per_line[line]} hooks registered{at(line)}, those on {names.listed(owners)} "
            f"never fired: {group[0][1].text}.",
            group[0][1].fix,
            owners,
            line,
            [Evidence(names.of(hook.owner), why.text, why.source) for hook, why in group],
        )


def _reason(context: RuleContext, hook: Hook, since: int) -> Explanation | None:
    calls, backwards = context.history.calls_of(hook.owner), context.training.backwards
    later = [call for call in calls if call.time > since]
    if not hook.type.startswith("backward"):
        return None if later else _not_called(context, hook.owner, since)
    is_due = bool(context.calls.due_backwards)
    if context.snapshot.backward_roots or not (is_due or any(b.time > since for b in backwards)):
        return None
    if later:
        return _not_in_graph(context, [c for c in later if is_due or c.time < backwards[-1].time])
    if (found := _not_called(context, hook.owner, since)) is not None or not calls:
        return found
    return Explanation(
        f"it was registered after the forward pass{at(context.history.call_site(calls[-1]))}, "
        "which is when backward hooks are put into the graph",
        "Register it before the forward pass.",
        certain=calls[-1].grad and not any(calls[-1].time < b.time < since for b in backwards),
        kind=_BYPASSED,
    )


def _not_in_graph(context: RuleContext, calls: list[Call]) -> Explanation | None:
    if not calls or graph_cuts.has_graph(*(call.output for call in calls)):
        return None
    cause = graph_cuts.of_call(context, calls[-1])
    later = (each for each in context.history.siblings(calls[-1]) if each.time > calls[-1].time)
    first = [each.log.owner() for each in later if graph_cuts.has_graph(each.output)][:1]
    start = f", so the graph starts at {context.names.listed(first)}" if first else ""
    return cause and replace(cause, text=cause.text + start, source=None)


def _not_called(context: RuleContext, module: nn.Module, since: int) -> Explanation | None:
    history, names, name = context.history, context.names, context.names.of(module)
    around = names.enclosing(module)
    ran = [c for m in around for c in history.calls_of(m) if c.time > since and c.end is not None]
    found = _compiled_before(context, module, since)
    if found := found or _through_forward(context, module, ran, since):
        return found
    if not around and not history.runs(module):
        return _other_ran(context, module, since)
    ran = [call for call in ran if not call.raised]
    if not ran or any(map(torch_private.is_compiled, around)):
        return None
    if class_attribute(type(module), "forward") is vars(nn.Module)["forward"]:
        text = f"{name} is a {type_name(module)}, which only holds modules and is never called"
        return Explanation(text, "Register the hook on the modules inside it.")
    if is_a(around[0], nn.MultiheadAttention):
        text = f"{names.of(around[0])} uses the weights of {name} without calling it"
        fix = f"Hook {names.of(around[0])}: its first output is the projection's."
        return Explanation(text, fix)
    if any(history.runs(each) for each in modules.descendants(module) if each is not module):
        text = f"the modules inside {name} were called one by one, but {name} itself was not"
        return Explanation(text, f"Hook its last module, or call {name}(…).")
    for forward, statement in statements_of(context, ran[0]):
        used = (forward.value(tree) for tree in statement.expressions)
        if any(is_a(each, torch.Tensor) and names.owner(each) is module for each in used):
            text = f"its weights are used{at(statement.source)} without calling it"
            return Explanation(text, f"Call {name}(…) there.", statement.source)
    return Explanation(
        f"{names.of(ran[0].log.owner())} ran without calling {name}",
        "Check that the forward pass takes the branch that uses it, and uses this very instance.",
        certain=False,
    )


def _other_ran(context: RuleContext, module: nn.Module, since: int) -> Explanation | None:
    for other in context.training.modules:
        log = context.history.log(other)
        if log is not None and log.last > since and are_alike(module, other):
            return Explanation(
                f"it is part of no model and has never run, but {context.names.of(other)}, which "
                "is built alike, has",
                "Register the hook after layers are replaced, on the instance that runs.",
                certain=False,
            )
    return None


def _compiled_before(context: RuleContext, module: nn.Module, since: int) -> Explanation | None:
    """Only asked about hooks since whose registration nothing has been compiled."""
    for wrapper in filter(torch_private.is_compiled, context.training.modules):
        calls = context.history.calls_of(wrapper)
        spans = calls and calls[0].time < since < calls[-1].time and calls[-1].end is not None
        if spans and any(module is inner for inner in modules.descendants(wrapper)):
            return Explanation(
                f"it was added after the first call of {context.names.of(wrapper)}, and the graph "
                "that torch.compile cached then does not check for new hooks",
                "Register it before the first compiled call, or recompile after "
                "torch.compiler.reset().",
                kind=_BYPASSED,
            )
    return None


def _through_forward(
    context: RuleContext, module: nn.Module, around: list[Call], since: int
) -> Explanation | None:
    latest = {call.log: call for call in around}.values()
    statements = [each for call in latest for each in statements_of(context, call)]
    for frame in context.code.frames:
        hooked = [s.start for s in frame.past if any("_hook" in frame.name(c) for c in s.calls)]
        statements += [(frame, s) for s in frame.past if hooked and s.start > hooked[-1]]
    lines = [
        statement.source
        for function, statement in statements
        for call in statement.methods("forward")
        if function.value(trees.receiver(call)) is module
    ]
    own = context.code.method(module)
    inner_ran = own is not None and any(
        call.time > since
        and call.site[0] is own.body.code
        and not any(each.log.owner() is module for each in enclosing(call))
        for child in modules.children(module)
        for call in context.history.calls_of(child.value)
    )
    name, source = context.names.of(module), next(iter(lines), None)
    text = f"it ran through .forward(){at(source)}, which skips hooks"
    fix = f"Call {name}(…) instead of {name}.forward(…)."
    return Explanation(text, fix, source, kind=_BYPASSED) if lines or inner_ran else None
