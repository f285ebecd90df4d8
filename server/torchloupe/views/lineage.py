"""The graph under a tensor or node, latest first, folded by the module calls that made it.

Each level is a flat list, so that depth in the tree is the depth of the model and never that of
the graph. Every node stands once; the rows that use it refer to it after `←`.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import torch

from .. import wording
from ..inspection import callables, saved, tensors, torch_private
from ..inspection.graph import Graph, Vertex, graph_carrier
from ..inspection.names import Name
from ..inspection.objects import is_a, type_name
from ..inspection.reading import Unreadable
from ..recording.attribution import enclosing
from ..recording.record import Call
from . import calls, objects, producers
from .rows import Row, fact, guarded, guarded_list, note, paged, section
from .scene import Scene

FOLD_RUNS_OF = 4


def rows(scene: Scene, root: Any) -> list[Row]:
    notes = []
    if is_a(root, torch.Tensor):
        carrier = graph_carrier(root)
        if carrier is None:
            return [note("No lineage", _why_no_graph(root))]
        if carrier is not root:
            why = "this view's memory was written to, and reading its own grad_fn could change it"
            notes.append(note("Lineage of its base", why))
    elif not torch_private.is_node(root):
        raise Unreadable(
            f"{wording.with_article(type_name(root))} has no lineage; "
            "name a tensor or an autograd node"
        )
    graph = scene.snapshot.walker.walk([root])
    if graph.roots and graph.roots[0].variable is not None:
        return [objects.named_row(scene, graph.roots[0].variable)]
    lineage = _Lineage(scene, graph)
    for reason, count in Counter(lineage.attribution.unknown.values()).items():
        detail = f"{reason}; such a node is labelled only by the parameters that it uses"
        notes.append(note(f"No recorded call for {wording.counted(count, 'node')}", detail))
    if graph.cut:
        notes.append(
            note(
                f"Cut after {wording.counted(len(graph.vertices), 'node')}",
                graph.cut,
                tone="warning",
            )
        )
    outermost = [each.call for each in lineage.top.entries if isinstance(each, _Fold) and each.call]
    return notes + lineage.level(lineage.top) + calls.frame_notes(scene, outermost)


def node_row(scene: Scene, label: str, node: Any, name: Name | None) -> Row:
    vertex = scene.snapshot.walker.vertex(node)

    def children() -> list[Row]:
        stored = objects.attribute_rows(scene, node, name)
        return [section("Lineage", lambda: rows(scene, node)), *saved_rows(scene, vertex), *stored]

    def finish(done: Row) -> Row:
        origin = scene.history.origin(node) if vertex.variable is None else None
        producer = origin and producers.of_origin(scene, origin)
        if vertex.variable is not None:
            text = f"of {scene.names.mention(vertex.variable)}"
        else:
            text = f"← {producer.text}" if producer and producer.text != vertex.operation else ""
        done.detail = wording.spaced(done.detail, text)
        done.source = producer.source if producer else None
        return done

    return Row(
        "node",
        label,
        wording.spaced(vertex.name, _shapes(vertex)),
        data={"node": vertex.name},
        children=children,
        refine=finish,
        subject=node,
        name=name,
        actions=("lineage", "hooks"),
    )


def saved_rows(scene: Scene, vertex: Vertex) -> list[Row]:
    try:
        found = saved.saved_tensors(vertex)
    except Unreadable as reason:
        return [note("saved tensors", str(reason))]
    if not found and saved.is_freed(vertex):
        return [note("saved tensors", "freed by an earlier backward")]

    def saved_row(entry: saved.Saved) -> Row:
        label = f"saved {entry.label}"
        if entry.tensor is None:
            hook = callables.unwrap(entry.unpack_hook)
            return fact(label, f"packed by a hook; {hook.name} would have to run", hook.source)
        name = scene.names.best(entry.tensor)
        made = objects.row(scene, label, entry.tensor, name)
        made.detail = wording.spaced(made.detail, name and f"is {name}")
        return made

    return paged(found, saved_row)


@dataclass(eq=False)
class _Fold:
    """The nodes of one module call, or of the whole graph."""

    call: Call | None
    entries: list["Vertex | _Fold"] = field(default_factory=list)
    vertices: list[Vertex] = field(default_factory=list)  # With those of the folds inside.


class _Lineage:
    def __init__(self, scene: Scene, graph: Graph) -> None:
        self.scene, self.graph = scene, graph
        self.attribution = scene.history.attribution(graph)
        self.top = _Fold(None)
        self._folds: dict[Call, _Fold] = {}
        self._homes: dict[Vertex, _Fold] = {}
        self._labels: dict[Vertex, str] = {}
        for call, run in groupby(graph.vertices, key=self.attribution.calls.get):
            home, vertices = self._fold(call), list(run)
            self._homes.update(dict.fromkeys(vertices, home))
            home.entries += vertices
            for each in enclosing(call):
                self._folds[each].vertices += vertices

    def _fold(self, call: Call | None) -> _Fold:
        if call is None:
            return self.top
        if call not in self._folds:
            parent = self._fold(call.parent)
            self._folds[call] = _Fold(call)
            parent.entries.append(self._folds[call])
        return self._folds[call]

    def level(self, fold: _Fold) -> list[Row]:
        entries: list[Vertex | _Fold | list[Vertex]] = []
        mixed = any(isinstance(entry, _Fold) for entry in fold.entries)
        for _, group in groupby(fold.entries, key=lambda entry: isinstance(entry, Vertex)):
            run = list(group)
            ops = [entry for entry in run if isinstance(entry, Vertex)]
            entries += [ops] if mixed and len(ops) >= FOLD_RUNS_OF else run
        return paged(entries, lambda entry: guarded("node", lambda: self._row(entry)))

    def _row(self, entry: Vertex | _Fold | list[Vertex]) -> Row:
        if isinstance(entry, Vertex):
            return self._op_row(entry)
        if isinstance(entry, _Fold):
            return self._call_row(entry)
        return Row(
            "group",
            f"{len(entry)} ops",
            wording.spaced(
                wording.listed((vertex.operation for vertex in entry), 5, ", "),
                self._sources(entry, self._homes[entry[0]]),
            ),
            children=lambda: paged(entry, self._op_row),
            key=self._label(entry[-1]) + " onwards",
        )

    def _call_row(self, fold: _Fold) -> Row:
        assert fold.call is not None
        parent = self._fold(fold.call.parent)
        made = calls.summary_row(self.scene, fold.call)
        made.detail = wording.spaced(made.detail, self._sources(fold.vertices, parent))
        made.data["nodes"] = len(fold.vertices)
        made.children = lambda: self.level(fold)
        # Running calls, and wrappers around the real model, unfold by themselves.
        peers = [entry for entry in parent.entries if isinstance(entry, _Fold)]
        if any(peer.call and peer.call.end is None for peer in peers):
            made.open = fold.call.end is None
        else:
            bulk = len(fold.vertices) > 0.6 * sum(len(peer.vertices) for peer in peers)
            made.open = bulk and any(isinstance(entry, _Fold) for entry in fold.entries)
        return made

    def _op_row(self, vertex: Vertex) -> Row:
        scene, call = self.scene, self.attribution.calls.get(vertex)
        owner = producers.parameter_owner(scene, vertex)
        module = call.log.owner() if call else owner
        name = None if module is None else scene.names.best(module)
        # The row stands under its call. Another module's weights mean a call of its .forward().
        foreign = owner is not None and (call is None or owner is not module)
        place = f"uses {scene.names.short(owner)}" if foreign else ""
        if inside := self._calls_inside(vertex):
            place = f"around {wording.listed(calls.title(scene, each) for each in inside)}"
        shape = vertex.shape(0)
        return Row(
            "node",
            self._label(vertex),
            wording.spaced(
                _shapes(vertex),
                self._sources([vertex], self._homes[vertex]),
                place,
                vertex.name,
                vertex in self.graph.frontier and "inputs not followed",
            ),
            scene.history.line_of(vertex),
            {
                "node": vertex.name,
                "sequence": vertex.sequence,
                "shape": None if shape is None else list(shape),
                "module": name and name.expression,
                "frame": name and name.frame,
            },
            children=lambda: self._op_children(vertex),
            subject=vertex.node,
            actions=("lineage", "hooks"),
        )

    def _op_children(self, vertex: Vertex) -> list[Row]:
        def input_row(source: Vertex) -> Row:
            if source.variable is not None:
                return objects.named_row(self.scene, source.variable)
            label = f"← {self._mention(source, self._homes[vertex])}"
            data = {"node": source.name, "sequence": source.sequence}
            detail = wording.spaced(_shapes(source), source.name)
            return Row("link", label, detail, data=data, subject=source.node, actions=("lineage",))

        inputs = [] if vertex in self.graph.frontier else list(dict.fromkeys(vertex.inputs))
        kept = guarded_list("saved tensors", lambda: saved_rows(self.scene, vertex))
        inside = self._calls_inside(vertex)
        ran = paged(inside[::-1], lambda call: calls.summary_row(self.scene, call))
        return ran + paged(inputs, input_row) + kept

    def _calls_inside(self, vertex: Vertex) -> list[Call]:
        if vertex in self.attribution.unknown:
            return []
        return producers.calls_inside(self.scene, vertex, self.attribution.calls.get(vertex))

    def _label(self, vertex: Vertex) -> str:
        """The op, numbered in running order if its level has several."""
        if vertex not in self._labels:
            ops = [entry for entry in self._homes[vertex].entries if isinstance(entry, Vertex)]
            totals, seen = Counter(each.operation for each in ops), Counter[str]()
            for each in reversed(ops):
                seen[each.operation] += 1
                number = f" #{seen[each.operation]}" if totals[each.operation] > 1 else ""
                self._labels[each] = each.operation + number
        return self._labels[vertex]

    def _sources(self, vertices: list[Vertex], level: _Fold) -> str:
        """What flows into these nodes from elsewhere. A module's own weights go without saying."""
        inside = set(vertices) | self.graph.frontier if len(vertices) > 1 else set()
        whole_call = self._homes[vertices[0]] is not level
        found = {
            self._mention(source, level): None
            for vertex in reversed(vertices)
            if vertex not in self.graph.frontier
            for source, _ in vertex.edges or ()
            if source not in inside
            and not (whole_call and is_a(source.variable, torch.nn.Parameter))
        }
        return f"← {wording.listed(found, 4, ', ')}" if found else ""

    def _mention(self, source: Vertex, level: _Fold) -> str:
        """The row that holds this node, as seen from a level."""
        if source.variable is not None:
            if self.scene.names.best(source.variable) is None:
                return f"a leaf {wording.shape(tensors.shape(source.variable))}"
            named = self.scene.names.short if level.call else self.scene.names.mention
            return named(source.variable)
        around = set(enclosing(level.call))
        peers = [c for c in enclosing(self._homes[source].call) if c not in around]
        if peers:
            return calls.title(self.scene, peers[-1])
        home = self._homes[source].call
        if home is level.call:
            return self._label(source)
        place = f"in {calls.module_name(self.scene, home)}" if home else "outside"
        return f"{self._label(source)} {place}"


def _shapes(vertex: Vertex) -> str:
    return wording.listed((wording.shape(shape) for shape, _ in vertex.outputs), 3, ", ")


def _why_no_graph(tensor: torch.Tensor) -> str:
    if not tensors.requires_grad(tensor):
        return "it does not require grad, so autograd kept no record of how it was made"
    if tensors.may_be_stale_view(tensor):
        return "it is a view of a leaf that was written to; reading its grad_fn could change it"
    return "it is a leaf: the graph starts here"
