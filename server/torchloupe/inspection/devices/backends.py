"""What each kind of device allows, and the only calls into `torch.cuda` and its like.

None of these initialises a device, or touches one that the program does not use.
"""

import ctypes
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from .. import torch_private
from ..torch_private import field


class Backend:
    """The CPU's. A method may raise RuntimeError once its device has failed."""

    is_host = True
    is_single_threaded = False  # Whether ops from two threads at once can kill the process.
    computes_exactly = True  # Otherwise its values are copied to the host first.

    def is_in_use(self) -> bool:
        return False

    def current_streams(self) -> dict[torch.device, Any]:
        """The calling thread's, on each device in use."""
        return {}

    def is_capturing(self) -> bool:
        return False

    def is_idle(self, device: torch.device, stream: Any) -> bool:
        """Without waiting. `stream` is None if the program's thread had none there."""
        return True

    def working_on(self, device: torch.device, stream: Any) -> AbstractContextManager[None]:
        """For a thread of our own."""
        return nullcontext()

    def has_room(self, device: torch.device, size: int) -> bool:
        return True

    def random_state(self) -> torch.Tensor | None:
        """Of the current device's generator. It waits for nothing."""
        return torch.default_generator.get_state() if self.is_host else None

    def to_host(self, array: torch.Tensor) -> torch.Tensor:
        return array.cpu()

    def allocated(self, device: torch.device) -> tuple[int, int] | None:
        """The bytes that the allocator has handed out, and that it has reserved."""
        return None


class _WithStreams(Backend):
    """CUDA, ROCm and XPU."""

    is_host = False

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def _api(self) -> Any:
        return getattr(torch, self._name, None)

    def is_in_use(self) -> bool:
        return self._api is not None and bool(self._api.is_initialized())

    def current_streams(self) -> dict[torch.device, Any]:
        numbers = range(self._api.device_count())
        used = filter(torch_private.has_cuda_context, numbers) if self._name == "cuda" else numbers
        return {torch.device(self._name, at): self._api.current_stream(at) for at in used}

    def is_capturing(self) -> bool:
        return bool(getattr(self._api, "is_current_stream_capturing", bool)())

    def is_idle(self, device: torch.device, stream: Any) -> bool:
        # Going back to device 0, where new threads begin, would create a context there.
        self._api.set_device(device)
        return bool((stream or self._api.current_stream(device)).query())

    @contextmanager
    def working_on(self, device: torch.device, stream: Any) -> Iterator[None]:
        stream = stream or self._api.current_stream(device)
        self._api.set_stream(stream)
        try:
            yield
        finally:  # A cancelled read may have queued a kernel that nothing waited for.
            stream.synchronize()

    def has_room(self, device: torch.device, size: int) -> bool:
        try:
            torch.empty(size, dtype=torch.uint8, device=device)
        except RuntimeError:
            return False
        return True

    def random_state(self) -> torch.Tensor | None:
        has_started = getattr(self._api, "default_generators", ())  # This takes no Python call.
        if not has_started or not self.is_in_use() or self.is_capturing():
            return None
        state: torch.Tensor = self._api.default_generators[self._api.current_device()].get_state()
        return state

    def allocated(self, device: torch.device) -> tuple[int, int] | None:
        if not self.is_in_use():
            return None
        return self._api.memory_allocated(device), self._api.memory_reserved(device)


class _Mps(Backend):
    """It has no float64, and before torch 2.7 its `min` and `max` drop NaN."""

    is_host, is_single_threaded, computes_exactly = False, True, False

    def is_in_use(self) -> bool:
        """Or may be: torch does not tell without starting it."""
        return bool(torch.backends.mps.is_built())

    def allocated(self, device: torch.device) -> tuple[int, int] | None:
        return torch.mps.current_allocated_memory(), torch.mps.driver_allocated_memory()


# On any other kind, such as XLA, reading a value could run the program's pending work.
BACKENDS: dict[str, Backend] = {
    "cpu": Backend(),
    "cuda": _WithStreams("cuda"),
    "xpu": _WithStreams("xpu"),
    "mps": _Mps(),
}


def of(tensor: torch.Tensor) -> Backend | None:
    """For a tensor whose `__torch_function__` is absent or turned off."""
    return BACKENDS.get("cpu" if field(tensor, "is_cpu") else field(tensor, "device").type)


def in_use() -> list[Backend]:
    return [each for each in BACKENDS.values() if each.is_in_use()]


def takes_ops(tensor: torch.Tensor) -> bool:
    """Whether the recorder may run an op on it now, in the program's own thread."""
    backend = of(tensor)
    return backend is not None and not backend.is_capturing()


def random_state() -> bytes:
    """It changes whenever the program draws a number from a default generator."""
    states = [each.random_state() for each in BACKENDS.values()]
    known = (each for each in states if each is not None)
    return b"".join((ctypes.c_char * s.numel()).from_address(s.data_ptr()).raw for s in known)
