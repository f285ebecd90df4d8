"""The one bounded walk over what objects hold."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import nn

from .. import torch_private
from ..reading import check_cancelled
from .members import Member, members

MAX_DEPTH = 8

TORCH_TYPES = (torch.Tensor, nn.Module, torch.optim.Optimizer)
_new = tuple.__new__  # Twice as fast as a named tuple's own constructor.


class Edge(NamedTuple):
    owner: Any
    member: Member


@dataclass(frozen=True)
class Limits:
    """On containers and plain objects. A tensor, module or optimizer is always read in full, and
    starts the count of the depth again."""

    members: int
    depth: int = MAX_DEPTH
    members_of_one: int | None = None
    object_cost: int = 0  # As how many members the opening of one object counts.


class Walk:
    """Breadth first, so an object's first edge ends a shortest path to it. The walk holds what it
    finds, so ids stay true. Its tables are by id, in the order of finding."""

    def __init__(
        self,
        roots: Iterable[Any],
        limits: Limits,
        read: Callable[[Any], Iterable[Member]] = members,
        stops_at: Callable[[Any], bool] | None = None,
    ) -> None:
        self.objects = {id(root): root for root in roots}
        self.depths = dict.fromkeys(self.objects, 0)
        self.edges: dict[int, list[Edge]] = {}  # To each object.
        self.held: dict[int, list[Member]] = {}  # By each object.
        self.within_budget = True
        self._limits = limits
        self._too_deep: list[Any] = []
        queue = deque((root, 0) for root in self.objects.values())
        budget = limits.members
        while queue:
            check_cancelled()
            owner, nesting = queue.popleft()
            if issubclass(type(owner), TORCH_TYPES):
                held, nesting = list(read(owner)), 0
            elif nesting >= limits.depth:
                self._too_deep.append(owner)
                continue
            elif budget > 0 or self.within_budget:
                room = max(0, min(budget, limits.members_of_one or budget))
                held = list(islice(read(owner), room + 1))
                self.within_budget &= len(held) <= room
                del held[room:]
                budget -= limits.object_cost + len(held)
            else:
                continue
            if not held:
                continue
            self.held[id(owner)], depth = held, self.depths[id(owner)] + 1
            for member in held:
                key, edge = id(value := member.value), _new(Edge, (owner, member))
                if key in self.objects:
                    self.edges.setdefault(key, []).append(edge)
                    continue
                self.objects[key], self.depths[key], self.edges[key] = value, depth, [edge]
                if stops_at is None or not stops_at(value):
                    queue.append((value, nesting + 1))

    @property
    def complete(self) -> bool:
        """Most paths past the depth lead into the workings of a library, so they count as left
        out only if a short look down them finds a torch object."""
        if not self.within_budget:
            return False
        most = min(20 * len(self._too_deep), self._limits.members)
        deeper = Walk(self._too_deep, Limits(most), stops_at=is_torch_object).objects
        return not any(is_torch_object(deeper[key]) for key in deeper if key not in self.objects)

    def edges_back(self, value: object) -> Iterator[Edge]:
        """A shortest path to the object, from its last step to its first."""
        while self.depths[id(value)]:
            edge = self.edges[id(value)][0]
            yield edge
            value = edge.owner


def is_torch_object(value: object) -> bool:
    return issubclass(type(value), TORCH_TYPES) or torch_private.is_node(value)
