"""An array in flat pieces of bounded size, which fit the cache and let a read be cancelled.

Every array here comes from `values.reading_values`, and is therefore safe to compute on.
"""

from collections.abc import Iterator

import torch

from ..devices.access import computable
from ..reading import Unreadable, check_cancelled
from ..strides import without_repeats

BLOCK = 1 << 19
MAX_ELEMENTS = 2**32
FAST_TYPES = (torch.float32, torch.bfloat16, torch.float16)


def in_index_order(array: torch.Tensor, size: int) -> Iterator[torch.Tensor]:
    """Contiguous vectors, each of which lasts until the next is asked for.

    Those that must be copied share one buffer: a fresh copy for each fragments the heap, by tens
    of megabytes over a large tensor.
    """
    buffer = None
    for piece in map(computable, _pieces(array, size)) if array.numel() else ():
        check_cancelled()
        count = piece.numel()
        if piece.is_contiguous() and not (piece.is_conj() or piece.is_neg()):
            yield piece.as_strided((count,), (1,))
            continue
        if buffer is None or len(buffer) < count:
            buffer = torch.empty(count, dtype=piece.dtype, device=piece.device)
        yield buffer[:count].view(piece.shape).copy_(piece).view(-1)


def in_memory_order(array: torch.Tensor) -> Iterator[torch.Tensor]:
    """Faster, for work in which the order does not matter."""
    size = BLOCK
    if array.dtype not in FAST_TYPES:  # The rest are computed on in wider types.
        size //= 2
    elif array.is_contiguous() and (
        array.element_size() == 2 or not array.is_cpu or torch.get_num_threads() > 1
    ):
        size *= 2  # It needs no copy, and each block costs several meetings of the threads.
    if array.numel() > size:
        array = array.permute(sorted(range(array.dim()), key=array.stride, reverse=True))
    return in_index_order(array, size)


def unexpanded(array: torch.Tensor) -> torch.Tensor:
    """With each expanded axis cut to one element."""
    once = without_repeats(array)
    if once.numel() > MAX_ELEMENTS:
        raise Unreadable(
            f"its {once.numel():,} elements are over the limit of {MAX_ELEMENTS:,}; look at a slice"
        )
    return once


def as_real(block: torch.Tensor) -> torch.Tensor:
    """As float32 where that is exact, and otherwise as float64. Complex values give magnitudes."""
    if block.dtype is torch.float32 or (block.element_size() < 4 and not block.is_complex()):
        return block.to(torch.float32).resolve_neg()
    if block.is_complex():
        return block.resolve_conj().to(torch.complex128).abs()
    return block.to(torch.float64).resolve_neg()


def _pieces(array: torch.Tensor, size: int) -> Iterator[torch.Tensor]:
    if array.numel() <= size:
        yield array
        return
    if array.is_contiguous():
        array = array.view(-1)
    rows = size // (array.numel() // len(array))
    for start in range(0, len(array), max(rows, 1)):
        yield from _pieces(array[start : start + rows] if rows else array[start], size)
