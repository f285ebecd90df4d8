"""What a node saved or its neighbours show of its values, and the ops that those values break."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from .. import wording
from ..inspection import torch_private
from ..inspection.finite import INF, NAN, Test
from ..inspection.graph import Vertex, graph_carrier
from .inquiry import Inquiry
from .writers import is_result

_LOGS = ("log", "log2", "log10")
# Ops that are undefined on whole ranges of input, and those that fail at single points or overflow.
_PARTIAL = ("sqrt", "rsqrt", *_LOGS, "log1p", "acos", "asin", "atanh")
_POLES = ("div", "reciprocal", "exp", "atan2", "std", "linalg_svd", "linalg_eigh", "logsumexp")
# In their backward, a NaN among the saved values survives even a gradient of zero.
_SPREADING = ("mul", "div", "pow", "exp", "tanh", "sigmoid", "softmax", "mse_loss", *_LOGS)


@dataclass(frozen=True, eq=False)
class Breach:
    value: str  # What comes of it: NaN or Inf.
    text: str  # `hidden[1, 0] is -2`
    tensor: torch.Tensor


class Values:
    """The outputs of the graph's nodes, as far as variables and saved tensors still hold them."""

    def __init__(self, inquiry: Inquiry, vertices: set[Vertex]) -> None:
        self._inquiry = inquiry
        self.outputs: dict[Vertex, torch.Tensor] = {}
        self.constants: dict[Vertex, list[torch.Tensor]] = {}  # Inputs that are in no graph.
        for vertex in vertices:
            for slot in inquiry.saved(vertex) if vertex.variable is None else ():
                tensor = slot.tensor
                if tensor is None or (torch_private.version(tensor) and self._changed(vertex)):
                    continue
                if is_result(slot):
                    if slot.slot in ("result", "result0", "output"):
                        self.outputs[vertex] = tensor
                elif (maker := self.maker(vertex, tensor)) is not None:
                    self.outputs[maker] = tensor
                elif not torch_private.field(tensor, "requires_grad"):
                    self.constants.setdefault(vertex, []).append(tensor)
        for vertex in vertices:
            named = vertex.variable if vertex.variable is not None else inquiry.tensor_from(vertex)
            if named is not None:
                self.outputs[vertex] = named

    def _changed(self, vertex: Vertex) -> bool:
        return bool(self._inquiry.stale(vertex))

    def maker(self, reader: Vertex, tensor: torch.Tensor) -> Vertex | None:
        if graph_carrier(tensor) is not tensor or reader in self._inquiry.graph.frontier:
            return next((each for each in reader.inputs if each.variable is tensor), None)
        node = torch_private.field(tensor, "grad_fn")
        return next((each for each in reader.inputs if each.node is node), None)

    def operand(self, vertex: Vertex, slot: str) -> torch.Tensor | None:
        found = next((s.tensor for s in self._inquiry.saved(vertex) if s.slot == slot), None)
        if (
            found is None
            and slot == "self"
            and len(vertex.inputs) == 1
            and vertex.operation != "div"
        ):
            return self.outputs.get(vertex.inputs[0])
        return found

    def in_forward(self, vertex: Vertex) -> Breach | None:
        """An input for which the op itself returns NaN or Inf."""
        name = vertex.operation
        is_root = name in ("sqrt", "rsqrt", *_LOGS) or _is_fraction(_exponent(vertex))
        if is_root and (breach := self._find(vertex, "self", lambda x: x < 0, NAN)):
            return breach
        if name in ("rsqrt", "reciprocal", *_LOGS) or (_exponent(vertex) or 0) < 0:
            return self._find(vertex, "self", lambda x: x == 0, INF)
        if name == "div":
            return self._find(vertex, "other", lambda x: x == 0, "NaN or Inf", "the divisor")
        if name in ("acos", "asin"):
            return self._find(vertex, "self", lambda x: x.abs() > 1, NAN)
        if name == "exp":
            return self._find(vertex, "self", lambda x: x.exp().isinf() & x.isfinite(), INF)
        return None

    def in_backward(self, vertex: Vertex) -> Breach | None:
        """A value at which the op's derivative is not finite, whatever gradient arrives."""
        name, exponent, either = vertex.operation, _exponent(vertex), "NaN or Inf"
        breach = None
        if name in ("sqrt", "rsqrt") or _is_fraction(exponent):
            breach = self._find(vertex, "self", lambda x: x < 0, NAN)
        if name == "sqrt":
            breach = breach or self._find(vertex, "self", lambda x: x == 0, either)
            breach = breach or self._find(
                vertex, "result", lambda x: ~(x > 0), either, "its result"
            )
        elif name in ("rsqrt", "reciprocal", *_LOGS) or (exponent and exponent < 1):
            breach = breach or self._find(vertex, "self", lambda x: x == 0, either)
        elif name == "div":
            breach = self._find(vertex, "other", lambda x: x == 0, either, "the divisor")
        elif name in ("acos", "asin"):
            breach = self._find(vertex, "self", lambda x: x.abs() >= 1, either)
        elif name == "exp":
            breach = self._find(vertex, "result", torch.isinf, either, "its result")
        for slot in self._inquiry.saved(vertex) if name in _SPREADING and not breach else ():
            if slot.tensor is not None and self._inquiry.scanner.state(slot.tensor) == NAN:
                role = "its result" if is_result(slot) else "its input"
                return self._find(vertex, slot.slot, torch.isnan, NAN, role)
        return breach

    def _find(
        self, vertex: Vertex, slot: str, test: Test, value: str, role: str = "its input"
    ) -> Breach | None:
        tensor = self.operand(vertex, slot)
        found = None if tensor is None else self._inquiry.scanner.first(tensor, test)
        if tensor is None or found is None:
            return None
        index, number = found
        if self._inquiry.names.best(tensor) is None:
            return Breach(value, f"{role} holds {wording.number(number)}", tensor)
        name = self._inquiry.name(tensor)
        text = f"{name}{index} is" if index else f"{name} holds"
        return Breach(value, f"{text} {wording.number(number)}", tensor)


def likeliest(vertices: list[Vertex]) -> list[Vertex]:
    """To have made a NaN, where their values are gone."""
    partial = [v for v in vertices if v.operation in _PARTIAL or _is_fraction(_exponent(v))]
    return partial or [v for v in vertices if v.operation in _POLES or "softmax" in v.operation]


def _exponent(vertex: Vertex) -> float | None:
    """Of a power with a number as its exponent."""
    found: Any = None
    if vertex.name == "PowBackward0":
        found = torch_private.node_field(vertex.node, "_saved_exponent")
    return found if type(found) in (int, float) and math.isfinite(found) else None


def _is_fraction(exponent: float | None) -> bool:
    return exponent is not None and exponent != int(exponent)
