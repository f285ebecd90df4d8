"""An accelerator made of CPU tensors, which misbehaves as told."""

import time
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from torchloupe.inspection import torch_private
from torchloupe.inspection.devices import backends
from torchloupe.inspection.torch_private import dispatch

ASSERT = "CUDA error: device-side assert triggered"
_EXTREMES = ("amin", "amax", "aminmax", "min", "max")


class ScriptedDevice(backends.Backend):
    is_host = False
    is_busy = has_failed = is_full = capturing = drops_nan = False

    def __init__(self, monkeypatch):
        self.ops = self.overlaps = self._running = 0
        self._held = {}
        stock = backends.of
        monkeypatch.setitem(backends.BACKENDS, "scripted", self)
        monkeypatch.setattr(backends, "of", lambda t: self if self.holds(t) else stock(t))

    def put(self, tensor):
        self._held[torch_private.storage_address(tensor)] = tensor
        return tensor

    def holds(self, value):
        is_tensor = isinstance(value, torch.Tensor)
        return is_tensor and torch_private.storage_address(value) in self._held

    def is_in_use(self):
        return True

    def current_streams(self):
        return {torch.device("cpu"): "the program's stream"}

    def is_capturing(self):
        if self.has_failed:
            raise RuntimeError(ASSERT)
        return self.capturing

    def is_idle(self, device, stream):
        assert stream == "the program's stream"
        if self.has_failed:
            raise RuntimeError(ASSERT)
        return not self.is_busy

    def has_room(self, device, size):
        return not self.is_full

    def to_host(self, array):
        with dispatch.without_modes():
            if self.is_full and not array.is_contiguous():
                raise torch.OutOfMemoryError
            return array.clone()

    @contextmanager
    def working_on(self, device, stream):
        self.overlaps += self._running
        self._running += 1
        try:
            time.sleep(0.002 * self.is_single_threaded)
            with _Kernels(self):
                yield
        finally:
            self._running -= 1


class _Kernels(TorchDispatchMode):
    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        device, kwargs = self._device, kwargs or {}
        if func.is_view or not any(map(device.holds, tree_leaves((args, kwargs)))):
            return func(*args, **kwargs)
        device.ops += 1
        if device.is_full:
            raise torch.OutOfMemoryError
        if device.drops_nan and func.overloadpacket.__name__ in _EXTREMES:
            args = (args[0].nan_to_num(0), *args[1:])
        result = func(*args, **kwargs)
        for each in tree_leaves(result):
            if isinstance(each, torch.Tensor):
                device.put(each)
        return result
