"""From any kind of tensor to a plain array that is safe to compute on, or to the reason why not.

The order of the checks matters: several kinds segfault or hang if an earlier one is skipped.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch

from .. import torch_private
from ..devices import access, backends
from ..python.objects import attributes, derives_from, type_name
from ..reading import Unreadable, check_cancelled, first_line
from ..strides import span, without_repeats
from ..thread_state import ThreadState
from ..torch_private import TensorBase, field

MAX_CONVERTED = 2**26  # For kinds that must be copied whole before they can be read.

_SMALL = 1 << 16

_local = threading.local()
_SHARD = "of this rank's shard"
_TERM = "of this rank's term, before the reduction"


@dataclass(frozen=True)
class PlainArray:
    array: torch.Tensor  # Detached, dense and within its storage.
    zeros: int = 0  # The elements that a sparse tensor does not store.
    caveat: str | None = None  # How the array differs from what the program sees.
    same_layout: bool = True  # Whether indices into the array are indices into the tensor.
    partial: bool = False  # Whether other ranks hold more of it.


@contextmanager
def reading_values(tensor: torch.Tensor, thread: ThreadState) -> Iterator[PlainArray]:
    """Within the block, torch's errors become Unreadable, and work goes to the right stream."""
    try:
        plain, caveat = _unwrap(tensor)
        plain = TensorBase.detach(plain)
        with access.reading(plain, thread.devices):
            values = _dense(plain)
            if (array := access.computable(values.array)) is not values.array:
                values = replace(values, array=array)
            if caveat is not None:
                partial = caveat in (_SHARD, _TERM)
                values = replace(values, caveat=caveat, same_layout=False, partial=partial)
            yield values
    except (Unreadable, RuntimeError, MemoryError) as error:
        reason = _reason(error)
    else:
        return
    if (unread := getattr(_local, "unread", None)) is not None:
        unread.setdefault(reason, {})[id(tensor)] = tensor
    raise Unreadable(reason)


def small_host_array(tensor: torch.Tensor) -> torch.Tensor | None:
    """Its values as a vector, if it needs none of the care above: a model has thousands such."""
    try:
        if not (torch_private.is_ordinary(tensor) and TensorBase.is_contiguous(tensor)):
            return None
        backend, count = backends.of(tensor), TensorBase.numel(tensor)
        if backend is None or not backend.is_host or count > _SMALL:
            return None
        check_cancelled()
        plain: torch.Tensor = TensorBase.detach(tensor)
        return plain.as_strided((count,), (1,))  # That checks the storage.
    except (Unreadable, RuntimeError):
        return None


@contextmanager
def noting_unread() -> Iterator[dict[str, dict[int, torch.Tensor]]]:
    """By reason and id, the tensors that this thread fails to read within the block."""
    _local.unread = {}
    try:
        yield _local.unread
    finally:
        del _local.unread


def _reason(error: Exception) -> str:
    if isinstance(error, Unreadable):
        return str(error)
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return "the device has no memory to spare for reading it"
    return f"torch cannot compute on it ({first_line(error)})"


def within_storage(tensor: torch.Tensor) -> bool:
    """Whether a dense tensor's memory is all there. It reads no values and waits for no device."""
    try:
        plain = TensorBase.detach(tensor)
        (_check_quantized_storage if plain.is_quantized else _checked)(plain)
    except Unreadable:
        return False
    return True


def _unwrap(tensor: torch.Tensor) -> tuple[torch.Tensor, str | None]:
    caveat = None
    while True:
        if torch_private.is_uninitialized(tensor):
            raise Unreadable("it is uninitialized until its lazy module first runs")
        if wrapped := torch_private.functorch_wrapper(tensor):
            transform, inner = wrapped
            if transform == "functionalize":
                raise Unreadable("under functionalize its stored values may be out of date")
            caveat = "over the whole vmap batch" if transform == "vmap" else caveat
            tensor = inner
        elif torch_private.dispatches_to_python(tensor):
            tensor, inner_caveat = _inner_tensor(tensor)
            caveat = inner_caveat or caveat
        elif torch_private.is_functional(tensor):
            raise Unreadable("under functionalization its stored values may be out of date")
        elif field(tensor, "is_meta"):
            raise Unreadable("a meta tensor has no values")
        else:
            return tensor, caveat


