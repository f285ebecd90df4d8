"""A small digest of a tensor's values, the same in any process, on any device and in any layout."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

import torch

from ..inspection.reading import check_cancelled
from ..inspection.tensors import blocks, metadata
from ..inspection.tensors.projection import MAX_SCATTERED, Projector, mixed_integers
from ..inspection.tensors.values import reading_values
from ..inspection.thread_state import ThreadState
from .distances import Projection

MAX_ELEMENTS = 1 << 28  # A larger tensor is sampled.

_BLOCK = 1 << 16
_WORDS = {1: torch.uint8, 2: torch.int16}


@dataclass(frozen=True)
class Fingerprint:
    digest: str
    inexact: str | None = None  # Why tensors with one digest may differ all the same.
    projection: Projection | None = field(default=None, compare=False)  # If it was read whole.


def fingerprint(tensor: torch.Tensor, thread: ThreadState) -> Fingerprint:
    return Fingerprinter(thread).of(tensor)


class Fingerprinter:
    """Keeps its weights from one tensor to the next, since making them costs more than a small
    tensor does."""

    def __init__(self, thread: ThreadState) -> None:
        self._thread = thread
        self._projector = Projector()
        self._weights: dict[torch.device, torch.Tensor] = {}

    def of(self, tensor: torch.Tensor) -> Fingerprint:
        """Of the dtype, the shape and the bits, so NaN equals NaN and -0.0 differs from 0.0.

        Each block is reduced on its device to a sum of its words times fixed odd numbers, modulo
        2**64. One changed word always changes the sum; several cancel with odds of about 2**-32.
        """
        check_cancelled()
        info = metadata.describe(tensor)
        digest = hashlib.blake2b(repr((info.dtype, info.shape)).encode(), digest_size=8)
        with reading_values(tensor, self._thread) as values:
            array, inexact = values.array, None
            if values.zeros:
                inexact = "only its stored values were read, not their positions"
            elif values.partial:
                inexact = "only this rank's shard was read"
            if (count := array.numel()) > MAX_ELEMENTS:
                array = _thinned(array)
                inexact = f"only {array.numel():,} of its {count:,} elements were read"
            sums = _sums(array, self._weights_for)
            while batch := list(islice(sums, 64)):
                digest.update(repr(torch.stack(batch).tolist()).encode())
            fits = array.is_contiguous() or count <= MAX_SCATTERED
            is_whole = count and fits and values.same_layout and not inexact
            projection = None
            with suppress(torch.OutOfMemoryError):
                projection = self._projector.of(array).tolist() if is_whole else None
        return Fingerprint(digest.hexdigest(), inexact, projection)

    def _weights_for(self, size: int, device: torch.device) -> torch.Tensor:
        known = self._weights.get(device)
        if known is None or len(known) < size:
            known = self._weights[device] = mixed_integers(size, device) | 1
        return known[:size]


def _thinned(array: torch.Tensor) -> torch.Tensor:
    while array.numel() > MAX_ELEMENTS:
        axis = max(range(array.dim()), key=array.size)
        array = array[(slice(None),) * axis + (slice(None, None, 3),)]
    return array


def _sums(
    array: torch.Tensor, weights_for: Callable[[int, torch.device], torch.Tensor]
) -> Iterator[torch.Tensor]:
    size, filled = min(_BLOCK, array.numel() * max(1, array.element_size() // 4)), 0
    for number, flat in enumerate(blocks.in_index_order(array, 4 * _BLOCK)):
        if not number:  # The pieces may have left the array's device.
            weights = weights_for(size, flat.device)
            buffer = torch.empty_like(weights)
        words = flat.view(_WORDS.get(flat.element_size(), torch.int32))
        # Blocks end at the same elements, however the layout cuts the pieces.
        while count := min(len(words), size - filled):
            buffer[filled : filled + count] = words[:count]
            words, filled = words[count:], filled + count
            if filled == size:
                yield buffer.mul_(weights).sum()
                filled = 0
    if filled:
        yield buffer[:filled].mul_(weights[:filled]).sum()
