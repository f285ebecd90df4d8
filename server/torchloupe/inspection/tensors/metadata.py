"""A tensor's metadata. Nothing here reads its values, and nothing changes it."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch

from ... import wording
from .. import torch_private
from ..python.objects import attributes, derives_from, type_name
from ..reading import Unreadable
from ..strides import span
from ..torch_private import TensorBase, field

Shape = tuple[int | str, ...]  # A string stands for a symbolic or ragged size.

# Whatever a subclass has put in their place. Neither may be read of a stale view.
unchecked_is_leaf: Callable[[torch.Tensor], bool] = vars(TensorBase)["is_leaf"].__get__
unchecked_grad: Callable[[torch.Tensor], torch.Tensor | None] = vars(TensorBase)["grad"].__get__
_kind = attrgetter("shape", "dtype", "device")


@dataclass(frozen=True)
class TensorInfo:
    dtype: str
    shape: Shape | None
    device: str
    requires_grad: bool
    traits: tuple[str, ...]  # What sets it apart from a plain dense tensor.

    @property
    def heading(self) -> str:
        """`f32[8, 128] cuda:0`. The CPU goes without saying."""
        device = [] if self.device == "cpu" else [self.device]
        return " ".join([wording.signature(self.dtype, self.shape), *device, *self.traits])


@dataclass(frozen=True)
class Extent:
    """Where a dense tensor's elements lie: a storage, and a range of bytes in it."""

    storage: int
    start: int
    stop: int
    pointer: int | None  # Its data_ptr().


def describe(tensor: torch.Tensor) -> TensorInfo:
    is_fake = torch_private.dispatches_to_python(tensor) and derives_from(tensor, "FakeTensor")
    fake = attributes(tensor).get("fake_device") if is_fake else None
    dtype, device = dtype_name(field(tensor, "dtype")), str(fake or field(tensor, "device"))
    return TensorInfo(dtype, shape(tensor), device, requires_grad(tensor), tuple(_traits(tensor)))


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_alike(first: torch.Tensor, second: torch.Tensor) -> bool:
    """A quick test that two ordinary tensors have one shape, dtype and device."""
    are_ordinary = torch_private.is_ordinary(first) and torch_private.is_ordinary(second)
    return are_ordinary and _kind(first) == _kind(second)


def shape(tensor: torch.Tensor) -> Shape | None:
    if torch_private.is_uninitialized(tensor):
        return None
    if field(tensor, "is_nested") and not torch_private.dispatches_to_python(tensor):
        return tuple(_nested_size(tensor, axis) for axis in range(TensorBase.dim(tensor)))
    return plain_shape(TensorBase.size(tensor))


def plain_shape(sizes: Any) -> Shape:
    # int() of a symbolic size would add a guard to the program's trace.
    return tuple(size if type(size) is int else str(size) for size in sizes)


def element_count(sizes: Shape | None) -> int | None:
    known = [size for size in sizes or () if isinstance(size, int)]
    return math.prod(known) if sizes is not None and len(known) == len(sizes) else None


def requires_grad(tensor: torch.Tensor) -> bool:
    return bool(field(tensor, "requires_grad"))


def may_be_stale_view(tensor: torch.Tensor) -> bool:
    """Whether `grad_fn`, `is_leaf` and `grad` must not be read.

    On a view whose base was written to, they rebuild the view's node, which drops its hooks and
    changes the order of backward.
    """
    if not torch_private.is_view(tensor) or not torch_private.version(tensor):
        return False
    base = torch_private.view_base(tensor)
    return base is not None and requires_grad(base)


def is_leaf(tensor: torch.Tensor) -> bool | None:
    return None if may_be_stale_view(tensor) else unchecked_is_leaf(tensor)


def retains_grad(tensor: torch.Tensor) -> bool:
    return bool(field(tensor, "retains_grad"))


def gradient(tensor: torch.Tensor) -> torch.Tensor | None:
    """`.grad`, where reading it neither warns nor rebuilds a node."""
    if torch_private.is_view(tensor) and may_be_stale_view(tensor):
        return None
    return unchecked_grad(tensor) if unchecked_is_leaf(tensor) or retains_grad(tensor) else None


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it is a plain strided array in memory of its own."""
    return not (
        torch_private.is_uninitialized(tensor)
        or torch_private.functorch_wrapper(tensor)
        or torch_private.dispatches_to_python(tensor)
        or torch_private.is_functional(tensor)
        or field(tensor, "is_nested")
        or field(tensor, "is_meta")
        or field(tensor, "layout") is not torch.strided
    )


def strides(tensor: torch.Tensor) -> tuple[tuple[int, ...], int, bool] | None:
    """The strides, the storage offset, and whether it is contiguous."""
    if not is_dense(tensor):
        return None
    contiguous = TensorBase.is_contiguous(tensor)
    return TensorBase.stride(tensor), TensorBase.storage_offset(tensor), contiguous


def extent(tensor: torch.Tensor) -> Extent | None:
    if not is_dense(tensor) or not TensorBase.numel(tensor):
        return None
    storage = torch_private.storage_address(tensor)
    if storage is None:
        return None
    width = TensorBase.element_size(tensor)
    start = TensorBase.storage_offset(tensor) * width
    return Extent(storage, start, start + span(tensor) * width, torch_private.data_pointer(tensor))


def _nested_size(tensor: torch.Tensor, axis: int) -> int | str:
    try:
        return int(TensorBase.size(tensor, axis))
    except RuntimeError:
        return "*"


def _traits(tensor: torch.Tensor) -> list[str]:
    if torch_private.is_uninitialized(tensor):
        return ["uninitialized"]
    traits = []
    if type(tensor) is not torch.Tensor and type(tensor) is not torch.nn.Parameter:
        traits.append(type_name(tensor))
        if derives_from(tensor, "DTensor"):
            local, placements = torch_private.distributed_parts(tensor)
            traits += [*placements, f"local {wording.shape(shape(local))}"]
    if torch_private.dispatches_to_python(tensor):
        return traits
    with suppress(Unreadable):  # Its values will say so.
        if wrapped := torch_private.functorch_wrapper(tensor):
            traits.append(f"under {wrapped[0]}")
    if field(tensor, "is_nested"):
        traits.append("nested")
    layout = field(tensor, "layout")
    if layout is not torch.strided:
        traits.append(str(layout).removeprefix("torch.").lstrip("_"))
    return traits


def byte_size(tensor: torch.Tensor) -> int:
    """Of the memory that it spans, so an expanded tensor counts once."""
    found = extent(tensor)
    return 0 if found is None else found.stop - found.start
