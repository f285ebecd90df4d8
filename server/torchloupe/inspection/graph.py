"""The autograd graph under some tensors or nodes, within the budget of wrapped nodes."""

import heapq
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from . import node_budget, tensors, torch_private
from .objects import is_a
from .reading import Unreadable, checkpoint
from .tensors import Shape

MAX_NODES = 100_000
MAX_ROOTS = 256

OVER_BUDGET = (
    "looking at more autograd nodes could overflow the stack when the program frees this graph"
)


@dataclass(eq=False)
class Vertex:
    node: Any
    name: str
    sequence: int
    variable: torch.Tensor | None  # The leaf tensor, if this node accumulates its gradient.
    edges: list[tuple["Vertex", int]] | None = None  # Inputs and their output numbers, once read.

    @cached_property
    def outputs(self) -> list[tuple[Shape | None, str]]:
        """The shape and dtype of each output of the forward op."""
        try:
            return [
                (
                    None if each.is_nested_tensor else tensors.plain_shape(each.shape),
                    tensors.dtype_name(each.dtype) if each.dtype is not None else "",
                )
                for each in torch_private.output_metadata(self.node)
            ]
        except (Unreadable, RuntimeError, AttributeError):
            return []

    def shape(self, number: int) -> Shape | None:
        return self.outputs[number][0] if number < len(self.outputs) else None

    @cached_property
    def operation(self) -> str:
        """The forward op: `native_batch_norm` for NativeBatchNormBackward0."""
        stem = re.sub(r"Backward\d*$", "", self.name)
        if torch_private.is_custom_node(self.node):
            return stem
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", stem).lower()

    @property
    def inputs(self) -> list["Vertex"]:
        return [vertex for vertex, _ in self.edges or ()]


@dataclass(eq=False)
class Graph:
    roots: list[Vertex]
    vertices: list[Vertex]  # Without leaves, the latest first.
    leaves: list[Vertex]
    cut: str | None  # Why the walk ended early.
    frontier: set[Vertex] = field(default_factory=set)  # Vertices whose inputs were not followed.
    tensor_ids: dict[Vertex, set[int]] = field(default_factory=dict)  # Of the roots' tensors.

    @cached_property
    def consumers(self) -> dict[Vertex, list[tuple[Vertex, int]]]:
        """For each vertex, who reads it and which of its outputs they read."""
        found: dict[Vertex, list[tuple[Vertex, int]]] = {}
        for vertex in self.vertices:
            if vertex not in self.frontier:
                for source, number in vertex.edges or ():
                    found.setdefault(source, []).append((vertex, number))
        return found


def upstream(
    starts: Iterable[Vertex], passes: Callable[[Vertex], bool] = lambda vertex: True
) -> set[Vertex]:
    """These and what they were computed from, going on only from the nodes that it `passes`."""
    seen = set(starts)
    pending = list(seen)
    while pending:
        vertex = pending.pop()
        fresh = [each for each in vertex.inputs if each not in seen] if passes(vertex) else []
        seen.update(fresh)
        pending += fresh
    return seen


def graph_carrier(tensor: torch.Tensor) -> torch.Tensor | None:
    """The tensor whose `grad_fn` stands for this one's history: itself, its base, or none."""
    if not tensors.requires_grad(tensor):
        return None
    if tensors.may_be_stale_view(tensor):
        base = torch_private.view_base(tensor)
        return None if base is None or tensors.is_leaf(base) else base
    return None if tensors.is_leaf(tensor) else tensor


def _public(node: Any, name: str) -> Any:
    """Only a custom Function's ctx can shadow an attribute, and going round that is slower."""
    if torch_private.is_custom_node(node):
        return torch_private.node_field(node, name)
    return getattr(node, name)


