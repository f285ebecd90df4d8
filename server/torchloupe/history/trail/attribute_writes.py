"""Whether a call of an object's own method may assign to one of its attributes."""

from collections.abc import Iterable, Iterator
from types import FunctionType

from ...inspection.bytecode.reader import body_of
from ...inspection.python.objects import definitions
from . import moments
from .calls import undecorated


def may_assign(owner: str, cls: type, name: str, changed: Iterable[str]) -> bool:
    """`changed` is as `moments.assigned` gives it, for code in which `owner` spells the object."""
    methods = list(_methods_called(changed, owner))
    for method in methods:
        for function in map(undecorated, definitions(cls, method)):
            if type(function) is FunctionType and (code := function.__code__).co_argcount:
                this, inside = code.co_varnames[0], moments.assigned_in(body_of(code))
                if f"{this}.{name}" in inside:
                    return True
                methods += set(_methods_called(inside, this)).difference(methods)
    return False


def _methods_called(changed: Iterable[str], owner: str) -> Iterator[str]:
    for path in changed:
        if path == f"{owner}()":
            yield from ("__call__", "forward")
        elif path.startswith(f"{owner}.") and path.endswith("()"):
            yield path[len(owner) + 1 : -2]
