"""Two tensors of one shape that are both at hand, compared exactly."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch

from ..inspection.reading import Unreadable
from ..inspection.tensors import blocks, exact_numbers, finite
from ..inspection.tensors.values import reading_values
from ..inspection.thread_state import ThreadState
from .runs.pairing import without_wrappers

_BLOCK = 1 << 18


@dataclass(frozen=True)
class Mismatch:
    count: int  # Of the elements that differ. NaN equals NaN.
    error: float  # The norm of the difference over the first's; if that is 0, over the second's.
    index: tuple[int, ...]  # Of the largest difference.
    values: tuple[complex, ...]  # There.


def compare(first: torch.Tensor, second: torch.Tensor, thread: ThreadState) -> Mismatch:
    count, offset, largest, place, values = 0, 0, -1.0, 0, ()
    norms = [0.0, 0.0, 0.0]
    with reading_values(first, thread) as own, reading_values(second, thread) as other:
        if not (own.same_layout and other.same_layout):
            raise Unreadable("this kind of tensor has no plain table of values")
        for pair in _in_step(own.array, other.array):
            a, b = (
                each.to(torch.complex128 if each.is_complex() else torch.float64) for each in pair
            )
            is_whole = not any(each.is_floating_point() or each.is_complex() for each in pair)
            differs = (
                pair[0].long() != pair[1].long()
                if is_whole
                else (a != b) & ~(a.isnan() & b.isnan())
            )
            gaps = torch.where(differs, (a - b).abs().nan_to_num(math.inf, math.inf), -1)
            parts = gaps.clamp(min=0), a.abs().nan_to_num(0, 0), b.abs().nan_to_num(0, 0)
            norms = [
                math.hypot(n, torch.linalg.vector_norm(p))
                for n, p in zip(norms, parts, strict=True)
            ]
            if (gap := float(gaps[at := int(gaps.argmax())])) > largest:
                largest, place = gap, offset + at
                values = tuple(exact_numbers.as_list(each[at]) for each in pair)
            count, offset = count + int(differs.sum()), offset + len(a)
        index = tuple(finite.unravel(place, own.array.shape)) if count else ()
    return Mismatch(count, norms[0] / (norms[1] or norms[2] or 1), index, values)


def matching_keys(first: Iterable[str], second: Iterable[str]) -> dict[str, str]:
    """Of two state dicts, through wrappers such as DDP's `module.`."""
    own, other = dict.fromkeys(first), dict.fromkeys(second)
    free = {without_wrappers(key): key for key in other if key not in own}
    found = {key: key if key in other else free.pop(without_wrappers(key), None) for key in own}
    return {key: partner for key, partner in found.items() if partner is not None}


def _in_step(*arrays: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Pieces of equal length, on the host. Each layout cuts its own at other places."""
    streams = [blocks.in_index_order(each, _BLOCK) for each in arrays]
    rests = [torch.empty(0), torch.empty(0)]
    while True:
        rests = [r if len(r) else next(s, r).cpu() for r, s in zip(rests, streams, strict=True)]
        if not (size := min(map(len, rests))):
            return
        yield rests[0][:size], rests[1][:size]
        rests = [each[size:] for each in rests]
