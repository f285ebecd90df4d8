"""Which module call made each autograd node.

A call brackets the sequence numbers of its nodes. But each thread counts from zero and a node does
not name its thread, so a number only proposes calls. One is accepted when the graph bears it out.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

from ..inspection import modules, tensors
from ..inspection.graph import Graph, Vertex
from ..inspection.reading import checkpoint
from .record import MAX_CALLS, Call, Tape
from .sketches import tensors_in

_REFUTED, _NO_EVIDENCE, _SHAPES_AGREE, _USES_ITS_PARAMETERS = range(4)


@dataclass
class Attribution:
    """A vertex in neither mapping was made outside every module."""

    calls: dict[Vertex, Call] = field(default_factory=dict)
    unknown: dict[Vertex, str] = field(default_factory=dict)  # With the reason.


class Timeline:
    """A tape as it stood at the stop."""

    def __init__(self, tape: Tape, next_sequence: int | None) -> None:
        self.tape = tape
        self.calls = list(tape.calls)
        self.full = len(self.calls) == MAX_CALLS
        self.next_sequence = next_sequence  # Known for the stopped thread alone.

    def innermost(self, sequence: int) -> Call | None:
        if self.next_sequence is not None and sequence >= self.next_sequence:
            return None
        at = bisect_right(self._starts, sequence)
        call = self.calls[at - 1] if at else None
        while call is not None and call.end is not None and call.end <= sequence:
            call = call.parent
        return call

    def why_unknown(self, sequence: int) -> str | None:
        if self.full and sequence < self.calls[0].start:
            return f"older than the last {MAX_CALLS:,} module calls, which are all that is kept"
        return "made before recording began" if sequence < self.tape.first else None

    @cached_property
    def _starts(self) -> list[int]:
        return [call.start for call in self.calls]

    @cached_property
    def children(self) -> dict[Call | None, list[Call]]:
        found: dict[Call | None, list[Call]] = {}
        for call in self.calls:
            found.setdefault(call.parent, []).append(call)
        return found


def enclosing(call: Call | None) -> Iterator[Call]:
    """The call, then those that it ran inside."""
    while call is not None:
        yield call
        call = call.parent


def attribute(graph: Graph, timelines: list[Timeline]) -> Attribution:
    tangled = _spans_threads(graph)
    offers: dict[Vertex, list[tuple[int, Call]]] = {}
    for timeline in timelines:
        checkpoint()
        proposals: dict[Call, dict[Vertex, Call]] = {}
        roots: dict[Call, Call] = {}
        for vertex in graph.vertices:
            if (call := timeline.innermost(vertex.sequence)) is not None:
                if call not in roots:
                    roots[call] = [*enclosing(call)][-1]
                proposals.setdefault(roots[call], {})[vertex] = call
        for root, proposal in proposals.items():
            for group in _connected(proposal) if tangled else [proposal]:
                weight = _weigh(group, root, graph, timeline)
                for vertex, call in group.items():
                    offers.setdefault(vertex, []).append((weight, call))
    result = Attribution()
    for vertex in graph.vertices:
        offered = offers.get(vertex, [])
        weight = max((each for each, _ in offered), default=_REFUTED)
        best = [call for each, call in offered if each == weight]
        if weight > _NO_EVIDENCE and len(best) == 1:
            result.calls[vertex] = best[0]
        elif offered:
            result.unknown[vertex] = "the record cannot tell which thread made it"
        elif reason := next(
            filter(None, (t.why_unknown(vertex.sequence) for t in timelines)), None
        ):
            result.unknown[vertex] = reason
    return result


def calls_inside_function(vertex: Vertex, around: Call | None, timeline: Timeline) -> list[Call]:
    """The calls that a custom Function's forward made. They have no nodes, so they all begin at
    the number after the Function's own."""
    at = bisect_left(timeline.calls, vertex.sequence + 1, key=lambda call: call.start)
    after = takewhile(lambda call: call.start == vertex.sequence + 1, timeline.calls[at:])
    return [call for call in after if call.in_function and call.parent is around]


def _spans_threads(graph: Graph) -> bool:
    if len({vertex.sequence for vertex in graph.vertices}) < len(graph.vertices):
        return True
    return any(
        source.variable is None and source.sequence >= vertex.sequence
        for vertex in graph.vertices
        for source, _ in vertex.edges or ()
    )


def _connected(proposal: dict[Vertex, Call]) -> Iterator[dict[Vertex, Call]]:
    """Splits at the edges that no single thread could have made."""
    neighbours: dict[Vertex, list[Vertex]] = {vertex: [] for vertex in proposal}
    for vertex in proposal:
        for source in vertex.inputs:
            if source in proposal and source.sequence < vertex.sequence:
                neighbours[vertex].append(source)
                neighbours[source].append(vertex)
    while neighbours:
        group, pending = {}, [next(iter(neighbours))]
        while pending:
            if (vertex := pending.pop()) in neighbours:
                group[vertex] = proposal[vertex]
                pending += neighbours.pop(vertex)
        yield group


def _weigh(group: dict[Vertex, Call], root: Call, graph: Graph, timeline: Timeline) -> int:
    if len({vertex.sequence for vertex in group}) < len(group):
        return _REFUTED
    weight = _SHAPES_AGREE if root.end is None else _NO_EVIDENCE
    by_call: dict[Call, list[Vertex]] = {}
    for vertex, call in group.items():
        by_call.setdefault(call, []).append(vertex)
    for call, vertices in by_call.items():
        module = call.log.owner()
        own = [member.value for member in modules.parameters(module)] if module is not None else []
        used = [
            (s, n) for vertex in vertices for s, n in vertex.edges or () if group.get(s) is not call
        ]
        if any(source.variable is parameter for source, _ in used for parameter in own):
            weight = _USES_ITS_PARAMETERS
            continue
        outputs = [tensor.shape for tensor in tensors_in(call.output) if tensor.requires_grad]
        last = max(vertices, key=lambda vertex: vertex.sequence)
        agrees = any(shape in outputs for shape, _ in last.outputs)
        if (
            modules.is_stock(module)
            and call.hooked is None
            and call not in timeline.children
            and last.sequence + 1 == call.end
            and len(outputs) == 1
            and outputs[0] is not None
            and last.outputs
        ):
            # The last node of a stock layer makes its output, from weights of the layer's shapes.
            trainable = {tensors.shape(each) for each in own if tensors.requires_grad(each)}
            followed = (
                graph.frontier.isdisjoint(vertices) and len(vertices) == call.end - call.start
            )
            if not agrees or (
                trainable
                and followed
                and all(source.shape(number) not in trainable for source, number in used)
            ):
                return _REFUTED
            # On a thread that is not the stopped one, a like shape could be mere chance.
            held = graph.tensor_ids.get(last) if timeline.next_sequence is None else None
            if held and held.isdisjoint(tensor.id for tensor in tensors_in(call.output)):
                continue
        if agrees or (outputs and None in outputs):
            weight = max(weight, _SHAPES_AGREE)
    return weight
