"""Where the backward of a finite loss makes its first NaN or Inf: before it runs, or after."""

from dataclasses import replace

import torch

from .. import wording
from ..inspection import hooks, tensors
from ..inspection.finite import FINITE
from ..inspection.graph import Vertex, upstream
from . import backward, first_forward
from .domains import Breach, Values, likeliest
from .finding import Evidence, Finding, Severity
from .inquiry import Inquiry, is_scalar
from .places import at, place_of

CODE = "non-finite-backward"

# A NaN that arrives at one of these is certain to reach its inputs. Others, such as relu, clamp
# and where, may mask it out.
_TRANSPARENT = first_forward.MOVING | {
    *("add", "sub", "rsub", "mul", "div", "pow", "abs", "sum", "mean", "to_copy", "repeat"),
    *("mm", "addmm", "bmm", "mv", "dot", "convolution", "embedding", "exp", "log", "sqrt"),
    *("tanh", "sigmoid", "gelu", "silu", "softplus", "leaky_relu", "softmax", "log_softmax"),
    *("native_layer_norm", "native_batch_norm", "mse_loss", "linalg_vector_norm"),
}
_WHERE = (
    "Make the input safe before the op, for example with a where or a clamp on the input itself: "
    "masking the result comes too late."
)


def predict(inquiry: Inquiry) -> Finding | None:
    for due in inquiry.due_backwards:
        if inquiry.scanner.state(due.root) != FINITE:
            continue
        found = _first_breach(inquiry, backward.will_run(inquiry, due))
        if found is not None:
            vertex, breach, reached = found
            opening = (
                f"The backward of {due.expression} will put {breach.value} into the gradient of"
            )
            return _finding(inquiry, "warning", opening, vertex, breach, reached)
    return None


def explain(inquiry: Inquiry, spoilt: list[torch.Tensor], severity: Severity) -> Finding:
    gradient = tensors.gradient(spoilt[0])
    assert gradient is not None
    value = inquiry.scanner.state(gradient)
    opening = f"Backward put {value} into the gradient of"
    if severity == "note":
        return Finding(
            CODE,
            severity,
            f"{opening} {inquiry.listed(spoilt)}. A loss scaler does that now and then, and skips "
            "the step.",
            "Nothing, unless it goes on at every step while the scale keeps falling.",
            spoilt,
            evidence=inquiry.shown(spoilt),
        )
    keys = set(map(id, spoilt))
    tops = [top for tensor, top in inquiry.ends if is_scalar(tensor)]
    below = {v for top in tops for v in inquiry.under(top)}
    found = _first_breach(inquiry, below)
    if found is not None and not keys.isdisjoint(map(id, found[2])):
        return _finding(inquiry, severity, opening, found[0], found[1], spoilt)
    blame = inquiry.history.ops.blame(gradient)
    origin = first_forward.of_blame(inquiry, blame) if blame else _narrowed(inquiry, below, keys)
    if blame is not None and not blame.op.in_backward:
        known = [v for v in below if inquiry.history.ops.of_vertex(v) is blame.op]
        node = known[0].name if known else "backward"
        origin = replace(origin, text=f"{origin.text}. The loss hides it, but {node} uses it")
    return Finding(
        CODE,
        severity,
        f"{opening} {inquiry.listed(spoilt)}: {origin.text}.",
        origin.remedy,
        [*spoilt, *origin.culprits],
        origin.source,
        [*origin.evidence, *inquiry.shown(spoilt)],
        wants_ops=inquiry.lacks_ops,
        vertices=origin.vertices,
    )


def _first_breach(
    inquiry: Inquiry, vertices: set[Vertex]
) -> tuple[Vertex, Breach, list[torch.Tensor]] | None:
    values = Values(inquiry, vertices)
    for vertex in sorted((v for v in vertices if v.variable is None), key=lambda v: -v.sequence):
        breach = values.in_backward(vertex)
        if breach is None:
            continue
        starts = vertex.inputs
        if vertex.operation == "mul":  # Each factor spoils the other's gradient.
            maker = values.maker(vertex, breach.tensor)
            starts = [each for each in starts if each is not maker] or starts[1:]
        if reached := _reached(inquiry, starts):
            return vertex, breach, reached
    return None


