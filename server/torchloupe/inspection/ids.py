"""From ids, as people log them, to the objects that live at them now."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from . import heap, members, tensors
from .holdings import is_torch_object
from .names import Name
from .objects import ATOMS, is_a, type_name
from .reading import Unreadable, checkpoint
from .snapshot import Snapshot

MAX_TEXT = 4_000_000
MAX_IDS = 10_000

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ID = re.compile(
    r"(?:<(?P<type>[A-Za-z_][\w.]{0,200}) object at )?"
    r"(?:(?<![0-9A-Za-z])0[xX](?P<hex>[0-9a-fA-F]{6,16})(?![0-9A-Za-z])"
    r"|(?<![\w.,])(?P<grouped>[0-9]{1,3}(?:[,_][0-9]{3}){3,5})(?![\w]|,[0-9])"
    r"|(?<![0-9A-Za-z])(?<![0-9]\.)(?P<decimal>[0-9]{7,20})(?![0-9A-Za-z])"
    r"|(?<![0-9A-Za-z])(?P<bare>[0-9a-f]{9,16}|[0-9A-F]{9,16})(?![0-9A-Za-z]))"
)


@dataclass(frozen=True)
class Mention:
    id: int
    times: int = 1
    logged_type: str | None = None  # From `<AddBackward0 object at 0x…>`.


@dataclass(frozen=True, eq=False)
class Resolution:
    mention: Mention
    alive: bool = False
    value: Any = None
    names: list[Name] = field(default_factory=list)
    # Tensors whose data_ptr() this is, or else whose storage's.
    at_pointer: list[torch.Tensor] = field(default_factory=list)
    storage_pointer: bool = False


def in_text(text: str) -> list[Mention]:
    if len(text) > MAX_TEXT:
        raise Unreadable(
            f"the text has {len(text):,} characters, over the limit of {MAX_TEXT:,}; paste less"
        )
    text = _ESCAPES.sub("", text).strip()
    found, types = [], {}
    for match in _ID.finditer(text):
        digits = match["decimal"] or re.sub("[,_]", "", match["grouped"] or "")
        number = int(digits) if digits else int(match["hex"] or match["bare"], 16)
        # In a log, step counts, timestamps and hashes outnumber the ids.
        if number < 2**64 and (match["hex"] or match[0] == text or could_be_address(number)):
            found.append(number)
            if match["type"]:
                types[number] = match["type"].rpartition(".")[2]
    if not found and re.fullmatch(r"[0-9]{1,19}", text):
        found.append(int(text))
    return _mentions(found, types)


def in_value(value: Any) -> list[Mention]:
    """From an id, text, or containers of them. A dictionary's keys count too."""
    if type(value) is int and 0 <= value < 2**64:
        return [Mention(value)]
    if is_a(value, str):
        return in_text(str.__str__(value))
    if type(value) is bytes:
        return in_text(value.decode(errors="replace"))
    if members.contents(value) is None:
        raise Unreadable(
            f"expected an id, a container of ids or text that holds ids, not a {type_name(value)}; "
            "for an object's own names, pass id(x)"
        )
    found: list[int] = []
    types: dict[int, str] = {}
    seen, pending = set(), [value]
    while pending and len(found) <= 100 * MAX_IDS:
        current = pending.pop()
        if type(current) is int:
            found += [current] if 2**20 <= current < 2**64 else []
        elif type(current) is str:
            for mention in in_text(current) if len(current) >= 7 else ():
                found += [mention.id] * mention.times
                types.update({mention.id: mention.logged_type} if mention.logged_type else {})
        elif id(type(current)) not in ATOMS and id(current) not in seen:
            checkpoint()
            seen.add(id(current))
            mapping = members.mapping_of(current)
            if mapping is not None:
                pending += reversed([part for pair in dict.items(mapping) for part in pair])
            else:
                pending += reversed(list(members.contents(current) or ()))
    return _mentions(found, types)


def could_be_address(number: int) -> bool:
    """Whether objects or tensor data of some 64-bit process could lie there."""
    return 2**22 <= number < 2**48 and (number % 8 == 0 or _is_near_our_heap(number))


def looks_like_id(value: object) -> bool:
    """A far stricter test, for numbers that the user has not said are ids."""
    return type(value) is int and value % 8 == 0 and _is_near_our_heap(value)


def _is_near_our_heap(number: int) -> bool:
    # A heap at low addresses would claim ordinary counts and sizes.
    landmarks = (id(torch.nn.Module), id(torch), id(Mention), id(_is_near_our_heap))
    return any(
        abs(number - known) < min(2**38, known // 64) for known in landmarks if known > 2**32
    )


def resolve(mentions: list[Mention], snapshot: Snapshot, *, deep: bool = True) -> list[Resolution]:
    """Named objects are looked at first. If `deep`, the rest are sought in the whole heap."""
    wanted = {mention.id for mention in mentions}
    found = snapshot.names.find(wanted)
    pointers = _pointers(wanted - found.keys(), snapshot.tensors)
    rest = wanted - found.keys() - pointers.keys()
    if rest and deep:
        found.update({key: (value, []) for key, value in _in_heap(rest, snapshot).items()})
        if rest := rest - found.keys():
            unnamed = heap.instances(lambda value: is_a(value, torch.Tensor))
            pointers.update(_pointers(rest, unnamed))
    resolutions = []
    for mention in mentions:
        if mention.id in found:
            resolutions.append(Resolution(mention, True, *found[mention.id]))
        else:
            held, whole = pointers.get(mention.id, ([], False))
            resolutions.append(Resolution(mention, at_pointer=held, storage_pointer=whole))
    return resolutions


def _in_heap(ids: set[int], snapshot: Snapshot) -> dict[int, Any]:
    found = heap.at(ids)
    if any(not is_torch_object(value) for value in found.values()):
        near, far = snapshot.names.near.objects, snapshot.names.far.objects
        known = snapshot.unnamed
        ours = heap.owned_by_torchloupe(
            [snapshot, ids], lambda key: key in near or key in far or key in known
        )
        found = {key: value for key, value in found.items() if key not in ours}
    for key, value in list(found.items()):
        if type(value) is tuple and heap.tuple_items(value) is None:
            del found[key]
    snapshot.unnamed.update(found)
    return found


def _pointers(
    wanted: set[int], candidates: Iterable[torch.Tensor]
) -> dict[int, tuple[list[torch.Tensor], bool]]:
    exact: dict[int, list[torch.Tensor]] = {}
    whole: dict[int, list[torch.Tensor]] = {}
    for tensor in candidates if wanted else ():
        checkpoint()
        extent = tensors.extent(tensor)
        if extent is not None and extent.pointer is not None:
            if extent.pointer in wanted:
                exact.setdefault(extent.pointer, []).append(tensor)
            elif extent.pointer - extent.start in wanted:
                whole.setdefault(extent.pointer - extent.start, []).append(tensor)
    return {k: (v, True) for k, v in whole.items()} | {k: (v, False) for k, v in exact.items()}


def _mentions(found: list[int], types: dict[int, str]) -> list[Mention]:
    counts = Counter(found)
    if len(counts) > MAX_IDS:
        raise Unreadable(f"there are over {MAX_IDS:,} different ids here; ask for fewer at once")
    return [Mention(number, times, types.get(number)) for number, times in counts.items()]
