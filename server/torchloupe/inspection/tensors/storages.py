"""The blocks of memory that a tensor keeps alive. Nothing here reads a value."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from .. import torch_private
from ..python.objects import attributes, is_a
from ..torch_private import TensorBase, field


@dataclass(frozen=True, slots=True)
class Allocation:
    device: str
    address: int  # Tensors that share memory agree on it.
    size: int


def allocations(tensor: torch.Tensor, known: dict[int, Allocation]) -> Iterator[Allocation]:
    """`known` is by storage, and serves for one stop, during which no storage is resized."""
    for part in _parts(tensor, 0):
        if part.is_mkldnn:  # It has no storage.
            yield Allocation("cpu", *torch_private.mkldnn_memory(part))
        elif (storage := torch_private.storage_address(part)) is not None:
            if storage not in known:
                size = torch_private.storage_size(part)
                known[storage] = Allocation(str(part.device), start_of(part) or storage, size)
            yield known[storage]


def start_of(tensor: torch.Tensor) -> int | None:
    """Where a plain tensor's memory begins. Lazy clones and `from_numpy` give it two storages."""
    pointer = torch_private.data_pointer(tensor)
    offset = pointer and TensorBase.storage_offset(tensor)
    return pointer - offset * TensorBase.element_size(tensor) if pointer and offset else pointer


def _parts(tensor: torch.Tensor, depth: int) -> Iterator[torch.Tensor]:
    """Plain, detached tensors on all of its memory."""
    while wrapped := torch_private.functorch_wrapper(tensor):
        tensor = wrapped[1]
    if torch_private.dispatches_to_python(tensor):  # A wrapper's own storage is a pretence.
        for inner in attributes(tensor).values() if depth < 4 else ():
            if is_a(inner, torch.Tensor):
                yield from _parts(inner, depth + 1)
    elif torch_private.has_memory(tensor):
        plain = TensorBase.detach(tensor)
        if plain.is_nested:
            yield plain.values()
        elif field(plain, "layout") is torch.strided or plain.is_mkldnn:
            yield plain
        else:
            yield from torch_private.sparse_components(plain)