class Walker:
    """Walks graphs during one stop, and holds the wrappers, so that their ids stay true."""

    def __init__(self) -> None:
        self.vertices: dict[int, Vertex] = {}
        self._graphs: dict[tuple[tuple[int, ...], int | None], tuple[Graph, Sequence[Any]]] = {}
        self._refunded = False

    def walk(self, roots: Sequence[Any], *, glance: int | None = None) -> Graph:
        """From tensors or nodes. A glance follows only that many nodes, and is not asked for by
        the user, so it leaves half of the budget alone."""
        key = tuple(map(id, roots)), glance
        if key not in self._graphs:
            budget = node_budget.budget()
            with budget.lock:
                self._graphs[key] = self._walk(roots, glance, budget), roots
        return self._graphs[key][0]

    def top(self, tensor: torch.Tensor) -> Vertex | None:
        """The vertex of a tensor's `grad_fn`, or its base's."""
        graph = self.walk([tensor], glance=0)
        if graph.cut and not graph.roots:
            raise Unreadable(graph.cut)
        return graph.roots[0] if graph.roots else None

    def _walk(self, roots: Sequence[Any], glance: int | None, budget: Any) -> Graph:
        depth = node_budget.safe_depth()
        if budget.remaining(depth) < 1.5 * depth and not self._refunded:
            budget.refund_dead()
            self._refunded = True
        remaining = budget.remaining(depth)
        allowance = min(depth, remaining // 2 if glance is None else remaining - depth // 2)
        walk = _Walk(self, budget.charged, depth, allowance)
        try:
            walk.start(roots)
            walk.run(MAX_NODES if glance is None else glance)
        finally:  # A cancelled walk has wrapped its nodes all the same.
            if walk.fresh and (walk.pending or walk.cut):
                budget.charge(min(len(walk.fresh), walk.bound()), walk.fresh)
        frontier = {vertex for _, _, vertex in walk.pending}
        rest = sorted(frontier, key=lambda vertex: -vertex.sequence)
        vertices = walk.done + rest
        return Graph(walk.roots, vertices, list(walk.leaves), walk.cut, frontier, walk.tensor_ids)

    def vertex(self, node: Any) -> Vertex:
        found = self.vertices.get(id(node))
        if found is None:
            try:
                # First, because on a dead ctx this raises where the other calls segfault.
                name = _public(node, "name")().rpartition("::")[2]
            except RuntimeError:
                raise Unreadable("its graph no longer exists") from None
            leaf = node.variable if type(node).__name__ == "AccumulateGrad" else None
            found = Vertex(node, name, torch_private.sequence_number(node), leaf)
            self.vertices[id(node)] = found
        return found


class _Walk:
    """Goes from the latest node to the earliest, which is a topological order within a thread."""

    def __init__(self, walker: Walker, charged: dict[int, int], depth: int, allowance: int) -> None:
        self.roots: list[Vertex] = []
        self.done: list[Vertex] = []
        self.leaves: dict[Vertex, None] = {}
        self.pending: list[tuple[int, int, Vertex]] = []
        self.fresh: dict[int, int] = {}
        self.tensor_ids: dict[Vertex, set[int]] = {}
        self.cut: str | None = None
        self._walker, self._charged = walker, charged
        self._max_depth, self._allowance = depth, allowance
        self._depths: dict[Vertex, int] = {}
        self._finished: set[Vertex] = set()
        self._deepest = 0
        self._slack = 0

    def bound(self) -> int:
        """The most wrappers of this walk on one path. The frontier may itself be a chain."""
        return self._deepest + self._slack + len(self.pending)

    def start(self, roots: Iterable[Any]) -> None:
        for root in roots:
            carrier = graph_carrier(root) if is_a(root, torch.Tensor) else root
            if carrier is None:
                continue
            if len(self.roots) >= MAX_ROOTS:
                self.cut = f"only the graphs of the first {MAX_ROOTS} tensors are followed"
                return
            if not self._affords(1):
                self.cut = OVER_BUDGET
                return
            node = torch_private.field(carrier, "grad_fn") if is_a(root, torch.Tensor) else root
            self.roots.append(self._walker.vertex(node))
            if node is not root:
                self.tensor_ids.setdefault(self.roots[-1], set()).add(id(carrier))
            self._reach(self.roots[-1], 1)

    def run(self, limit: int) -> None:
        while self.pending:
            vertex = self.pending[0][2]
            if len(self.done) >= limit:
                self.cut = self.cut or f"only the latest {limit:,} nodes are followed"
                return
            # The bound is loose for `cat`, and the budget leaves room for one such overshoot.
            if not self._affords(1 + torch_private.most_inputs(vertex.node) // 3):
                self.cut = OVER_BUDGET
                return
            if not len(self.done) % 256:
                checkpoint()
            heapq.heappop(self.pending)
            self.done.append(vertex)
            self._finished.add(vertex)
            depth = self._depths[vertex]
            self._deepest = max(self._deepest, depth)
            if vertex.edges is None:
                edges = _public(vertex.node, "next_functions")
                vertex.edges = [(self._walker.vertex(n), at) for n, at in edges if n is not None]
            for source, _ in vertex.edges:
                self._reach(source, depth + 1)

    def _affords(self, more: int) -> bool:
        bound = self.bound() + more
        return bound <= self._max_depth and min(len(self.fresh) + more, bound) <= self._allowance

    def _reach(self, vertex: Vertex, depth: int) -> None:
        if vertex.variable is not None:
            self.leaves[vertex] = None
            return
        known = self._depths.get(vertex)
        if known is None:
            heapq.heappush(self.pending, (-vertex.sequence, len(self._depths), vertex))
            if self._charged.get(id(vertex.node)) != vertex.sequence:
                self.fresh[id(vertex.node)] = vertex.sequence
        elif depth <= known:
            return
        elif vertex in self._finished:  # An edge between threads, against the order.
            self._slack += depth - known
        self._depths[vertex] = depth
