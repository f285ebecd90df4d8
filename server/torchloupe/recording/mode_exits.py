"""Recording the modes that an error leaves. This runs in the program's threads."""

from ..inspection import modes_at_raise
from .callbacks import Callbacks, guarded


def _begin(manager: object, kind: object, error: object, traceback: object) -> None:
    if traceback is not None:  # An optimizer's step leaves many blocks, and without an error.
        guarded(modes_at_raise.note, manager, kind, error, traceback)


_CALLBACKS = Callbacks(_begin)
_GRAD_MODES = ("no_grad", "enable_grad", "set_grad_enabled", "inference_mode")

INSTRUMENTED = [
    *(("torch.autograd.grad_mode", f"{name}.__exit__", _CALLBACKS) for name in _GRAD_MODES),
    ("torch.amp.autocast_mode", "autocast.__exit__", _CALLBACKS),
]