def _reached(inquiry: Inquiry, starts: list[Vertex]) -> list[torch.Tensor]:
    def passes(vertex: Vertex) -> bool:
        named = inquiry.tensor_from(vertex)
        return vertex.operation in _TRANSPARENT and not (named is not None and _has_hook(named))

    seen = upstream(starts, passes)
    leaves = [vertex.variable for vertex in inquiry.graph.leaves[::-1] if vertex in seen]
    return [each for each in leaves if each is not None and not _has_hook(each)]


def _has_hook(tensor: torch.Tensor) -> bool:
    """A hook may replace the gradient."""
    return any(hook.type == "tensor" for hook in hooks.of_tensor(tensor))


def _finding(
    inquiry: Inquiry,
    severity: Severity,
    opening: str,
    vertex: Vertex,
    breach: Breach,
    reached: list[torch.Tensor],
) -> Finding:
    place = place_of(inquiry, vertex)
    masks = [v for v in inquiry.graph.vertices if v.operation in ("where", "masked_fill", "index")]
    mask = next((v for v in reversed(masks) if vertex in inquiry.under(v)), None)
    masked = ""
    if mask is not None:
        masked = f" Backward runs it also for the elements that {mask.operation}() did not select."
    inside = f" in {inquiry.name(place.module)}" if place.module is not None else ""
    downstream = {id(v.variable) for v in inquiry.under(vertex)}
    clean = [v.variable for v in inquiry.graph.leaves if id(v.variable) not in downstream]
    return Finding(
        CODE,
        severity,
        f"{opening} {inquiry.listed(reached)}: {vertex.name}{inside}{at(place.source)} returns the "
        f"first one, because {breach.text}.{masked}",
        _WHERE if mask else first_forward.remedy_for(vertex.operation),
        [*reached, breach.tensor, *place.culprits],
        place.source,
        [
            Evidence("first", f"{vertex.name}, {place.text}", place.source),
            *inquiry.shown([breach.tensor, *reached]),
            *([Evidence("not reached", inquiry.listed(clean))] if clean else []),
        ],
        wants_ops=inquiry.lacks_ops and place.source is None,
        vertices=[vertex],
    )


def _narrowed(inquiry: Inquiry, below: set[Vertex], spoilt: set[int]) -> first_forward.Origin:
    """Backward has freed the saved tensors, so all that is left is which gradients are finite."""
    tainted: set[Vertex] = set()
    clean: set[Vertex] = set()
    for vertex in sorted(below, key=lambda each: (each.variable is None, each.sequence)):
        leaf = vertex.variable
        if id(leaf) in spoilt or not tainted.isdisjoint(vertex.inputs):
            tainted.add(vertex)
        if (
            leaf is not None and id(leaf) not in spoilt and tensors.gradient(leaf) is not None
        ) or not clean.isdisjoint(vertex.inputs):
            clean.add(vertex)
    sources = [vertex for vertex in inquiry.graph.vertices if vertex in tainted]
    suspects = likeliest([v for v in sources if v not in clean]) or likeliest(sources)
    places = [place_of(inquiry, vertex) for vertex in suspects]
    finite = [
        parameter
        for key, parameter in inquiry.parameters.items()
        if key not in spoilt and tensors.gradient(parameter) is not None
    ]
    text = f"those of {inquiry.listed(finite)} are finite" if finite else "no gradient is finite"
    if places:
        texts = dict.fromkeys(f"{place.text}{at(place.source)}" for place in places)
        text += f", and the likeliest source is the backward of {wording.listed(texts, 3, ' or ')}"
    return first_forward.Origin(
        text,
        first_forward.EARLIER,
        places[0].source if places else None,
        [each for place in places for each in place.culprits],
        [Evidence("suspect", place.text, place.source) for place in places],
        suspects,
    )
