"""A module ran several times in one pass, and its hook keeps only the last output.

That is fine if the last is the one that you want.

```diff
 relu, kept = nn.ReLU(), {}
-model = nn.Sequential(relu, nn.Linear(4, 2), relu)
+model = nn.Sequential(relu, nn.Linear(4, 2), nn.ReLU())
 relu.register_forward_hook(lambda module, args, out: kept.update(first=out))
 model(torch.randn(3, 4))
 print(kept["first"].shape)  # stop
```
"""

from collections.abc import Iterator

from .... import wording
from ....inspection.nn import hooks
from ....inspection.python.members import Via
from ....recording.record import Call
from ....recording.tensor_meta import tensors_in
from ...analysis.hook_captures import in_one_pass, is_kept_by_hook
from ...context.graph_facts import storage_of
from ...context.rule_context import RuleContext
from ...finding import Finding

CODE = "activation-replaced"
REPLACES = ()


def check(context: RuleContext) -> Iterator[Finding]:
    for module in context.training.hooked_modules:
        calls = context.history.calls_of(module) if hooks.registered("forward", module) else []
        calls = [call for call in calls if call.storage and not call.in_backward]
        calls = [call for call in calls if call.parent and in_one_pass(call, calls[-1])]
        for item in _items_holding(context, calls[-1]) if calls[1:] else ():
            shapes = [wording.shape(t.shape) for call in calls for t in tensors_in(call.output)]
            yield Finding(
                "note",
                f"{context.names.of(module)} ran {len(calls):,} times in one pass, giving "
                f"{wording.listed(shapes)}, and each call replaced {item}: it holds the last.",
                "Append to a list in the hook, or give each use a module of its own.",
                [module, item],
                context.history.call_site(calls[-1]),
            )


def _items_holding(context: RuleContext, call: Call) -> Iterator[str]:
    """The entries of dictionaries in which a hook has put the call's output."""
    for tensor in context.snapshot.tensors:
        if storage_of(tensor) == call.storage and is_kept_by_hook(context, call, tensor):
            for owner, member in context.names.index.containers(tensor):
                name = context.names.best(owner)
                if name and member.via is Via.KEY and type(member.key) is str:
                    yield name.member(owner, member).expression
