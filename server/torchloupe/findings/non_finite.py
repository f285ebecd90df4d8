"""NaN and Inf: from a symptom back to the op that made the first one.

Masks and missing data hold such values on purpose, so the search starts only from a result, a
weight or a gradient that is spoilt.
"""

from collections.abc import Iterator

import torch

from ..inspection import modules, tensors
from ..inspection.finite import INF, NAN
from ..inspection.objects import derives_from, instance_dict
from . import first_backward, first_forward
from .finding import Finding, Severity
from .inquiry import Inquiry, is_scalar

_CHECKS = frozenset({"isfinite", "isinf", "isnan"})
_STATISTICS = ("running_mean", "running_var")


def rule(inquiry: Inquiry) -> Iterator[Finding]:
    scanner = inquiry.scanner
    results = _results(inquiry)
    spoilt = [tensor for tensor in results if _is_spoilt(inquiry, tensor)]
    final = [t for t in spoilt if _is_final(inquiry, t)]
    if final:
        yield first_forward.explain(inquiry, final[0], "warning")
        return
    weights = [t for t in _weights(inquiry) if scanner.state(t) == NAN]
    leaves = [t for t in inquiry.snapshot.tensors if tensors.requires_grad(t)]
    gradients = [t for t in leaves if scanner.is_bad(tensors.gradient(t))]
    if gradients:
        severity: Severity = "note" if _is_scaled(inquiry) and not weights else "warning"
        yield first_backward.explain(inquiry, gradients, severity)
    elif weights:
        yield first_forward.of_weights(inquiry, weights)
    elif (predicted := first_backward.predict(inquiry)) is not None:
        yield predicted
    elif spoilt:  # It may yet be masked out.
        yield first_forward.explain(inquiry, spoilt[0], "note")


def _results(inquiry: Inquiry) -> list[torch.Tensor]:
    """Tensors that were computed: the ends of graphs first, then what has no graph."""
    found = [tensor for tensor, _ in (*inquiry.ends, *inquiry.tops)]
    for tensor in inquiry.snapshot.tensors:
        if tensors.requires_grad(tensor) or inquiry.owner(tensor) is not None:
            continue
        blame = inquiry.history.ops.blame(tensor) if tensors.is_dense(tensor) else None
        made = blame is not None and not (blame.deliberate or blame.imported)
        if (made and inquiry.is_variable(tensor)) or id(tensor) in inquiry.model_outputs:
            found.append(tensor)
    return found


def _is_spoilt(inquiry: Inquiry, tensor: torch.Tensor) -> bool:
    """-Inf is how masked logits look, and +Inf how excluded distances do."""
    state = inquiry.scanner.state(tensor)
    if state != INF or is_scalar(tensor):
        return state in (NAN, INF)
    is_output = id(tensor) in inquiry.model_outputs
    return is_output and inquiry.scanner.first(tensor, torch.isposinf) is not None


def _is_final(inquiry: Inquiry, tensor: torch.Tensor) -> bool:
    top = inquiry.top(tensor)
    if top is not None and top in inquiry.graph.consumers:
        return False
    return (top is not None and is_scalar(tensor)) or id(tensor) in inquiry.model_outputs


def _weights(inquiry: Inquiry) -> Iterator[torch.Tensor]:
    """Of models that have run: until then, their memory may not have been filled."""
    for module in inquiry.modules:
        if inquiry.recorded and not any(
            map(inquiry.history.runs, [module, *inquiry.lineage(module)])
        ):
            continue
        yield from (member.value for member in modules.parameters(module))
        yield from (member.value for member in modules.buffers(module) if member.key in _STATISTICS)


def _is_scaled(inquiry: Inquiry) -> bool:
    """A loss scaler overflows now and then by design, and skips that step."""
    everything = {**inquiry.names.near.objects, **inquiry.names.far.objects}.values()
    if any(
        derives_from(v, "GradScaler") and instance_dict(v).get("_enabled") is True
        for v in everything
    ):
        return True
    for frame in inquiry.frames:
        words = {*frame.code.co_names, *frame.code.co_varnames}
        words.update(
            *(each.co_names for each in frame.code.co_consts if type(each) is type(frame.code))
        )
        if not _CHECKS.isdisjoint(words) and any("scale" in word.lower() for word in words):
            return True
    return False
