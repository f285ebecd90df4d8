"""Links between module calls from recorded ops, which need no graph."""

from .history import History
from .record import Call
from .sketches import TensorSketch

Flow = tuple[Call, tuple[str, ...]]  # The other call, and the functional ops on the way.


def feeders(history: History, call: Call, tensor: TensorSketch) -> list[Flow] | None:
    return None


def consumers(history: History, call: Call, tensor: TensorSketch) -> list[Flow] | None:
    return None
