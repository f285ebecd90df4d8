"""Finding objects through the garbage collector, never by dereferencing an address.

The collector's list holds half-built tuples, which segfault when iterated, and which make the
program fail if they are still referenced when it finishes them. So contents are read with
`gc.get_referents` alone, and the list never outlives a call.
"""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, compress, filterfalse, repeat
from operator import is_
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from ..process import is_ours
from .objects import class_module, instance_dict, is_a
from .reading import checkpoint

_CHUNK = 1 << 14
_BUILTIN_CONTAINERS = ("tuple", "list", "dict", "set", "frozenset", "deque", "Size", "partial")


def instances(wanted: Callable[[Any], bool]) -> list[Any]:
    """The live objects that pass a test, which must depend on their type alone."""
    found: list[Any] = []
    verdicts: dict[int, bool] = {}
    for chunk in _chunks():
        types = list(map(id, map(type, chunk)))
        for key, example in dict(zip(types, chunk, strict=True)).items():
            if key not in verdicts:
                verdicts[key] = wanted(example)
        found += compress(chunk, map(verdicts.__getitem__, types))
    return found


def at(ids: set[int]) -> dict[int, Any]:
    """The objects at these ids, including those that the collector does not track."""
    found: dict[int, Any] = {}
    wanted = set(ids)

    def look(objects: list[Any]) -> None:
        if not wanted.isdisjoint(map(id, objects)):
            found.update((id(value), value) for value in objects if id(value) in wanted)
            wanted.difference_update(found)

    for layer in _chunks():
        look(layer)
        # Untracked containers cannot hold a cycle, so this ends.
        while layer and wanted:
            held = gc.get_referents(*layer)
            # The collector skips the keys of dictionaries whose keys are all strings.
            held += chain.from_iterable(compress(layer, map(is_, map(type, layer), repeat(dict))))
            layer = list(filterfalse(gc.is_tracked, held))
            look(layer)
            checkpoint()
        if not wanted:
            break
    return found


def tuple_items(value: tuple[Any, ...]) -> list[Any] | None:
    """A tuple's items, or None if it is still being built."""
    held = gc.get_referents(value)
    return held[::-1] if len(held) == len(value) else None


def owned_by_torchloupe(roots: Iterable[Any], program: Callable[[int], bool]) -> set[int]:
    """The ids of what Torchloupe made: all that its modules and `roots` reach, short of `program`."""
    modules = [module for name, module in list(sys.modules.items()) if is_ours(name)]
    pending = [*roots, *modules, *map(vars, modules)]
    owned: set[int] = set()
    while pending:
        value = pending.pop()
        if id(value) in owned or program(id(value)):
            continue
        if not len(owned) % 4096:
            checkpoint()
        cls = type(value)
        if cls is FunctionType:
            if is_ours(value.__module__):
                owned.add(id(value))
                pending += (value.__closure__, value.__defaults__, value.__annotations__)
        elif is_a(value, type):
            if is_ours(class_module(value)):
                owned.add(id(value))
                pending += gc.get_referents(value)
        elif cls is ModuleType:
            if is_ours(instance_dict(value).get("__name__")):
                owned.add(id(value))
        elif _may_be_ours(value):
            owned.add(id(value))
            pending += gc.get_referents(value)
            pending += value if cls is dict else ()
    return owned


def _may_be_ours(value: object) -> bool:
    cls = type(value)
    if cls is dict:  # Not the namespace of a module, such as builtins.
        name = value.get("__name__") if "__spec__" in value else None  # type: ignore[attr-defined,operator]
        return name is None or is_ours(name)
    return (
        cls is CellType
        or cls is MethodType
        or is_ours(class_module(cls))
        or (type(cls) is type and cls.__name__ in (*_BUILTIN_CONTAINERS, "ReferenceType"))
        or cls is str
        or cls is int
        or cls is float
    )


def _chunks() -> Iterator[list[Any]]:
    everything = gc.get_objects()
    try:
        if gc.get_freeze_count():
            everything += _frozen(everything)
        while everything:
            checkpoint()
            chunk = everything[-_CHUNK:]
            del everything[-_CHUNK:]
            yield chunk
    finally:
        everything.clear()


def _frozen(listed: list[Any]) -> list[Any]:
    """What `gc.freeze()` took off the collector's list, as far as it can be reached."""
    seen = set(map(id, listed))
    found: list[Any] = []
    layer = [sys.modules, *listed]
    while layer:
        checkpoint()
        held = {id(value): value for value in filter(gc.is_tracked, gc.get_referents(*layer))}
        layer = [value for key, value in held.items() if key not in seen]
        seen.update(held)
        found += layer
    return found
