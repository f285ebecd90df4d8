"""Exact statistics of a tensor, in blocks that fit the cache and bound the memory."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ..reading import Unreadable
from ..thread_state import ThreadState
from . import blocks, exact_numbers
from .blocks import FAST_TYPES, MAX_ELEMENTS
from .values import PlainArray, reading_values

SMALL = 1 << 15  # Tensors up to this size are always computed in float64.
SAMPLE = 1 << 16
BINS = 32
MAX_PREVIEW = 256

_EXTREME_BLOCK = 1 << 16
_RUN = 1 << 10

Span = tuple[float, float]


@dataclass(frozen=True)
class Statistics:
    """The range and moments are of the finite values, and None where there are too few."""

    count: int
    nan: int
    inf: int
    minimum: float | None
    maximum: float | None
    mean: float | None
    std: float | None
    caveat: str | None = None
    histogram: tuple[int, ...] = ()
    sampled: bool = False


@dataclass(frozen=True)
class Norm:
    value: float  # The 2-norm; NaN or Inf if an element is.
    count: int
    caveat: str | None = None


class _Part(NamedTuple):
    """One block's finite values. Their mean is `base + rest`, which one float may not hold."""

    finite: int
    base: float
    rest: float = 0.0
    spread: float = 0.0  # The root-mean-square deviation.


@dataclass
class _Totals:
    nan: int = 0
    inf: int = 0
    minimum: float = math.inf
    maximum: float = -math.inf
    parts: list[_Part] = field(default_factory=list)

    def add(self, low: float, high: float, part: _Part) -> None:
        self.minimum, self.maximum = min(self.minimum, low), max(self.maximum, high)
        self.parts.append(part)


def statistics(
    tensor: torch.Tensor, thread: ThreadState, *, histogram: bool = False, span: Span | None = None
) -> Statistics:
    """The histogram covers `span`, or else all the finite values."""
    with reading_values(tensor, thread) as values:
        return _compute(values, histogram, span)


def norm(tensor: torch.Tensor, thread: ThreadState) -> Norm:
    with reading_values(tensor, thread) as values:
        array = values.array
        count, caveat = array.numel() + values.zeros, values.caveat if values.partial else None
        if array.dtype in FAST_TYPES and 0 < array.numel() <= MAX_ELEMENTS:
            squares = (_sum_of_squares(each.float()) for each in blocks.in_memory_order(array))
            value = math.sqrt(math.fsum(squares))
            if 1e-12 < value < math.inf:  # Otherwise the squares may not have fitted.
                return Norm(value, count, caveat)
        found = _compute(values, histogram=False)
    if found.nan or found.inf:
        return Norm(math.nan if found.nan else math.inf, count, caveat)
    spread = (found.std or 0) * math.sqrt(max(count - 1, 0))
    return Norm(math.hypot((found.mean or 0) * math.sqrt(count), spread), count, caveat)


def _sum_of_squares(block: torch.Tensor) -> float:
    """In short runs, so that rounding does not build up. `dot` is no faster, obeys the program's
    matmul precision, and on CUDA allocates a workspace for good."""
    if rest := block.numel() % _RUN:
        tail = block[-rest:].square().sum().item()
        return tail + (_sum_of_squares(block[:-rest]) if block.numel() > rest else 0)
    return float(torch.linalg.vector_norm(block.view(-1, _RUN), dim=1).square().sum())


def preview(tensor: torch.Tensor, thread: ThreadState) -> Any:
    """The values as nested lists; of a large tensor, those at the ends, with `...` between."""
    with reading_values(tensor, thread) as values:
        if not values.same_layout:
            raise Unreadable("this kind of tensor has no plain table of values")
        return _ends(values.array, MAX_PREVIEW)


def _ends(array: torch.Tensor, room: int) -> Any:
    if array.numel() <= room or not array.dim():
        return exact_numbers.as_list(array)
    count, each = len(array), 3 if array.dim() == 1 else 2 if array.dim() == 2 else 1
    if room < 2:
        return [_ends(array[0], 1), ...] if count > 1 else [_ends(array[0], 1)]
    shown = range(count) if count <= 2 * each else [*range(each), None, *range(-each, 0)]
    room //= min(count, 2 * each)
    return [... if at is None else _ends(array[at], room) for at in shown]


