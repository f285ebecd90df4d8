"""Every rule, run over one stop."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import get_args

from ..inspection.reading import checkpoint, reason_for
from . import (
    backward,
    captures,
    former_buffers,
    gradients,
    hook_piles,
    in_place,
    loss_terms,
    memory,
    missing_grad,
    non_finite,
    optimizer_state,
    parallel,
    recomputed,
    silent_hooks,
    ties,
    unheld,
    unregistered,
)
from .finding import Finding, Severity
from .inquiry import Inquiry

MAX_PER_RULE = 8

# Among findings of one severity, a cause comes before its symptoms.
_RULES: dict[str, Callable[[Inquiry], Iterable[Finding]]] = {
    "in-place changes": in_place.rule,
    "freed graphs": backward.freed,
    "losses without a graph": backward.without_graph,
    "DistributedDataParallel": parallel.unused_parameters,
    "replicas": parallel.lost_assignments,
    "NaN and Inf": non_finite.rule,
    "modules in containers": unregistered.in_containers,
    "tensors in modules": unregistered.tensors_of_modules,
    "tied weights": ties.rule,
    "recomputed weights": recomputed.weights,
    "parameters outside optimizers": unheld.parameters,
    "optimizer slots": unheld.slots,
    "optimizer state": optimizer_state.misfits,
    "optimizer steps": optimizer_state.empty_steps,
    "terms of the loss": loss_terms.rule,
    "unreached parameters": gradients.unreached,
    "reads of .grad": missing_grad.rule,
    "silent hooks": silent_hooks.rule,
    "repeated hooks": hook_piles.rule,
    "overwritten activations": captures.overwritten,
    "replaced activations": captures.replaced,
    "former buffers": former_buffers.rule,
    "checkpointed statistics": recomputed.statistics,
    "kept graphs": memory.rule,
}


@dataclass(frozen=True, eq=False)
class Report:
    findings: list[Finding]
    gaps: list[str]  # What could not be checked, and why.


def examine(inquiry: Inquiry) -> Report:
    found: dict[str, Finding] = {}
    for subject, rule in _RULES.items():
        checkpoint()
        try:
            own = list(islice(rule(inquiry), MAX_PER_RULE + 1))
        except Exception as failure:
            inquiry.gaps[f"{subject}: {reason_for(failure)}"] = None
            continue
        if len(own) > MAX_PER_RULE:
            inquiry.gaps[f"{subject}: only the first {MAX_PER_RULE} findings are listed"] = None
        for finding in own[:MAX_PER_RULE]:
            found.setdefault(finding.message, finding)
    order = get_args(Severity)
    return Report(sorted(found.values(), key=lambda f: order.index(f.severity)), _gaps(inquiry))


def _gaps(inquiry: Inquiry) -> list[str]:
    gaps = list(inquiry.gaps)
    if skipped := inquiry.scanner.skipped:
        gaps.append(f"NaN and Inf: {skipped:,} tensors were past what is read at one stop")
    if inquiry.history.level == "off":
        gaps.append("silent hooks, captured activations and former ties: recording is off")
    return gaps