def _inner_tensor(tensor: torch.Tensor) -> tuple[torch.Tensor, str | None]:
    if derives_from(tensor, "FakeTensor"):
        raise Unreadable("a fake tensor has no values")
    if derives_from(tensor, "DTensor"):
        local, placements = torch_private.distributed_parts(tensor)
        return local, _TERM if any("Partial" in each for each in placements) else _SHARD
    if derives_from(tensor, "AsyncCollectiveTensor"):
        stored = attributes(tensor)
        if stored.get("completed") is not True:
            raise Unreadable("its collective has not been waited for")
        return stored["elem"], None
    if derives_from(tensor, "NestedTensor"):
        values, holes = torch_private.jagged_parts(tensor)
        if holes:
            raise Unreadable("its buffer has holes that are not part of it")
        return values, "of all components"
    raise Unreadable(
        f"reading a {type_name(tensor)} would run its __torch_dispatch__; see its attributes"
    )


def _dense(tensor: torch.Tensor) -> PlainArray:
    if tensor.is_nested:
        _check_convertible(tensor.numel())
        try:
            parts = [_checked(part).reshape(-1) for part in tensor.unbind()]
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:  # From the same check, made by unbind.
            raise Unreadable("its storage was freed or shrunk") from None
        flat = torch.cat(parts) if parts else torch.empty(0, dtype=tensor.dtype)
        return PlainArray(flat, caveat="of all components", same_layout=False)
    if tensor.is_mkldnn:
        _check_convertible(tensor.numel())
        return PlainArray(tensor.to_dense())
    if tensor.layout is not torch.strided:
        stored = _coalesced(tensor) if tensor.is_sparse else _checked(tensor.values())
        return PlainArray(stored, zeros=tensor.numel() - stored.numel(), same_layout=False)
    if tensor.is_quantized:
        _check_convertible(tensor.numel())
        _check_quantized_storage(tensor)
        return PlainArray(tensor.dequantize(), caveat="dequantized")
    return PlainArray(_checked(tensor))


def _checked(tensor: torch.Tensor) -> torch.Tensor:
    try:
        without_repeats(tensor)
    except RuntimeError:
        raise Unreadable("its storage was freed or shrunk, as FSDP does between uses") from None
    return tensor


def _check_quantized_storage(tensor: torch.Tensor) -> None:
    # Per-channel tensors reject as_strided. Autograd never sees them, so the use count is harmless.
    packed = {torch.quint4x2: 2, torch.quint2x4: 4}.get(tensor.dtype, 1)
    end = tensor.storage_offset() + span(tensor)
    if tensor.numel() and tensor.untyped_storage().nbytes() * packed < end * tensor.element_size():
        raise Unreadable("its storage was freed or shrunk")


def _coalesced(tensor: torch.Tensor) -> torch.Tensor:
    """The values with duplicates summed. `coalesce()` trusts the indices, which may be bad."""
    indices, values = map(_checked, torch_private.sparse_components(tensor))
    if tensor.is_coalesced() or not values.numel():
        return values
    _check_convertible(values.numel())
    position = torch.zeros(indices.shape[1], dtype=torch.int64, device=indices.device)
    for size, axis in zip(tensor.shape, indices, strict=False):
        if axis.min() < 0 or axis.max() >= size:
            raise Unreadable("some of its indices lie outside its shape")
        position = position * size + axis
    unique, slot = torch.unique(position, return_inverse=True)
    return values.new_zeros((len(unique), *values.shape[1:])).index_add_(0, slot, values)


def _check_convertible(count: int) -> None:
    if count > MAX_CONVERTED:
        raise Unreadable(
            f"this kind must be copied to be read, and {count:,} elements are over the limit of "
            f"{MAX_CONVERTED:,}"
        )