def _compute(values: PlainArray, histogram: bool, span: Span | None = None) -> Statistics:
    array = values.array
    once = blocks.unexpanded(array)
    repeats = array.numel() // once.numel() if once.numel() else 1
    # An odd step does not line up with the power-of-two sizes that layers have.
    step = -(-once.numel() // SAMPLE) | 1
    totals, samples = _Totals(), []
    narrow = once.dtype in FAST_TYPES and once.numel() > SMALL
    moments = _Moments(torch.float32 if narrow else torch.float64)
    for number, block in enumerate(blocks.in_memory_order(once)):
        if block.is_complex():
            block = blocks.as_real(block)
        if not moments.add(block, totals):
            for piece in torch.split(block, _EXTREME_BLOCK):
                _add_extreme(piece, totals)
        if histogram:
            samples.append(block[number % step :: step].to("cpu", copy=True))
    totals.parts = [_Part(part.finite * repeats, *part[1:]) for part in totals.parts]
    if values.zeros:
        totals.add(0, 0, _Part(values.zeros, 0))
    caveats = [values.caveat, "of the magnitudes" if array.is_complex() else None]
    mean, std = _merge(totals)
    finite, span = bool(totals.parts), span or (totals.minimum, totals.maximum)
    return Statistics(
        count=array.numel() + values.zeros,
        nan=totals.nan * repeats,
        inf=totals.inf * repeats,
        minimum=totals.minimum if finite else None,
        maximum=totals.maximum if finite else None,
        mean=mean,
        std=std,
        caveat=", ".join(filter(None, caveats)) or None,
        histogram=_histogram(samples, span, values.zeros // step) if samples and finite else (),
        sampled=step > 1,
    )


class _Moments:
    """Sums and sums of squares, each block read from memory once, in one reused buffer."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        # Outside these bounds squares overflow or underflow.
        self._largest, self._finest = (1e15, 1e-12) if dtype is torch.float32 else (2.0**53, 1e-100)
        self._buffers: dict[int, torch.Tensor] = {}
        self._shift = 0.0

    def add(self, block: torch.Tensor, totals: _Totals) -> bool:
        """False, having added nothing, where the values are too extreme."""
        count, whole = block.numel(), not block.is_floating_point()
        if block.dtype is not self._dtype:
            block = self._buffer(0, block).copy_(block)
        low, high = block.amin().item(), block.amax().item()  # Together 1.6× as fast as aminmax.
        nan = bad = 0
        if not (math.isfinite(low) and math.isfinite(high)):
            nan, bad, low, high = self._sift(block)
        if bad < count:
            if not -self._largest < low <= high < self._largest or 0 < high - low < self._finest:
                return False
            finite = count - bad
            part = _Part(finite, low) if low == high else self._moments(block, finite, low, high)
            low, high = (int(low), int(high)) if whole else (low, high)
            totals.add(low, high, part)
        totals.nan += nan
        totals.inf += bad - nan
        return True

    def _sift(self, block: torch.Tensor) -> tuple[int, int, float, float]:
        """The NaNs, all that are not finite, and the range of the rest. Masks would cost 10×."""
        out, top = self._buffer(1, block), torch.finfo(self._dtype).max
        nan = int(torch.ne(block, block, out=out).sum())
        low = torch.nan_to_num(block, top, top, top, out=out).amin().item()
        high = torch.nan_to_num(block, -top, -top, -top, out=out).amax().item()
        return nan, int(out.ne_(block).sum()), low, high

    def _moments(self, block: torch.Tensor, finite: int, low: float, high: float) -> _Part:
        """A large mean cancels the variance out of a plain sum of squares, so the sums are taken
        about a shift, which moves to the mean whenever it proves too far from it."""
        if not low <= self._shift <= high:
            self._shift = 0.0
        for _ in range(4):
            shift, centred = self._shift, block
            if shift:
                centred = torch.sub(centred, shift, out=self._buffer(1, block))
            if finite < block.numel():
                centred = torch.nan_to_num(centred, 0, 0, 0, out=self._buffer(1, block))
            rest = centred.sum().item() / finite
            square = _sum_of_squares(centred) / finite
            if rest * rest <= square * 0.75:
                break
            self._shift = torch.tensor(shift + rest, dtype=self._dtype).item()
        return _Part(finite, shift, rest, math.sqrt(max(square - rest * rest, 0.0)))

    def _buffer(self, number: int, like: torch.Tensor) -> torch.Tensor:
        found, count = self._buffers.get(number), like.numel()
        if found is None or found.numel() < count:
            found = torch.empty(count, dtype=self._dtype, device=like.device)
            self._buffers[number] = found
        return found if found.numel() == count else found[:count]


def _add_extreme(block: torch.Tensor, totals: _Totals) -> None:
    """Slowly, for values whose squares or differences do not fit."""
    offset = 0
    if block.is_floating_point():
        wide = block.to(torch.float64)
        nan = int(wide.isnan().count_nonzero())
        wide = wide[wide.isfinite()]
        totals.nan += nan
        totals.inf += block.numel() - wide.numel() - nan
        if not wide.numel():
            return
        low, high = (bound.item() for bound in torch.aminmax(wide))
    else:  # float64 is inexact above 2**53, so take the range as integers and measure from there.
        if block.dtype is torch.uint64:
            block, offset = block.view(torch.int64) ^ -(2**63), 2**63
        low, high = (bound.item() for bound in torch.aminmax(block))
        start = int(low) if high - low < 2**63 else 0
        wide = (block - start).to(torch.float64)
        low, high, offset = low + offset, high + offset, start + offset
    if low == high:
        totals.add(low, high, _Part(wide.numel(), low))
        return
    scale = _scale(low, high)
    wide = wide / scale
    mean = wide.mean().item()
    variance, rest = torch.var_mean(wide.sub_(mean), correction=0)
    base, more = (offset, mean) if offset else (mean * scale, 0.0)
    spread = math.sqrt(variance.item()) * scale
    totals.add(low, high, _Part(wide.numel(), base, more + rest.item() * scale, spread))


def _scale(low: float, high: float) -> float:
    """A power of two that keeps squares of such values finite and above zero."""
    largest = max(abs(low), abs(high))
    if largest == 0 or 1e-100 < largest < 1e100:
        return 1.0
    return math.ldexp(1.0, max(math.frexp(largest)[1] - 1, -1000))


def _merge(totals: _Totals) -> tuple[float | None, float | None]:
    count = sum(part.finite for part in totals.parts)
    if not count:
        return None, None
    if totals.minimum == totals.maximum:
        return float(totals.minimum), 0.0 if count > 1 else None
    scale, origin = _scale(totals.minimum, totals.maximum), totals.parts[0].base
    # Measured from the first block, since the spread may be near the mean's last bit.
    shifts = [
        (part.base - origin if scale == 1 else part.base / scale - origin / scale)
        + part.rest / scale
        for part in totals.parts
    ]
    pairs = list(zip(totals.parts, shifts, strict=True))
    rest = math.fsum(part.finite / count * shift for part, shift in pairs)
    squares = math.fsum(
        part.finite * ((part.spread / scale) ** 2 + (shift - rest) ** 2) for part, shift in pairs
    )
    mean = min(max((origin / scale + rest) * scale, totals.minimum), totals.maximum)
    std = math.sqrt(squares / (count - 1)) * scale
    return float(mean), std if math.isfinite(std) else None


def _histogram(samples: list[torch.Tensor], span: Span, zeros: int) -> tuple[int, ...]:
    scale = _scale(*span)
    low, high = span[0] / scale, span[1] / scale
    sample, width = torch.cat(samples).to(torch.float64) / scale, high - low
    sample, zeros = sample[(sample >= low) & (sample <= high)], zeros * (low <= 0 <= high)
    if width <= 0:
        return (sample.numel() + zeros,)
    slots = ((sample - low) / width * BINS).long().clamp_(0, BINS - 1)
    counts: list[int] = torch.bincount(slots, minlength=BINS).tolist()
    if zeros:
        counts[min(int(-low / width * BINS), BINS - 1)] += zeros
    return tuple(counts)
