"""What torch and its compiler keep for the calling thread."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any

import torch

from ..reading import Unreadable
from .lookup import need, private

# The function in which a thread waits for the engine, and its argument that holds the roots.
RUN_BACKWARD, BACKWARD_ROOTS = "_engine_run_backward", "t_outputs"

next_sequence_number: Callable[[], int] = private("_autograd._get_sequence_nr", level="modules")
graph_task_id: Callable[[], int] = private("_current_graph_task_id", level="modules")
tracing_state: Callable[[], object] = private("_get_tracing_state", level="modules")
functorch_level: Callable[[], int | None] = private(
    "_functorch.maybe_current_level", level="modules"
)
forward_grad_enabled: Callable[[], bool] = private("_is_fwd_grad_enabled", level="modules")
set_eval_frame: Callable[[Any], Any] = private("_dynamo.eval_frame.set_eval_frame", level="modules")
set_grad_enabled: Callable[[bool], None] = private("_set_grad_enabled", level="values")
without_autocast: Callable[[], Any] = private("_DisableAutocast", level="values")
# Asking about a device without one would create it.
has_cuda_context: Callable[[int], bool] = private("_cuda_hasPrimaryContext")
# What `torch.compiler.is_compiling` returns outside traced code, without a Python call.
is_exporting: Callable[[], object] = partial(vars(torch.compiler).get, "_is_compiling_flag")


def is_in_backward() -> bool:
    """False too if this torch does not tell."""
    with suppress(Unreadable):
        return graph_task_id() != -1
    return False


def has_default_device() -> bool:
    """Whether some thread has called `set_default_device`, or is inside `with torch.device`."""
    module = sys.modules.get("torch.utils._device")
    return getattr(module, "CURRENT_DEVICE", None) is not None


def running_node() -> Any:
    return need("_current_autograd_node")()


def saved_tensor_hooks() -> tuple[Any, Any] | None:
    pair: tuple[Any, Any] | None = need("_autograd._top_saved_tensors_default_hooks")(True)
    return pair


def never_compile(code: CodeType) -> None:
    """Makes torch.compile pass over frames of this code, and over what they call if it can."""
    try:
        skip = need("_dynamo.eval_frame._FrameAction.SKIP")
        strategy = need("_dynamo.eval_frame._FrameExecStrategy")(skip, skip)
        need("_dynamo.eval_frame.set_code_exec_strategy")(code, strategy)
    except Unreadable:
        need("_dynamo.eval_frame.skip_code")(code)
