"""State that every copy of Torchloupe in one process shares.

The sidecar's copy and a copy that the program imported may meet. There must still be one recorder
and one budget of wrapped nodes, so whichever copy comes first makes them, and the other uses them
by their attributes alone, never by class.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar, cast

T = TypeVar("T")

# The number changes with any change to the attributes of a shared object.
_HOLDER = "_torchloupe_shared_1"


def shared(name: str, make: Callable[[], T]) -> T:
    state = vars(sys.modules.setdefault(_HOLDER, ModuleType(_HOLDER)))
    if name not in state:
        state.setdefault(name, make())
    return cast(T, state[name])


def is_ours(module_name: object) -> bool:
    """Whether a module of this name belongs to some copy of Torchloupe."""
    return type(module_name) is str and module_name.partition(".")[0] in (
        "torchloupe",
        "_torchloupe",
        _HOLDER,
    )
