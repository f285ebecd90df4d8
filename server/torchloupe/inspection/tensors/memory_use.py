"""Live tensor memory: each storage once, under the holder that says most about it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import nn

from .. import torch_private
from ..autograd import saved
from ..autograd.graph import MAX_ROOTS, Graph, Node, history_holder, upstream
from ..names import contained, variable_paths
from ..names.variable_paths import Role, VariablePath
from ..nn import hooks, modules, optimizers
from ..python import heap
from ..python.objects import is_a
from ..python.walk import TORCH_TYPES
from ..reading import Unreadable, alone, check_cancelled, checked
from ..snapshot import Snapshot
from . import metadata
from .storages import Allocation, allocations, start_of

MAX_SEARCHED = 200_000  # Members under each variable. Tensors past it count, but have no name.
MAX_WALKS = 8
MAX_LISTED = 2_000  # Of a list of data, and of data without a name. The rest count as one.

_BETWEEN_CHECKS = 1024
_PACKED = "what saved-tensor hooks or checkpointing keep counts under its holder, not its module"


class Holder(NamedTuple):
    """The variable, attribute or container through which the program keeps some memory."""

    key: Hashable  # The same from stop to stop.
    label: str


NO_NAME = Holder(None, "no name")
_Slot = tuple[Graph, Node, str]  # With the name under which the node has saved the tensor.
_Held = tuple[torch.Tensor, Holder, VariablePath | None]


@dataclass(frozen=True, eq=False)
class TensorMemory:
    """Memory that no earlier use has claimed."""

    tensor: torch.Tensor
    device: str
    size: int
    storages: int
    role: Role
    holder: Holder
    path: VariablePath | None
    saved_by: _Slot | None = None
    is_rest: bool = False  # Then it stands for many tensors, and `tensor` is only the first.


class LiveMemory:
    def __init__(self, snapshot: Snapshot) -> None:
        # First, because reading a frame's variables drops the copy that an earlier stop left on it.
        self.paths = variable_paths.find(snapshot, MAX_SEARCHED, most_listed=MAX_LISTED)
        self.uses: list[TensorMemory] = []
        self.gaps: dict[str, None] = {}  # Why memory may be missing, in order.
        self._storages: dict[int, Allocation] = {}
        self._claimed: dict[str, dict[int, int]] = defaultdict(dict)  # By device and address.
        self._done: dict[int, torch.Tensor] = {}  # Held, so that the ids stay true.
        with alone():  # Another read's scratch tensors are not the program's.
            everything = heap.instances(lambda each: issubclass(type(each), TORCH_TYPES))
        everything, rest = _apart_from_rest(everything)
        self._claim_by_role(list(_roles_in_heap(everything)))
        named = [(path.value, _holder(path), path) for path in self.paths.tensors]
        live = [(each, NO_NAME, None) for each in everything if is_a(each, torch.Tensor)]
        held = [*named, *_captured(self.paths.modules)]
        self._claim_saved(snapshot, held + live)
        for tensor, holder, path in held:
            self._claim(tensor, Role.OTHER, holder, path)
        for cut in self.paths.cut_lists:
            self._claim_rest(islice(cut.value, MAX_LISTED, None), _holder(cut))
        for tensor, holder, path in live:
            self._claim(tensor, Role.OTHER, holder, path)
        self._claim_rest(rest, NO_NAME)

    def _claim_rest(self, tensors: Iterable[torch.Tensor], holder: Holder) -> None:
        """As one use for each run of them on a device, keeping nothing of each but its address."""
        stand_ins: dict[int, torch.Tensor] = {}
        for device, run in groupby(tensors, attrgetter("device")):
            claimed, first, size, storages = self._claimed[str(device)], None, 0, 0
            for count, tensor in enumerate(run):
                if not count % _BETWEEN_CHECKS:
                    check_cancelled()
                try:
                    start = start_of(tensor) if torch_private.is_ordinary(tensor) else None
                    if start is not None and start not in claimed:
                        claimed[start] = torch_private.storage_size(tensor, stand_ins)
                        first = tensor if first is None else first
                        size, storages = size + claimed[start], storages + 1
                except (Unreadable, RuntimeError):
                    start = None
                if start is None or tensor.nbytes > claimed[start]:
                    self._claim(tensor, Role.OTHER, holder, None)
            if first is not None:
                use = TensorMemory(first, str(device), size, storages, Role.OTHER, holder, None)
                self.uses.append(replace(use, is_rest=True))

    def _claim_by_role(self, in_heap: list[tuple[Role, torch.Tensor]]) -> None:
        by_id = {id(path.value): path for path in reversed(self.paths.tensors)}
        # A model names its parameters better than an optimizer does.
        named = sorted(self.paths.tensors, key=_is_in_optimizer)
        for role in (Role.PARAMETER, Role.GRADIENT, Role.STATE, Role.BUFFER):
            for path in (path for path in named if path.role is role):
                self._claim(path.value, role, _holder(path), path)
            for tensor in (tensor for own, tensor in in_heap if own is role):
                found = by_id.get(id(tensor))
                self._claim(tensor, role, _holder(found) if found else NO_NAME, found)

    def _claim(
        self,
        tensor: torch.Tensor,
        role: Role,
        holder: Holder,
        path: VariablePath | None,
        slot: _Slot | None = None,
    ) -> None:
        if id(tensor) in self._done:
            return
        self._done[id(tensor)] = tensor
        by_device: dict[str, list[int]] = {}
        for each in self._allocations(tensor):
            more = each.size - self._claimed[each.device].get(each.address, 0)
            if more > 0:
                self._claimed[each.device][each.address] = each.size
                by_device.setdefault(each.device, []).append(more)
        for device, sizes in by_device.items():
            use = TensorMemory(tensor, device, sum(sizes), len(sizes), role, holder, path, slot)
            self.uses.append(use)

    def _allocations(self, tensor: torch.Tensor) -> list[Allocation]:
        check_cancelled()
        try:
            return list(allocations(tensor, self._storages))
        except (Unreadable, RuntimeError):
            kind = metadata.describe(tensor)
            what = " ".join([*kind.traits, kind.dtype])
            self.gaps[f"torch does not give the size of a {what} tensor"] = None
            return []

    def _claim_saved(self, snapshot: Snapshot, held: Sequence[_Held]) -> None:
        held = [each for each in checked(held) if history_holder(each[0]) is not None]
        everything = [*snapshot.backward_roots, *(tensor for tensor, _, _ in held)]
        roots = list({id(t): t for t in everything if history_holder(t) is not None}.values())
        holders: dict[int, list[Holder]] = {}
        # A list that the latest loss was appended to comes before the variable of that loss.
        for tensor, holder, _ in sorted(held, key=lambda each: not (each[2] and each[2].holder)):
            holders.setdefault(id(tensor), []).append(holder)
        # A batch that is a slice of a data set does not make the data set an activation.
        data: dict[int | None, int] = {}
        for path in checked(self.paths.tensors if roots else ()):
            if not metadata.requires_grad(path.value) and (extent := metadata.extent(path.value)):
                data[extent.storage] = max(extent.stop - extent.start, data.get(extent.storage, 0))
        visited: set[Node] = set()
        try:
            for starts, graph in self._graphs(snapshot, roots):
                by_node = _holders_of_nodes(graph, [holders.get(id(t), []) for t in starts])
                for node in checked(reversed(graph.nodes)):
                    for kept in () if node in visited else saved.saved_tensors(node):
                        if kept.tensor is None:
                            self.gaps[_PACKED] = None
                        elif not _is_part_of(kept.tensor, data):
                            holder, slot = by_node.get(node, NO_NAME), (graph, node, kept.label)
                            self._claim(kept.tensor, Role.OTHER, holder, None, slot)
                    visited.add(node)
                if graph.cut:
                    self.gaps[f"some saved activations: {graph.cut}"] = None
        except Unreadable as reason:
            self.gaps[f"saved activations that no variable holds: {reason}"] = None

    def _graphs(self, snapshot: Snapshot, roots: list[Any]) -> Iterator[tuple[list[Any], Graph]]:
        for _ in range(MAX_WALKS):
            if roots:
                yield roots[:MAX_ROOTS], snapshot.walker.walk(roots[:MAX_ROOTS])
            # A tensor that a walked graph has saved has its history in that graph.
            roots = [each for each in roots[MAX_ROOTS:] if id(each) not in self._done]
        if roots:
            self.gaps[f"what the graphs of {len(roots):,} more tensors have saved"] = None


def _apart_from_rest(everything: list[Any]) -> tuple[list[Any], list[torch.Tensor]]:
    """Past the first few, tensors without grad need only be added up."""
    others, data = [], []
    for count, each in enumerate(everything):
        if not count % _BETWEEN_CHECKS:
            check_cancelled()
        if type(each) is torch.Tensor and not each.requires_grad and each.grad is None:
            data.append(each)
        else:
            others.append(each)
    others += data[:MAX_LISTED]
    del data[:MAX_LISTED]
    return others, data


def _holders_of_nodes(graph: Graph, of_roots: list[list[Holder]]) -> dict[Node, Holder]:
    """Where several keep a node alive, it goes to the one that reaches furthest downstream: to a
    running total, and not to the latest loss in it."""
    tops: dict[Holder, list[Node]] = {}
    for root, holders in zip(graph.roots, of_roots, strict=False):
        for holder in holders:
            tops.setdefault(holder, []).append(root)
    tops.pop(NO_NAME, None)
    found: dict[Node, Holder] = {}
    latest = sorted(tops.items(), key=lambda t: (-max(n.sequence for n in t[1]), -len(t[1])))
    for holder, nodes in checked(latest):
        for node in upstream(nodes, lambda each: each not in found):
            found.setdefault(node, holder)
    return found


def _holder(path: VariablePath) -> Holder:
    path = path.holder or path
    return Holder(path.key, str(path.name))


def _is_in_optimizer(path: VariablePath) -> bool:
    return path.holder is not None and is_a(path.holder.value, torch.optim.Optimizer)


def _captured(paths: list[VariablePath]) -> Iterator[_Held]:
    seen: set[int] = set()
    for module in checked(paths):
        for hook in checked(hooks.on_module_itself(module.value)):
            holder = Holder((module.key, "hooks", None), f"hooks on {module.name}")
            for _, value in hook.function.captures:
                if is_a(value, torch.Tensor):
                    yield value, holder, None
                elif id(value) not in seen:
                    seen.add(id(value))
                    yield from ((t, holder, None) for t in contained.held_tensors(value).tensors)


def _roles_in_heap(everything: list[Any]) -> Iterator[tuple[Role, torch.Tensor]]:
    for each in checked(everything):
        if is_a(each, torch.Tensor):
            if is_a(each, nn.Parameter):
                yield Role.PARAMETER, each
            if (gradient := metadata.gradient(each)) is not None:
                yield Role.GRADIENT, gradient
        elif is_a(each, nn.Module):
            yield from ((Role.PARAMETER, value) for value in modules.own_parameters(each))
            yield from ((Role.BUFFER, member.value) for member in modules.buffers(each))
        else:
            held = (value for slot in optimizers.slots(each) for value in dict.values(slot.state))
            yield from ((Role.STATE, value) for value in held if is_a(value, torch.Tensor))


def _is_part_of(tensor: torch.Tensor, data: dict[int | None, int]) -> bool:
    if not metadata.is_dense(tensor):
        return False
    return metadata.byte_size(tensor) < data.get(torch_private.storage_address(tensor), 0)
