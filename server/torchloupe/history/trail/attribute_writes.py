"""What calls may assign to an object's attribute: those of its own methods, and `setattr`.

All paths are as `moments.assigned` gives them.
"""

from collections.abc import Collection, Iterable, Iterator
from types import FunctionType

from ...inspection.bytecode.reader import body_of
from ...inspection.python.objects import definitions
from ...inspection.reading import check_cancelled
from . import moments
from .calls import undecorated


def by_calls(owner: str, cls: type, name: str, changed: Collection[str]) -> set[str]:
    """Which of `owner.name` and `owner.name[]` the calls among `changed` may assign to."""
    path = f"{owner}.{name}"
    found = {path} if _is_set_by_name(owner, name, changed) else set()
    methods = list(_methods_called(changed, owner))
    for method in methods:
        check_cancelled()
        for function in map(undecorated, definitions(cls, method)):
            if type(function) is FunctionType and (code := function.__code__).co_argcount:
                this, inside = code.co_varnames[0], moments.assigned_in(body_of(code))
                found |= {path + end for end in ("", "[]") if f"{this}.{name}{end}" in inside}
                found |= {path} if _is_set_by_name(this, name, inside) else set()
                methods += set(_methods_called(inside, this)).difference(methods)
    return found


def _is_set_by_name(owner: str, name: str, changed: Collection[str]) -> bool:
    return f"{owner}.{name}=" in changed or f"{owner}.*=" in changed


def _methods_called(changed: Iterable[str], owner: str) -> Iterator[str]:
    for path in changed:
        if path == f"{owner}()":
            yield from ("__call__", "forward")
        elif path.startswith(f"{owner}.") and path.endswith("()"):
            yield path[len(owner) + 1 : -2]
