"""Whether tensors hold NaN or Inf, at the cost of one sum for each that does not."""

import math
from collections.abc import Callable
from contextlib import suppress

import torch

from ..reading import Unreadable
from ..thread_state import ThreadState
from ..torch_private import field
from . import blocks
from .metadata import element_count, shape
from .values import reading_values, small_host_array

MAX_CPU_ELEMENTS = 2**29  # For one stop.
MAX_DEVICE_ELEMENTS = 2**35

FINITE, INF, NAN = "finite", "Inf", "NaN"

Test = Callable[[torch.Tensor], torch.Tensor]


def non_finite(block: torch.Tensor) -> str | None:
    """NAN, else INF, else None. Recording calls this in the program's threads, for every op."""
    if math.isfinite(block.sum().item()):
        return None
    if not block.is_cpu and block.isnan().any():  # Old MPS drops NaN in `min` and `max`.
        return NAN
    low, high = (bound.item() for bound in torch.aminmax(block))  # The sum may have overflowed.
    return NAN if math.isnan(low) else INF if math.isinf(low) or math.isinf(high) else None


def first_non_finite(array: torch.Tensor) -> tuple[str, tuple[int, ...]] | None:
    """The first NaN in the order of the indices; without one, the first Inf."""
    what = _worst(array)
    test = torch.isnan if what == NAN else torch.isinf
    found = None if what == FINITE else _first(array, test, holding=what)
    return found and (what, tuple(found[0]))


class Scanner:
    """Holds what it has read, so that ids stay true."""

    def __init__(self, thread: ThreadState) -> None:
        self.skipped = 0  # Tensors for which the stop's allowance did not suffice.
        self._thread = thread
        self._spent = 0.0
        self._known: dict[int, tuple[torch.Tensor, str | None]] = {}

    def state(self, tensor: torch.Tensor) -> str | None:
        """NAN, else INF, else FINITE; None if it cannot be read."""
        if id(tensor) not in self._known:
            self._known[id(tensor)] = tensor, self._state(tensor)
        return self._known[id(tensor)][1]

    def is_bad(self, tensor: torch.Tensor | None) -> bool:
        return tensor is not None and self.state(tensor) in (NAN, INF)

    def first(self, tensor: torch.Tensor, test: Test) -> tuple[list[int], float] | None:
        """The index and value of the first element that passes the test."""
        if not self._affords(tensor):
            return None
        with suppress(Unreadable), reading_values(tensor, self._thread) as values:
            found = None if values.array.is_complex() else _first(values.array, test)
            return found and (found[0] if values.same_layout else [], found[1])
        return None

    def _affords(self, tensor: torch.Tensor) -> bool:
        limit = MAX_CPU_ELEMENTS if field(tensor, "is_cpu") else MAX_DEVICE_ELEMENTS
        return self._afford((element_count(shape(tensor)) or 0) / limit)

    def _afford(self, share: float) -> bool:
        if self._spent + share > 1:
            self.skipped += 1
            return False
        self._spent += share
        return True

    def _state(self, tensor: torch.Tensor) -> str | None:
        dtype = field(tensor, "dtype")
        if not (dtype.is_floating_point or dtype.is_complex):
            return FINITE
        if (small := small_host_array(tensor)) is not None and dtype in blocks.FAST_TYPES:
            is_afforded = self._afford(small.numel() / MAX_CPU_ELEMENTS)
            return (non_finite(small) or FINITE) if is_afforded else None
        if not self._affords(tensor):
            return None
        with suppress(Unreadable), reading_values(tensor, self._thread) as values:
            return _worst(values.array)
        return None


def _worst(array: torch.Tensor) -> str:
    found = FINITE
    if array.is_floating_point() or array.is_complex():
        for block in blocks.in_memory_order(blocks.unexpanded(array)):
            found = non_finite(_summable(block)) or found
            if found == NAN:
                break
    return found


def _first(
    array: torch.Tensor, test: Test, holding: str | None = None
) -> tuple[list[int], float] | None:
    """With `holding`, a sum rules out most blocks, at a fraction of the cost of the test."""
    array, offset = blocks.unexpanded(array), 0
    for block in map(_summable, blocks.in_index_order(array, blocks.BLOCK)):
        if (holding is None or non_finite(block) == holding) and (passed := test(block)).any():
            at = int(passed.to(torch.uint8).argmax())
            return unravel(offset + at, array.shape), float(block[at])
        offset += len(block)
    return None


def _summable(block: torch.Tensor) -> torch.Tensor:
    return blocks.as_real(block) if block.is_complex() or block.element_size() == 1 else block


def unravel(place: int, sizes: torch.Size) -> list[int]:
    return [place // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]
