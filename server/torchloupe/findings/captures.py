"""An activation that a forward hook kept, and that a later op or a later call took the place of."""

import re
from collections.abc import Iterator

import torch

from .. import wording
from ..inspection import holdings, hooks, tensors, torch_private
from ..inspection.objects import is_a
from ..recording.attribution import enclosing
from ..recording.record import Call
from ..recording.sketches import TensorSketch, as_tensor, tensors_in
from . import writers
from .finding import Evidence, Finding
from .inquiry import Inquiry, storage_of
from .places import at

_COPYING = frozenset({"clone", "deepcopy", "copy"})


def overwritten(inquiry: Inquiry) -> Iterator[Finding]:
    by_storage: dict[int | None, list[tuple[Call, TensorSketch]]] = {}
    for timeline in inquiry.history.timelines.values():
        for call in timeline.calls:
            output = as_tensor(call.output) if call.storage and call.hooked else None
            if output is not None:
                by_storage.setdefault(call.storage, []).append((call, output))
    told: set[int] = set()
    for tensor in _candidates(inquiry, by_storage) if by_storage else ():
        calls = sorted(by_storage.get(storage_of(tensor), []), key=lambda pair: pair[0].time)
        # Addresses are reused, so only the latest pass can have made a tensor that lives now.
        for call, output in calls:
            same = output.id == calls[-1][1].id and _root(call) is _root(calls[-1][0])
            changed = (torch_private.version(tensor) or 0) > (output.version or 0)
            if same and changed and id(call.log) not in told and _keeps(inquiry, call, tensor):
                told.add(id(call.log))
                yield _finding(inquiry, tensor, call, output)


def replaced(inquiry: Inquiry) -> Iterator[Finding]:
    for module in inquiry.modules:
        calls = inquiry.history.calls_of(module) if hooks.registered("forward", module) else []
        calls = [call for call in calls if call.storage and not call.in_backward]
        calls = [call for call in calls if call.parent and _root(call) is _root(calls[-1])]
        for tensor in inquiry.snapshot.tensors if calls[1:] else ():
            if storage_of(tensor) != calls[-1].storage or not _keeps(inquiry, calls[-1], tensor):
                continue
            keyed = [
                name for name in inquiry.names.all(tensor) if re.search(r'["\']]$', name.expression)
            ]
            shapes = [
                wording.shape(each.shape) for call in calls for each in tensors_in(call.output)
            ]
            if keyed:
                yield Finding(
                    "activation-replaced",
                    "note",
                    f"{inquiry.name(module)} ran {len(calls):,} times in one pass, giving "
                    f"{wording.listed(shapes)}, and each call replaced {keyed[0].expression}: it "
                    "holds the last.",
                    "Append to a list in the hook, or give each use a module of its own.",
                    [module, keyed[0].expression],
                    inquiry.history.call_site(calls[-1]),
                    inquiry.shown([module]),
                )


def _root(call: Call) -> Call | None:
    return [*enclosing(call)][-1] if call.parent else None


def _candidates(
    inquiry: Inquiry, by_storage: dict[int | None, list[tuple[Call, TensorSketch]]]
) -> list[torch.Tensor]:
    """With a version, and on memory that a hook has seen."""
    return [
        tensor
        for tensor in inquiry.snapshot.tensors
        if storage_of(tensor) in by_storage
        and torch_private.version(tensor)
        and id(tensor) not in inquiry.parameters
        and tensors.shape(tensor) == by_storage[storage_of(tensor)][-1][1].shape
    ]


def _keeps(inquiry: Inquiry, call: Call, tensor: torch.Tensor) -> bool:
    """Whether it is the hook of this call that put the tensor where it is."""
    module = call.log.owner()
    live = [
        hook
        for owner in (None, module)
        for hook in hooks.registered("forward", owner)
        if hook.key in (call.hooked or ())
    ]
    if module is None or not live:  # Removed since. What a hook keeps is in some container.
        edges = inquiry.names.near.edges.get(id(tensor)) or inquiry.names.far.edges.get(id(tensor))
        return module is not None and bool(edges) and not inquiry.is_variable(tensor)
    for hook in live:
        if any(not _COPYING.isdisjoint(code.co_names) for code in hook.function.codes):
            continue
        for _, value in (*hook.function.captures, ("module", module)):
            if value is tensor or (
                not is_a(value, torch.Tensor)
                and any(each is tensor for each in holdings.held_tensors(value).tensors)
            ):
                return True
    return False


def _finding(inquiry: Inquiry, tensor: torch.Tensor, call: Call, output: TensorSketch) -> Finding:
    module, writer = call.log.owner(), _writer(inquiry, tensor, call, output)
    return Finding(
        "activation-overwritten",
        "warning",
        f"{inquiry.name(tensor)} shares memory with the output of {inquiry.name(module)}, and "
        f"{writer.text}{at(writer.source)} then overwrote it: its version is "
        f"{torch_private.version(tensor)}, and was {output.version} in the hook.",
        "Clone it in the hook: output.detach().clone().",
        [tensor, module, *writer.culprits],
        writer.source or inquiry.history.call_site(call),
        [Evidence("written by", writer.text, writer.source), *inquiry.shown([tensor, module])],
        wants_ops=inquiry.lacks_ops and writer is writers.UNKNOWN,
    )


def _writer(
    inquiry: Inquiry, tensor: torch.Tensor, call: Call, output: TensorSketch
) -> writers.Writer:
    history = inquiry.history
    own = history.ops.during(call)
    if own and (writes := writers.counted_writes(inquiry, tensor, own[-1])):
        return writers.of_op(inquiry, writes[0])
    for later in history.timelines[call.tape].calls:
        given = (
            [(each.id, each.version) for each in tensors_in(later.args)]
            if later.time > call.time
            else []
        )
        if (output.id, output.version) in given and writers.is_in_place_layer(later):
            return writers.of_layer(inquiry, later)
    code, offset = call.site
    statements = inquiry.body(code).between(offset)
    stored = statements[0].stores
    for statement in statements[1:]:
        for write in statement.writes:
            if any(target.text in stored for target in write.targets):
                return writers.of_statement(inquiry, statement, write, call.parent)
        if set(stored) & set(statement.stores):
            break
    return writers.UNKNOWN
