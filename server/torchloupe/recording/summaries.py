"""A few numbers about a tensor's values. This runs in the program's threads.

Nothing here waits for a device: off the CPU the numbers stay there, until a stop reads them. No
temporary is larger than a sample of the tensor, so that a full device does not run out of memory.
"""

from array import array
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from torch import nn

from ..inspection import torch_private
from ..inspection.devices import backends
from ..inspection.python import members
from ..inspection.strides import without_repeats
from ..inspection.tensors import metadata
from ..inspection.torch_private import dispatch

SAMPLE = 4096
MAX_UNITS = 256
MAX_COUNTED_UNITS = 4096
_CHANNELS_FIRST = (nn.Conv1d, nn.ConvTranspose1d, nn.BatchNorm1d, nn.GroupNorm, nn.InstanceNorm1d)
# `low` and `high` are exact; the rest come from a sample. `zeros` and `whole` are the shares that
# are 0 and that are whole numbers. `spread` is the most that two items along axis 0 differ by.
# Equal tensors have equal checksums. `size` is the median of the absolute values.
FIELDS = ("low", "high", "mean", "std", "zeros", "whole", "spread", "checksum", "size")

_GUARDS = (
    torch_private.without_torch_function,
    dispatch.without_modes,
    torch_private.without_autocast,
)
_set_grad_enabled = torch_private.set_grad_enabled
_DTYPES = {  # The others lack the kernels.
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
}

Numbers = Any  # An array, or a small tensor on the device.


class Unseen:
    """By autograd, autocast, and the program's modes and subclasses. It runs none of torch's Python
    code, in which a debugger could stop."""

    def __enter__(self) -> None:
        self._guards = [each() for each in _GUARDS]
        for each in self._guards:
            each.__enter__()
        self._grad = torch.is_grad_enabled()
        _set_grad_enabled(False)

    def __exit__(self, *raised: Any) -> None:
        _set_grad_enabled(self._grad)
        while self._guards:
            self._guards.pop().__exit__(*raised)


def can_summarise(tensor: Any) -> bool:
    """Within `Unseen`."""
    if not issubclass(type(tensor), torch.Tensor) or torch_private.functorch_level() is not None:
        return False
    if not (torch_private.is_ordinary(tensor) or metadata.is_dense(tensor)):
        return False
    tensor = plain(tensor)
    if not (tensor.numel() and tensor.dtype in _DTYPES and backends.takes_ops(tensor)):
        return False
    try:
        without_repeats(tensor)
    except RuntimeError:  # A kernel would segfault on a storage that was freed, as FSDP frees them.
        return False
    return True


def plain(tensor: Any) -> torch.Tensor:
    """Within `Unseen`: a view that has none of a subclass's methods."""
    detached: torch.Tensor = torch_private.TensorBase.detach(tensor)
    return detached


def gradient(parameter: Any) -> Any:
    """None unless it is a leaf's."""
    return metadata.unchecked_grad(parameter) if metadata.unchecked_is_leaf(parameter) else None


def summary(tensor: torch.Tensor) -> Numbers:
    """The FIELDS. Within `Unseen`, and if `can_summarise`."""
    tensor = plain(tensor)
    part = sample(tensor).float()
    flat, rows = part.flatten(), part if part.dim() else part[None]
    whole = without_repeats(tensor)
    # aminmax would copy one that is not contiguous.
    low, high = torch.aminmax(whole) if whole.is_contiguous() else (whole.amin(), whole.amax())
    std, mean = torch.std_mean(flat, correction=0)
    shares = (flat == 0).float().mean(), (flat == flat.round()).float().mean()
    spread = (rows - rows[:1]).abs().max()
    # On CUDA, cumsum and kthvalue may raise or warn if the program asks for determinism.
    checksum = (flat * torch.arange(1, flat.numel() + 1, device=flat.device).sin()).sum()
    size = flat.abs().median()
    ends = low.float(), high.float()
    return kept(torch.stack([*ends, mean, std, *shares, spread, checksum, size]))


def unit_axis(module: Any, output: torch.Tensor) -> int | None:
    """That of the features or channels, if the module has none inside it."""
    if (
        torch_private.registry(module, "_modules")
        or output.dim() < 2
        or not output.is_floating_point()
    ):
        return None
    return 1 if output.dim() > 3 or issubclass(type(module), _CHANNELS_FIRST) else -1


def share_of_zero_units(tensor: torch.Tensor, axis: int) -> torch.Tensor:
    """Those that are 0 for the whole batch."""
    low, high = _unit_ranges(tensor, axis, MAX_COUNTED_UNITS)
    return ((low == 0) & (high == 0)).float().mean()


def unit_ranges(tensor: torch.Tensor, axis: int) -> Numbers:
    """The least value of each unit along the axis, then the greatest. Of many, every n-th."""
    return kept(torch.cat(_unit_ranges(tensor, axis, MAX_UNITS)).float())


def _unit_ranges(tensor: torch.Tensor, axis: int, most: int) -> tuple[torch.Tensor, torch.Tensor]:
    units = without_repeats(plain(tensor)).movedim(axis, -1)
    units = units[None, ..., :: -(-units.shape[-1] // most)]
    others = tuple(range(units.dim() - 1))
    return units.amin(others), units.amax(others)


def tensors_in(items: list[tuple[Any, Any]], depth: int = 0) -> Iterator[tuple[Any, torch.Tensor]]:
    """Within `Unseen`. Those in a tuple or a dict come under its key."""
    for key, value in items:
        if can_summarise(value):
            yield key, value
        elif depth < 2 and (inside := members.contents(value)):
            yield from tensors_in([(key, each) for each in islice(inside, 8)], depth + 1)


def sample(tensor: torch.Tensor, most: int = SAMPLE) -> torch.Tensor:
    """A view of evenly spaced elements."""
    tensor = plain(tensor)
    sizes, steps = list(tensor.shape), [1] * tensor.dim()
    count = tensor.numel()
    while count > most:
        axis = sizes.index(max(sizes))
        count //= sizes[axis]
        sizes[axis], steps[axis] = -(-sizes[axis] // 3), steps[axis] * 3
        count *= sizes[axis]
    return tensor[tuple(slice(None, None, step) for step in steps)]


def kept(numbers: torch.Tensor) -> Numbers:
    return array("f", numbers.tolist()) if numbers.is_cpu else numbers
