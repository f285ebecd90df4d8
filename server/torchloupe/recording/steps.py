"""Recording optimizer steps and backward passes. This runs in the program's threads, and must never raise."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from ..inspection import torch_private
from . import firings
from .calls import log_of
from .record import RECORD, Backward, Step


def wrap_step_marker(original: Callable[[Any], None]) -> Callable[[Any], None]:
    """For `Optimizer._optimizer_step_code`, which runs between a step and its post-hooks."""

    def _optimizer_step_code(self: Any) -> None:
        if not torch.compiler.is_compiling():
            _note_step(self)
        original(self)

    return _optimizer_step_code


def _note_step(optimizer: Any) -> None:
    try:
        if RECORD.level == "off":
            return
        log = log_of(optimizer)
        log.runs += 1
        log.last = next(RECORD.clock)
        site = firings.site_outside_torch(sys._getframe(2))
        RECORD.steps.append(Step(log, log.last, torch_private.next_sequence_number(), site))
        for when in ("pre", "post"):
            firings.count(
                torch_private.global_state(f"_global_optimizer_{when}_hooks"),
                torch_private.registry(optimizer, f"_optimizer_step_{when}_hooks"),
            )
    except Exception:
        pass


def wrap_backward_marker(original: Callable[..., Any]) -> Callable[..., Any]:
    """For a helper that `torch.autograd.backward` calls first, so no frame of ours stays below it."""

    def _tensor_or_tensors_to_tuple(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            _note_backward()
        return original(*args, **kwargs)

    return _tensor_or_tensors_to_tuple


def _note_backward() -> None:
    try:
        caller = sys._getframe(2)
        # Reentrant checkpointing calls backward within backward.
        outermost = caller.f_code.co_name == "backward" and torch_private.graph_task_id() == -1
        if RECORD.level != "off" and outermost:
            site = firings.site_outside_torch(caller)
            sequence = torch_private.next_sequence_number()
            RECORD.backwards.append(Backward(next(RECORD.clock), sequence, site))
    except Exception:
        pass
