"""The folded lineage as boxes and arrows, for the editor to lay out."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch

from ... import wording
from ...checks.finding import Finding
from ...history.attribution import enclosing
from ...history.dataflow.links import Link
from ...history.dataflow.op_inputs import inputs_of
from ...history.folding import Fold, fold_by_calls
from ...inspection import torch_private
from ...inspection.autograd.graph import Graph, Node, history_holder
from ...inspection.autograd.inputs import JOINS
from ...inspection.python.objects import is_a, type_name
from ...inspection.reading import Unreadable, check_cancelled
from ...inspection.tensors import metadata
from ...recording.call_record import Call
from ..rows import call_rows, finding_rows, lineage
from ..rows.values import producers
from ..scene import Scene
from . import box_places

MAX_BOXES = 300
AT_FIRST = 24  # As many boxes as one screen shows legibly.
WIDEST_LEVEL = 20
FOLD_RUNS_OF = 3


def diagram(scene: Scene, label: str, root: Any, chosen: dict[str, bool]) -> dict[str, Any]:
    """`chosen` holds the boxes that the user opened or closed, by id."""
    drawing = _Drawing(scene, _graph_under(scene, root), chosen)
    if is_a(root, torch.Tensor):
        drawing.add_result(label, root)
    drawing.mark(finding_rows.listed(scene))
    boxes, notes = list(drawing.boxes.values()), list(dict.fromkeys(drawing.notes))
    return {"boxes": boxes, "arrows": drawing.arrows(), "notes": notes}


def _graph_under(scene: Scene, root: Any) -> Graph:
    if not is_a(root, torch.Tensor) and not torch_private.is_node(root):
        what = wording.with_article(type_name(root))
        raise Unreadable(f"This is {what}. Name a tensor or an autograd node.")
    if is_a(root, torch.Tensor) and history_holder(root) is None:
        raise Unreadable(f"No lineage: {lineage.rows(scene, root)[0].detail}.")
    graph = scene.snapshot.walker.walk([root])
    if not graph.nodes:
        raise Unreadable(f"No lineage: {graph.cut or 'the graph starts here'}.")
    return graph


def _boxes_in(fold: Fold) -> list[Node | Fold]:
    """Groups hold neighbours in running order, so no arrow can leave one and come back."""
    level = fold.steps(FOLD_RUNS_OF)
    if len(level) <= WIDEST_LEVEL:
        return level
    size = WIDEST_LEVEL
    while len(level) > size * WIDEST_LEVEL:
        size *= WIDEST_LEVEL
    size = min(size, -(-len(level) // (WIDEST_LEVEL // 2)))
    parts = [level[at : at + size] for at in range(0, len(level), size)]
    return [Fold(None, part) if len(part) > 1 else part[0] for part in parts]


def _open_at_first(top: Fold) -> set[Fold]:
    """Wrappers around the real model open by themselves, for as long as the picture fits."""
    opened, fold, count = set[Fold](), top, len(_boxes_in(top))
    while model := fold.wrapped_model():
        count += len(_boxes_in(model)) - 1
        if count > AT_FIRST and opened:
            break
        opened.add(fold := model)
    return opened


class _Drawing:
    def __init__(self, scene: Scene, graph: Graph, chosen: dict[str, bool]) -> None:
        self.boxes: dict[str, dict[str, Any]] = {}
        self.notes = [f"Cut after {len(graph.nodes):,} nodes: {graph.cut}."] if graph.cut else []
        self._scene, self._graph, self._chosen = scene, graph, chosen
        attribution = scene.history.attribution(graph)
        self.notes += [f"{what}: {why}." for what, why in lineage.unknown_calls(attribution)]
        self._made_in = attribution.calls | attribution.alike
        self._homes: dict[Node, str] = {}
        self._call_boxes: dict[Call, str] = {}
        self._shapes: dict[tuple[str, str], dict[str, None]] = {}
        self._ops: dict[Node, str | None] = {}  # Those with a box of their own, and its parent.
        top = fold_by_calls(graph.nodes, self._made_in)[None]
        self._at_first = _open_at_first(top)
        self._room = MAX_BOXES - len(_boxes_in(top))
        self._add_level(top, None)
        self._connect()

    def add_result(self, label: str, tensor: torch.Tensor) -> None:
        info = metadata.describe(tensor)
        self._add("result", None, "tensor", label, wording.signature(info.dtype, info.shape))
        stale = history_holder(tensor) is not tensor
        self._shapes[self._homes[self._graph.roots[0]], "result"] = {"a view" * stale: None}

    def mark(self, found: Iterable[Finding]) -> None:
        for finding in found:
            mark = {"severity": finding.severity, "message": finding.message}
            for key in self._boxes_at_fault(finding):
                self.boxes[key]["findings"].append(mark)

    def arrows(self) -> list[dict[str, str]]:
        return [
            {"from": source, "to": target, "label": wording.listed(shapes, 2, ", ")}
            for (source, target), shapes in self._shapes.items()
        ]

    def _boxes_at_fault(self, finding: Finding) -> set[str]:
        """For each node, leaf or module at fault, its box or the closed one that hides it."""
        if finding.nodes:
            return {key for node in finding.nodes for key in self._boxes_of(node)}
        culprits = set(map(id, finding.culprits))
        leaves = [leaf for leaf in self._graph.leaves if id(leaf.variable) in culprits]
        keys = {key for leaf in leaves for key in self._boxes_of(leaf)}
        if any(is_a(culprit, torch.nn.Module) for culprit in finding.culprits):
            keys.update(
                self._call_boxes.get(call) or self._homes[node]
                for node in self._graph.nodes
                for call in enclosing(self._made_in.get(node))
                if id(call.log.owner()) in culprits
            )
        return keys

    def _boxes_of(self, node: Node) -> list[str]:
        if node in self._homes:
            return [self._homes[node]]
        return [self._homes[user] for user, _ in self._graph.consumers.get(node, ())]

    def _add_level(self, level: Fold, parent: str | None) -> None:
        check_cancelled()
        seen = Counter[str]()
        for box in _boxes_in(level):
            kind, label, detail, places = self._describe(box, level.call)
            call = box.call if isinstance(box, Fold) else None
            # Ids leave out the numbers of calls, so that what is open stays so at the next stop.
            stem = self._scene.history.mention(call) if call else label
            seen[stem] += 1
            key = f"{parent or ''}/{stem}#{seen[stem]}"
            if call is not None:
                self._call_boxes[call] = key
            is_open = self._opens(key, box) if isinstance(box, Fold) else None
            self._add(key, parent, kind, label, detail)
            source = next(({"file": each["file"], "line": each["line"]} for each in places), None)
            self.boxes[key].update(source=source, places=places, open=is_open)
            if isinstance(box, Node):
                self._homes[box], self._ops[box] = key, parent
            elif is_open:
                self._add_level(box, key)
            else:
                self._homes.update(dict.fromkeys(box.nodes(), key))

    def _opens(self, key: str, fold: Fold) -> bool:
        if not self._chosen.get(key, fold in self._at_first):
            return False
        if (count := len(_boxes_in(fold))) > self._room:
            self.notes.append(f"{MAX_BOXES} boxes at most are drawn. Close one to open another.")
            return False
        self._room -= count
        return True

    def _describe(
        self, box: Node | Fold, around: Call | None
    ) -> tuple[str, str, str, list[dict[str, Any]]]:
        scene, history = self._scene, self._scene.history
        if isinstance(box, Node):
            owner = None if box in self._made_in else producers.parameter_owner(scene, box)
            detail = wording.spaced(
                owner is not None and f"uses {scene.names.mention(owner)}",
                box in self._graph.frontier and "inputs not followed",
            )
            places = box_places.of_op(scene, history.line_of(box), self._made_in.get(box))
            return "op", box.operation, detail, places
        if box.call is not None:
            title = call_rows.title(scene, box.call)
            inner = title if around is None else title.removeprefix(history.mention(around))
            label = inner.removeprefix(".") if inner[:1] in (".", "[") else title
            return "module", label, box.call.log.type_name, box_places.of_call(box.call)
        members = _members(box)
        first, last = (self._describe(each, around)[1] for each in (members[0], members[-1]))
        noun = "step" if box.calls() else "op"
        return (
            "group",
            wording.counted(len(members), noun),
            f"{first} … {last}",
            box_places.of_op(scene, None, around),
        )

    def _connect(self) -> None:
        for node in reversed(self._graph.nodes):
            if node in self._graph.frontier:
                continue
            home = self._homes[node]
            # What a closed module takes without grad cannot be told from what it makes itself.
            is_closed = self.boxes[home]["kind"] == "module"
            if node in self._ops or (node.operation in JOINS and not is_closed):
                inputs = inputs_of(self._scene.history, self._graph, node)
            else:
                inputs = [Link(node=s, shape=s.shape(number)) for s, number in node.edges or ()]
            for link in inputs:
                if link.node is None:
                    label = call_rows.link_name(self._scene, link)
                    origin = self._add_input(self.boxes[home]["parent"], label, "no grad")
                else:
                    origin = self._homes.get(link.node) or self._leaf(link.node, node)
                if origin is not None and origin != home:
                    self._shapes.setdefault((origin, home), {})[wording.shape(link.shape)] = None
            if node in self._ops and node.operation in JOINS:  # Arrows have no order.
                shapes = wording.listed((wording.shape(link.shape) for link in inputs), 3, ", ")
                self.boxes[home]["detail"] = shapes

    def _leaf(self, leaf: Node, user: Node) -> str | None:
        """A closed box's own weights go without saying."""
        is_weight = is_a(leaf.variable, torch.nn.Parameter)
        if is_weight and user not in self._ops:
            return None
        label = self._scene.names.mention(leaf.variable)
        if is_weight and (call := self._made_in.get(user)) is not None:
            label = label.removeprefix(f"{self._scene.history.mention(call)}.")
        if key := self._add_input(self._ops[user] if is_weight else None, label, ""):
            self._homes[leaf] = key
        return key

    def _add_input(self, parent: str | None, label: str, detail: str) -> str | None:
        if self._room < -MAX_BOXES:
            self.notes.append("There is no room for more leaves.")
            return None
        self._room -= 1
        self._add(key := f"leaf {len(self.boxes)}", parent, "tensor", label, detail)
        return key

    def _add(self, key: str, parent: str | None, kind: str, label: str, detail: str) -> None:
        box = {"id": key, "parent": parent, "kind": kind, "label": label, "detail": detail}
        self.boxes[key] = {**box, "findings": [], "source": None, "places": [], "open": None}


def _members(group: Fold) -> list[Node | Fold]:
    return [
        member
        for box in group.entries
        for member in ([box] if isinstance(box, Node) or box.call else box.entries)
    ]
