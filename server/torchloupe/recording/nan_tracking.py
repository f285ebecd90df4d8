"""Following each NaN and Inf from the op that made it. This runs in the program's threads.

A finite result costs one sum. Only for one that is not are the inputs looked at.
"""

import math
from typing import Any

import torch

from ..inspection import torch_private
from ..inspection.devices import backends
from ..inspection.tensors import finite
from ..inspection.torch_private import dispatch
from .record import RECORD, NanOrigin, Op

MAX_ORIGINS = 10_000
MAX_NODES_NAMED = 256  # In one backward. Asking for a node wraps it: see node_budget.py.

_SUMMABLE = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
_UNINITIALISED = ("empty", "new_empty", "resize", "set_", "record_stream")
_IMPORTING = ("lift_fresh", "lift_fresh_copy")
# These keep what was there, so a part that was never filled may look like NaN.
_PARTIAL = ("index_put", "_index_put", "index_copy", "scatter", "masked_scatter", "index_fill")
_storage = torch_private.storage_address


def has_nothing_to_track(schema: dispatch.Schema, result: torch.Tensor) -> bool:
    """A shorter way than `track`, for an op with one result that writes to no argument."""
    if not schema.computes:
        return schema.name not in _IMPORTING
    return not RECORD.nan_origins and non_finite(result) is None


def track(
    op: Op,
    schema: dispatch.Schema,
    arguments: tuple[Any, ...],
    inputs: list[torch.Tensor],
    outputs: list[torch.Tensor],
    written: list[torch.Tensor],
) -> NanOrigin | None:
    """The origin of its first result that holds NaN or Inf, whichever op made that."""
    nan_origins, name = RECORD.nan_origins, schema.name
    if not schema.computes and name not in _IMPORTING:
        return None
    first = None
    for tensor in written or outputs:
        value = None if name.startswith(_UNINITIALISED) else non_finite(tensor)
        if value is None:
            if nan_origins and not (written and torch_private.is_view(tensor)):
                nan_origins.pop(_storage(tensor), None)
            continue
        origin = _origin_of(op, value, arguments, inputs, written)
        if origin is None:
            continue
        if len(nan_origins) >= MAX_ORIGINS:
            nan_origins.pop(next(iter(nan_origins)), None)
        nan_origins[_storage(tensor)] = origin
        first = first or origin
    return first


def _origin_of(
    op: Op, value: str, arguments: tuple[Any, ...], inputs: list[Any], written: list[Any]
) -> NanOrigin | None:
    if op.name in _IMPORTING:
        return NanOrigin(op, value, imported=True, deliberate=value == "Inf" or not inputs[0].dim())
    overwritten = set(map(_storage, written))
    causes: list[tuple[str, NanOrigin | None]] = []
    for tensor in inputs:
        known = RECORD.nan_origins.get(_storage(tensor))
        if _storage(tensor) in overwritten:
            causes += [(known.value, known)] if known is not None else []
        elif (held := non_finite(tensor)) is not None:
            causes.append((held, known))
    causes.sort(key=lambda cause: (cause[0] != "NaN", cause[1] is None or cause[1].deliberate))
    held, cause = causes[0] if causes else (None, None)
    if held == "NaN" or held == value:
        return cause or NanOrigin(op, value, imported=True, deliberate=held == "Inf")
    literals = [each for each in arguments if type(each) is float and not math.isfinite(each)]
    if any((each != each) == (value == "NaN") for each in literals):
        return NanOrigin(op, value, deliberate=True)
    if held is None and written and op.name.startswith(_PARTIAL):
        return None
    origin = NanOrigin(op, value, from_inf=held is not None, cause=cause)
    if op.in_backward and not op.grad:
        origin.node = _running_node()
    return origin


def _running_node() -> tuple[str, int] | None:
    task, named = RECORD.nodes_named
    now = torch_private.graph_task_id()
    RECORD.nodes_named = now, named + 1 if task == now else 1
    node = torch_private.running_node() if RECORD.nodes_named[1] <= MAX_NODES_NAMED else None
    if node is None:
        return None
    name: str = torch_private.node_field(node, "name")()
    return name.rpartition("::")[2], torch_private.sequence_number(node)


def non_finite(tensor: torch.Tensor) -> str | None:
    if tensor.dtype not in _SUMMABLE or tensor.layout is not torch.strided:
        return None
    if not tensor.is_cpu and not backends.takes_ops(tensor):
        return None
    # A storage may have been resized to nothing, as FSDP does, and then a sum would segfault.
    if tensor.is_nested or torch_private.data_pointer(tensor) is None:
        return None
    return finite.non_finite(tensor)
