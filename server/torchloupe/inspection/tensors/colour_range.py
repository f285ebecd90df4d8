"""Which of a tensor's values a picture's colours should span, and whether they are class labels.

It is judged from an even sample of the whole tensor, so that no slice or zoom changes it. Every
array here comes from `values.reading_values`.
"""

import math
from dataclasses import dataclass

import torch

from ..devices.access import computable, needs_host
from .blocks import BLOCK, as_real, in_index_order

SAMPLE = 1 << 14
MAX_CLASSES = 64
_LARGEST_CLASS = 1 << 15
_GAP = 4  # Times the spread of the other values. What lies further off would flatten them.
_MOST_GAPS = 4
_FEW = 5
_IGNORED_PIXEL = 255
_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class Spread:
    low: float  # Of the sample, without its outliers.
    high: float
    middle: float
    fences: tuple[float, float]  # A value beyond these is an outlier.
    classes: tuple[int, ...]  # Empty unless it holds a few whole numbers.


def spread_of(array: torch.Tensor) -> Spread:
    sample = _sample(array)
    finite = sample[sample.isfinite()]
    # Each value counts once, since a mask's sentinel may be the commonest.
    distinct = torch.unique(finite).double()
    if not len(distinct):
        return Spread(0.0, 0.0, 0.0, (-math.inf, math.inf), ())
    usual = _without_tails(_without_gaps(distinct))
    low, high = float(usual[0]), float(usual[-1])
    margin = _GAP * (high - low) or math.inf
    outside = distinct[distinct < low].tolist()[-1:], distinct[distinct > high].tolist()[:1]
    fences = (
        max([low - margin, *(each / 2 + low / 2 for each in outside[0])]),
        min([high + margin, *(each / 2 + high / 2 for each in outside[1])]),
    )
    middle = float(finite[(finite >= low) & (finite <= high)].median())
    return Spread(low, high, middle, fences, _classes(array, distinct, len(sample)))


def widened(spread: Spread, cells: torch.Tensor) -> tuple[float, float]:
    """The sample's range, and the values of these cells that are no outliers."""
    cells = cells.double()
    usual = cells[(cells > spread.fences[0]) & (cells < spread.fences[1])]
    low, high = map(float, torch.aminmax(usual)) if len(usual) else (spread.low, spread.high)
    return min(low, spread.low), max(high, spread.high)


def _sample(array: torch.Tensor) -> torch.Tensor:
    count, array = array.numel(), computable(array)
    if count > SAMPLE:
        # Steps of the golden ratio never line up with the tensor's sizes.
        places = (torch.arange(SAMPLE, dtype=torch.float64) * 0.6180339887498949).frac_() * count
        places, offsets = places.long(), torch.zeros(SAMPLE, dtype=torch.int64)
        if needs_host(array):
            return _picked_by_blocks(array, places)
        for size, stride in zip(array.shape[::-1], array.stride()[::-1], strict=True):
            offsets += places % size * stride
            places //= size
        memory = array.as_strided((int(offsets.max()) + 1,), (1,))
        if not (memory.is_complex() or memory.is_neg()):  # The rarer dtypes cannot be indexed.
            memory = memory.view(_WORDS[memory.element_size()])
        array = memory[offsets.to(array.device)].view(array.dtype)
    return as_real(array.cpu()).flatten()


def _picked_by_blocks(array: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    picked = []
    for block in in_index_order(array, BLOCK):
        picked.append(as_real(block)[places[(places >= 0) & (places < len(block))]])
        places = places - len(block)
    return torch.cat(picked)


def _without_gaps(distinct: torch.Tensor) -> torch.Tensor:
    """Without sentinels, such as 255 among labels or `finfo.min` among scores."""
    for _ in range(_MOST_GAPS):
        if len(distinct) < 3:
            break
        halves = distinct / 2  # So that no difference overflows.
        at = int(halves.diff().argmax()) + 1
        sides = sorted((distinct[:at], distinct[at:]), key=lambda s: (len(s) < 2, s.abs().min()))
        kept = sides[0]
        if halves[at] - halves[at - 1] <= _margin(kept) / 2:
            kept = _without_ends(distinct)
            if len(kept) == len(distinct):
                break
        distinct = kept
    return distinct


def _margin(kept: torch.Tensor) -> float:
    """A handful of values says little about their spread."""
    return (float(kept[-1]) - float(kept[0])) * (_GAP if len(kept) > _FEW else _GAP**2)


def _without_ends(distinct: torch.Tensor) -> torch.Tensor:
    """For a sentinel on each side, as -100 and 255."""
    inner = distinct[1:-1]
    margin = _margin(inner)
    both = margin > 0 and distinct[0] < inner[0] - margin and distinct[-1] > inner[-1] + margin
    return inner if both else distinct


def _without_tails(distinct: torch.Tensor) -> torch.Tensor:
    """Without the few values that lie far beyond all the rest."""
    low, high = distinct[len(distinct) // 100], distinct[-1 - len(distinct) // 100]
    margin = _GAP * (high - low)
    return distinct[(distinct >= low - margin) & (distinct <= high + margin)]


def _classes(array: torch.Tensor, distinct: torch.Tensor, count: int) -> tuple[int, ...]:
    if array.is_floating_point() or array.is_complex() or distinct.abs().max() > _LARGEST_CLASS:
        return ()
    values = tuple(map(int, distinct.tolist()))
    if array.dtype is torch.uint8:  # It may be a picture in a few shades.
        labels = [each for each in values if each not in (0, _IGNORED_PIXEL)]
        if not labels or max(labels) >= MAX_CLASSES:
            return ()
    is_count = len(values) == count > MAX_CLASSES // 4  # As of `arange`.
    return values if len(values) <= MAX_CLASSES and not is_count else ()
