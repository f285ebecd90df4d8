"""Dispatch modes and operator schemas."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .lookup import LACKING, private

depth: Callable[[], int] = private("_len_torch_dispatch_stack", level="ops")
without_modes: Callable[[], Any] = private("_DisableTorchDispatch", level="values")
# Unlike `with mode:`, this sets none of the process-wide flags that libraries consult.
push: Callable[[Any], None] = private("_push_on_torch_dispatch_stack", level="ops")
_pop = private("_pop_torch_dispatch_stack", level="ops")
_mode_at = private("_get_dispatch_stack_at", level="ops")
_INPLACE_VIEW = private("Tag.inplace_view", level="ops")
_TorchMode: Any = getattr(
    sys.modules.get("torch.utils._python_dispatch"), "TorchDispatchMode", object
)
if _TorchMode is object:
    LACKING.setdefault("ops", "TorchDispatchMode")


class Mode(_TorchMode):  # type: ignore[misc]
    """A mode that torch.compile and higher-order operators tolerate, where this torch lets it."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch wraps the handler in a visible frame, and imports its compiler."""
        return False


def top() -> object:
    return _mode_at(depth() - 1) if depth() else None


def pop() -> None:
    _pop(None)


class Schema(NamedTuple):
    name: str
    written: tuple[tuple[int, str], ...]  # The position and name of each argument it writes to.
    computes: bool  # Not a view, and not a collective, whose result may be yet to arrive.


def schema_of(operator: Any) -> Schema:
    schema = getattr(operator, "_schema", None)
    if schema is None:  # A higher-order operator.
        return Schema(str(operator.__name__), (), computes=True)
    written = [
        (at, argument.name)
        for at, argument in enumerate(schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    ]
    aliases = [each.alias_info for each in schema.returns if each.alias_info is not None]
    view = any(not alias.is_write for alias in aliases) or _INPLACE_VIEW in operator.tags
    namespace, _, name = schema.name.rpartition("::")
    return Schema(name, tuple(written), computes=not view and "c10d" not in namespace)
