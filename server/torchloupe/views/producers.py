"""What made a tensor or a node, in a few words: the text after `←`."""

from dataclasses import dataclass

import torch
from torch import nn

from ..inspection import tensors
from ..inspection.graph import Vertex, graph_carrier
from ..inspection.reading import Unreadable
from ..inspection.sources import Source
from ..recording import links
from ..recording.history import Origin
from ..recording.sketches import tensors_in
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


def of_origin(scene: Scene, origin: Origin) -> Producer:
    operation, call = origin.vertex.operation, origin.call
    line = scene.history.line_of(origin.vertex)
    if call is not None:
        module = scene.history.mention(call)
        if origin.is_output:
            return Producer(module, module, scene.history.call_site(call))
        return Producer(f"{operation} in {module}", module, line)
    owner = parameter_owner(scene, origin.vertex) if origin.unknown else None
    if owner is not None:
        return Producer(f"{operation} with a parameter of {scene.names.mention(owner)}")
    return Producer(operation, None, line)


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
    """The arguments of a running call are alive, so their recorded ids are theirs alone."""
    history = scene.history
    for call in reversed(history.open_calls):
        for sketch in tensors_in(call.args, call.kwargs):
            if sketch.id == id(tensor) and sketch.shape == tensors.shape(tensor):
                if (feeder := links.handed_by(history, call, sketch)) is not None:
                    module = history.mention(feeder)
                    return Producer(module, module, history.call_site(feeder))
    return None
