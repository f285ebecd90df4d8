"""Exact statistics of a tensor, in blocks that fit the cache and bound the memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from .reading import Unreadable, checkpoint
from .thread_state import ThreadState
from .values import MAX_ELEMENTS, Values, reading_values, without_repeats

CPU_BLOCK = 1 << 18
DEVICE_BLOCK = 1 << 20
SMALL = 1 << 15  # Blocks up to this size are always computed in float64.
SAMPLE = 1 << 16
BINS = 32

_FAST_TYPES = (torch.float32, torch.bfloat16, torch.float16)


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


@dataclass
class _Totals:
    nan: int = 0
    inf: int = 0
    minimum: float = math.inf
    maximum: float = -math.inf
    # Each block's count of finite values, their mean, and their root-mean-square deviation.
    parts: list[tuple[int, float, float]] = field(default_factory=list)

    def add(self, count: int, low: float, high: float, mean: float, spread: float) -> None:
        self.minimum, self.maximum = min(self.minimum, low), max(self.maximum, high)
        self.parts.append((count, mean, spread))


def statistics(tensor: torch.Tensor, thread: ThreadState, *, histogram: bool = False) -> Statistics:
    with reading_values(tensor, thread) as values:
        return _compute(values, histogram)


def small_values(tensor: torch.Tensor, thread: ThreadState) -> Any:
    """The values as nested lists. The caller has checked that there are few."""
    with reading_values(tensor, thread) as values:
        if not values.same_layout:
            raise Unreadable("this kind of tensor has no plain table of values")
        array = values.array.resolve_conj().resolve_neg()
        return (array.double() if array.is_floating_point() else array).tolist()


def blocks(array: torch.Tensor) -> Iterator[torch.Tensor]:
    """Every element once, in memory order, as flat pieces of bounded size."""
    size = CPU_BLOCK if array.is_cpu else DEVICE_BLOCK
    if array.numel() > size:
        array = array.permute(sorted(range(array.dim()), key=array.stride, reverse=True))
    if array.numel() <= size:
        checkpoint()
        yield array.reshape(-1)
    elif array.is_contiguous():
        flat = array.view(-1)
        for start in range(0, flat.numel(), size):
            checkpoint()
            yield flat[start : start + size]
    else:
        rows = size // (array.numel() // len(array))
        for start in range(0, len(array), max(rows, 1)):
            yield from blocks(array[start : start + rows] if rows else array[start])


def _compute(values: Values, histogram: bool) -> Statistics:
    array = values.array
    once = array.as_strided(without_repeats(array), array.stride(), array.storage_offset())
    if once.numel() > MAX_ELEMENTS:
        raise Unreadable(
            f"its {once.numel():,} elements are over the limit of {MAX_ELEMENTS:,}; look at a slice"
        )
    repeats = array.numel() // once.numel() if once.numel() else 1
    # An odd step does not line up with the power-of-two sizes that layers have.
    step = -(-once.numel() // SAMPLE) | 1
    totals, samples = _Totals(), []
    fast = _FastMoments() if once.dtype in _FAST_TYPES and once.numel() > SMALL else None
    for number, block in enumerate(blocks(once) if once.numel() else ()):
        if block.is_complex():
            block = block.resolve_conj().to(torch.complex128).abs()
        if fast is None or not fast.add(block, totals):
            _add_exactly(block, totals)
        if histogram:
            samples.append(block[number % step :: step].to("cpu", copy=True))
    totals.parts = [(count * repeats, mean, spread) for count, mean, spread in totals.parts]
    if values.zeros:
        totals.add(values.zeros, 0, 0, 0.0, 0.0)
    caveats = [values.caveat, "of the magnitudes" if array.is_complex() else None]
    mean, std = _merge(totals)
    finite = bool(totals.parts)
    return Statistics(
        count=array.numel() + values.zeros,
        nan=totals.nan * repeats,
        inf=totals.inf * repeats,
        minimum=totals.minimum if finite else None,
        maximum=totals.maximum if finite else None,
        mean=mean,
        std=std,
        caveat=", ".join(filter(None, caveats)) or None,
        histogram=_histogram(samples, totals, values.zeros // step) if samples and finite else (),
        sampled=step > 1,
    )


class _FastMoments:
    """Moments in float32, for blocks where that loses nothing that a user would see."""

    def __init__(self) -> None:
        self._buffer: torch.Tensor | None = None

    def add(self, block: torch.Tensor, totals: _Totals) -> bool:
        count = block.numel()
        if self._buffer is None or self._buffer.numel() < count:
            self._buffer = torch.empty(count, dtype=torch.float32, device=block.device)
        scratch = self._buffer if self._buffer.numel() == count else self._buffer[:count]
        if block.dtype is not torch.float32 or block.is_neg() or block.stride(0) != 1:
            block = scratch.copy_(block)
        bounds = torch.aminmax(block)
        low, high = bounds[0].item(), bounds[1].item()
        if low == high and math.isfinite(low):
            totals.add(count, low, high, low, 0.0)
            return True
        # Outside this range squares overflow or underflow. NaN fails the test too.
        if not (-1e15 < low < high < 1e15 and high - low > 1e-12):
            return False
        mean = block.sum().item() / count
        square = torch.dot(block, block).item() / count
        if mean * mean > square * 0.75:
            # A large mean cancels the variance out of a plain sum of squares.
            shift = torch.tensor(mean, dtype=torch.float32).item()
            torch.sub(block, shift, out=scratch)
            rest = scratch.sum().item() / count
            variance = torch.dot(scratch, scratch).item() / count - rest * rest
            mean = shift + rest
        else:
            variance = square - mean * mean
        totals.add(count, low, high, mean, math.sqrt(max(variance, 0.0)))
        return True


def _add_exactly(block: torch.Tensor, totals: _Totals) -> None:
    if block.device.type == "mps":  # It has no float64.
        block = block.cpu()
    wide = block.to(torch.float64)
    low, high = (bound.item() for bound in torch.aminmax(wide))
    if not (math.isfinite(low) and math.isfinite(high)):
        nan = int(wide.isnan().count_nonzero())
        wide = wide[wide.isfinite()]
        totals.nan += nan
        totals.inf += block.numel() - wide.numel() - nan
        if not wide.numel():
            return
        low, high = (bound.item() for bound in torch.aminmax(wide))
    offset = 0
    if block.dtype is torch.int64:
        # float64 is inexact above 2**53, so take the range as integers and measure from there.
        low, high = (bound.item() for bound in torch.aminmax(block))
        if low > 2**53 or high < -(2**53):
            offset = int(low)
            wide = (block - offset).to(torch.float64)
    elif not block.is_floating_point():
        low, high = int(low), min(int(high), 2**64 - 1)
    if low == high:
        totals.add(wide.numel(), low, high, float(low), 0.0)
        return
    scale = _scale(low, high)
    variance, mean = torch.var_mean(wide / scale if scale != 1 else wide, correction=0)
    spread = math.sqrt(variance.item()) * scale
    totals.add(wide.numel(), low, high, offset + mean.item() * scale, spread)


def _scale(low: float, high: float) -> float:
    """A power of two that keeps squares of such values finite and above zero."""
    largest = max(abs(low), abs(high))
    if largest == 0 or 1e-100 < largest < 1e100:
        return 1.0
    return math.ldexp(1.0, max(math.frexp(largest)[1] - 1, -1000))


def _merge(totals: _Totals) -> tuple[float | None, float | None]:
    count = sum(part[0] for part in totals.parts)
    if not count:
        return None, None
    if totals.minimum == totals.maximum:
        return float(totals.minimum), 0.0 if count > 1 else None
    scale = _scale(totals.minimum, totals.maximum)
    mean = math.fsum(n / count * (centre / scale) for n, centre, _ in totals.parts)
    squares = math.fsum(
        n * ((spread / scale) ** 2 + (centre / scale - mean) ** 2)
        for n, centre, spread in totals.parts
    )
    std = math.sqrt(squares / (count - 1)) * scale
    return mean * scale, std if math.isfinite(std) else None


def _histogram(samples: list[torch.Tensor], totals: _Totals, zeros: int) -> tuple[int, ...]:
    scale = _scale(totals.minimum, totals.maximum)
    low, width = totals.minimum / scale, totals.maximum / scale - totals.minimum / scale
    sample = torch.cat(samples).to(torch.float64) / scale
    sample = sample[sample.isfinite()]
    if width <= 0:
        return (sample.numel() + zeros,)
    slots = ((sample - low) / width * BINS).long().clamp_(0, BINS - 1)
    counts: list[int] = torch.bincount(slots, minlength=BINS).tolist()
    if zeros:
        counts[min(int(-low / width * BINS), BINS - 1)] += zeros
    return tuple(counts)
