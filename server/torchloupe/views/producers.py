"""What made a tensor or a node, in a few words: the text after `←`."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import nn

from .. import wording
from ..inspection import torch_private
from ..inspection.graph import Vertex, graph_carrier
from ..inspection.reading import Unreadable
from ..inspection.sources import Source
from ..recording import links
from ..recording.attribution import calls_inside_function
from ..recording.history import Origin
from ..recording.record import Call
from ..recording.sketches import tensors_in
from . import calls
from .scene import Scene

# Ops that only reshape or cast a weight on its way to the op that uses it.
_PREPARING = frozenset({"t", "transpose", "permute", "view", "to_copy", "expand", "unsqueeze"})


@dataclass(frozen=True)
class Producer:
    text: str
    module: str | None = None
    source: Source | None = None


def of_tensor(scene: Scene, tensor: torch.Tensor) -> Producer | None:
    carrier = graph_carrier(tensor)
    try:
        origin = None if carrier is None else scene.history.origin(tensor)
    except Unreadable:
        return None
    if origin is None:
        return _without_graph(scene, tensor)
    found = of_origin(scene, origin)
    if carrier is tensor:
        return found
    return Producer(f"a view of the result of {found.text}", None, found.source)


def of_origin(scene: Scene, origin: Origin, *, short: bool = False) -> Producer:
    """`short` leaves the frame out of the module's name."""
    operation, call = origin.vertex.operation, origin.call
    line = scene.history.line_of(origin.vertex)
    if inside := calls_inside(scene, origin.vertex, call) if not origin.unknown else None:
        names = wording.listed(calls.module_name(scene, each) for each in inside)
        return Producer(f"{operation} around {names}", None, scene.history.call_site(inside[0]))
    if call is not None:
        module = (
            calls.module_name(scene, call)
            if short or calls.is_compiled_graph(scene, call)
            else scene.history.mention(call)
        )
        if origin.is_output:
            return Producer(module, module, scene.history.call_site(call))
        return Producer(f"{operation} in {module}", module, line)
    owner = parameter_owner(scene, origin.vertex) if origin.unknown else None
    if owner is not None:
        return Producer(f"{operation} with a parameter of {scene.names.mention(owner)}")
    return Producer(operation, None, line)


def calls_inside(scene: Scene, vertex: Vertex, around: Call | None) -> list[Call]:
    """The modules that a custom Function ran, as a reentrant checkpoint does."""
    history = scene.history
    timeline = history.timelines.get(around.tape if around else history.own_tape)
    if timeline is None or not torch_private.is_custom_node(vertex.node):
        return []
    inside = calls_inside_function(vertex, around, timeline)
    return [call for call in inside if not calls.is_compiled_graph(scene, call)]


def parameter_owner(scene: Scene, vertex: Vertex) -> nn.Module | None:
    """The one module whose parameters this node uses. It needs no recording."""
    owners: dict[int, nn.Module] = {}
    for source in vertex.inputs:
        for _ in range(4):
            if source.operation in _PREPARING and len(source.inputs) == 1:
                source = source.inputs[0]
        if source.variable is not None:
            owners.update((id(owner), owner) for owner, _ in scene.names.owners(source.variable))
    return next(iter(owners.values())) if len(owners) == 1 else None


def _without_graph(scene: Scene, tensor: torch.Tensor) -> Producer | None:
    history = scene.history
    for call in _returners(scene, tensor):
        if call is not None:
            module = history.mention(call)
            sketch = next(each for each in tensors_in(call.output) if each.id == id(tensor))
            written = sketch.version not in (None, torch_private.version(tensor))
            text = f"{module}, then changed in place" if written else module
            return Producer(text, module, history.call_site(call))
    return None


def _returners(scene: Scene, tensor: torch.Tensor) -> Iterator[Call | None]:
    history, scope = scene.history, scene.snapshot.scope
    # The arguments of a running call are alive, so their recorded ids are theirs alone.
    for call in reversed(history.open_calls):
        for sketch in tensors_in(call.args, call.kwargs):
            if sketch.id == id(tensor):
                yield links.handed_by(history, call, sketch)
    for name in scene.names.near.variables.get(id(tensor), ()):
        if name.expression in scope.locals:
            yield links.returned_to(history, scope.frame, name.expression, id(tensor))
