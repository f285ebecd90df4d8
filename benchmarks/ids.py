"""Resolving ids that no name leads to, in a heap of 1e7 objects, against one plain scan."""

import gc
import random

from tests.harness.rows import ask, of_kind

from .measuring import duration, interleaved, ratio, table, target

OBJECTS = 10_000_000


class Heap:
    """Names do not lead through a class, so only a scan finds these."""

    objects: list[list[object]]


def run() -> str:
    gc.disable()
    Heap.objects = [[] for _ in range(OBJECTS)]
    places = random.Random(0).sample(range(OBJECTS), 1_000)
    for place in places:
        Heap.objects[place].append(f"untracked {place}")
    strings = [id(Heap.objects[place][0]) for place in places]
    cases = {
        "One id": [id(Heap.objects[OBJECTS // 2])],
        "1,000 ids of strings, which the collector does not list": strings,
        "An id that is nobody's, so that the whole heap is read": [strings[0] + 8],
    }
    works = {label: lambda ids=ids: _resolve(ids) for label, ids in cases.items()}
    times = interleaved({"scan": _plain_scan, **works}, rounds=3)
    rows = [["One `gc.get_objects()` scan with its referents", duration(times["scan"]), "", ""]]
    for label in cases:
        cost = times[label] / times["scan"]
        rows.append([label, duration(times[label]), ratio(cost), target(cost, 2)])
    return table("Ids", ["Work", "Time", "Ratio", "Target"], rows)


def _resolve(wanted: list[int]) -> None:
    assert len(of_kind(ask("whois", "wanted", depth=0), "id")) == len(wanted)


def _plain_scan() -> None:
    wanted, everything = {0}, gc.get_objects()
    wanted.intersection(map(id, everything))
    for start in range(0, len(everything), 1 << 14):
        wanted.intersection(map(id, gc.get_referents(*everything[start : start + (1 << 14)])))
