"""Finding objects through the garbage collector, never by dereferencing an address.

The collector's list holds half-built tuples, which segfault when iterated, and which make the
program fail if they are still referenced when it finishes them. So contents are read with
`gc.get_referents` alone, and the list never outlives a call.
"""

import gc
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, compress, filterfalse
from types import FunctionType
from typing import Any

from .. import torch_private
from ..reading import check_cancelled
from .own_objects import is_bookkeeping

_CHUNK = 1 << 14


@dataclass(frozen=True, eq=False)
class Scan:
    found: dict[int, Any]
    instances: list[Any]  # All of them, unless every id was found before the end.


def instances(wanted: Callable[[Any], bool]) -> list[Any]:
    """The live objects that pass a test, which must depend on their type alone."""
    found: list[Any] = []
    verdicts: dict[int, bool] = {}
    for chunk in _chunks():
        types = list(map(id, map(type, chunk)))
        for key, example in dict(zip(types, chunk, strict=True)).items():
            if key not in verdicts:
                verdicts[key] = wanted(example)
        found += _with_weakrefs_fixed(list(compress(chunk, map(verdicts.__getitem__, types))))
    return found


def scan(ids: set[int], owned: Callable[[], set[int]], collect: type) -> Scan:
    """The program's objects at these ids, including those that the collector does not track.

    `owned` gives the ids of what Torchloupe holds; it is called only when something matches.
    The instances of `collect` are gathered in the same pass.
    """
    result, wanted = Scan({}, []), set(ids)

    def look(objects: list[Any], holders: list[Any]) -> None:
        matches = _with_ids(objects, wanted)
        if matches and not owned().isdisjoint(map(id, matches)):
            # A string that Torchloupe holds is the program's if the program holds it too.
            foreign = [holder for holder in holders if id(holder) not in owned()]
            matches = [each for each in matches if id(each) not in owned()]
            matches += _with_ids(_untracked_in(foreign), wanted)
        # The closures that this very search is using are reached from no module.
        functions = filter(is_bookkeeping, _of_class(objects, FunctionType)) if matches else ()
        parts = set(map(id, gc.get_referents(*functions)))
        for each in _with_weakrefs_fixed(matches):
            if id(each) not in parts and not is_bookkeeping(each):
                result.found[id(each)] = each
        wanted.difference_update(map(id, matches))

    for layer in _chunks():
        look(layer, [])
        result.instances.extend(_with_weakrefs_fixed(list(_of_class(layer, collect))))
        # Untracked containers cannot hold a cycle, so this ends.
        while layer and wanted:
            check_cancelled()
            holders, layer = layer, _untracked_in(layer)
            look(layer, holders)
        if not wanted:
            break
    return result


def _with_weakrefs_fixed(objects: list[Any]) -> list[Any]:
    torch_private.fix_weakrefs(_of_class(objects, torch_private.TensorBase))
    return objects


def _with_ids(objects: list[Any], ids: set[int]) -> list[Any]:
    return list(compress(objects, map(ids.__contains__, map(id, objects))))


def _of_class(objects: list[Any], base: type) -> Iterator[Any]:
    # Through `type`, so that no metaclass of the program's is asked.
    derives = vars(type)["__subclasscheck__"].__get__(base)
    return compress(objects, map(derives, map(type, objects)))


def _untracked_in(holders: list[Any]) -> list[Any]:
    held = gc.get_referents(*holders)
    # The collector skips the keys of dictionaries whose keys are all strings.
    held += chain.from_iterable(map(dict.keys, _of_class(holders, dict)))
    return list(filterfalse(gc.is_tracked, held))


def tuple_items(value: tuple[Any, ...]) -> list[Any] | None:
    """A tuple's items, or None if it is still being built."""
    held = gc.get_referents(value)
    return held[::-1] if len(held) == len(value) else None


def _chunks() -> Iterator[list[Any]]:
    """The whole list lives to the end, so that no tensor is freed before `fix_weakrefs` has run."""
    everything, chunk = gc.get_objects(), []
    try:
        if gc.get_freeze_count():
            everything += _frozen(everything)
        for stop in range(len(everything), 0, -_CHUNK):
            check_cancelled()
            chunk = everything[max(stop - _CHUNK, 0) : stop]
            yield chunk
    finally:  # Either may hold this very frame, and through it the whole stop.
        everything.clear()
        chunk.clear()


def _frozen(listed: list[Any]) -> list[Any]:
    """What `gc.freeze()` took off the collector's list, as far as it can be reached."""
    seen = set(map(id, listed))
    found: list[Any] = []
    layer = [sys.modules, *listed]
    while layer:
        check_cancelled()
        held = {id(value): value for value in filter(gc.is_tracked, gc.get_referents(*layer))}
        layer = [value for key, value in held.items() if key not in seen]
        seen.update(held)
        found += layer
    return found
